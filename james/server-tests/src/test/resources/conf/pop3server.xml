<pop3servers/>
