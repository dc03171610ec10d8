<imapservers/>
