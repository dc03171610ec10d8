<lmtpservers/>
