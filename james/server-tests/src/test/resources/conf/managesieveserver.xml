<managesieveservers/>
