package com.example.mailqueued.james.harness;

import java.io.ByteArrayInputStream;
import java.io.InputStream;

import org.apache.james.server.core.MailImpl;
import org.apache.james.server.core.MimeMessageSource;

/** Makes mails as James's SMTP server does: with the message unparsed. */
public final class Mails {
    private record Source(String getSourceId, byte[] bytes) implements MimeMessageSource {
        @Override
        public InputStream getInputStream() {
            return new ByteArrayInputStream(bytes);
        }

        @Override
        public long getMessageSize() {
            return bytes.length;
        }
    }

    private Mails() {}

    public static MailImpl of(String name, byte[] message) throws Exception {
        MailImpl mail = MailImpl.builder().name(name).sender("ann@example.org").addRecipient("bob@example.net").build();
        mail.setMessageContent(new Source(name, message));
        return mail;
    }
}
