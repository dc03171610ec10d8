package com.example.mailqueued.james;

import java.io.IOException;
import java.io.InputStream;

import jakarta.mail.MessagingException;
import jakarta.mail.util.SharedByteArrayInputStream;

import org.apache.james.server.core.MimeMessageInputStreamSource;
import org.apache.james.server.core.MimeMessageSource;

/** Gives James a mail's body in the form from which it parses messages. */
final class Messages {
    private Messages() {}

    private interface Opener {
        InputStream open() throws IOException;
    }

    private record Source(String id, long size, Opener opener) implements MimeMessageSource {
        @Override
        public String getSourceId() {
            return id;
        }

        @Override
        public InputStream getInputStream() throws IOException {
            return opener.open();
        }

        @Override
        public long getMessageSize() {
            return size;
        }
    }

    static MimeMessageSource inMemory(String id, byte[] body) {
        return new Source(id, body.length, () -> new SharedByteArrayInputStream(body));
    }

    /** Fetches the body whenever it is read. That suits browsing, which seldom reads one. */
    static MimeMessageSource remote(Api api, String id, long size) {
        return new Source(id, size, () -> api.body(id));
    }

    /** Fetches the body into a temporary file now, so that no outage can cut it off while James works on it. */
    static MimeMessageSource downloaded(Api api, String id, long size) throws IOException {
        MimeMessageInputStreamSource source;
        try (InputStream body = api.body(id)) {
            source = MimeMessageInputStreamSource.create(id, body);
        } catch (MessagingException e) {
            throw new IOException(e.getMessage(), e);
        }
        if (source.getMessageSize() != size) { // HttpURLConnection takes a reply that was cut short for whole.
            source.dispose();
            throw new IOException("the body was cut short of its " + size + " bytes");
        }
        return source;
    }
}
