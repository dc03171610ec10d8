package com.example.mailqueued.james;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A copy of a message on its way to the daemon. James may change or dispose of the original meanwhile. */
sealed interface Body extends Http.Content {
    /** As in James itself, a larger message is kept in a temporary file. */
    int MEMORY_LIMIT = 100 << 10;

    static Body copyOf(InputStream message) throws IOException {
        byte[] start = message.readNBytes(MEMORY_LIMIT + 1);
        if (start.length <= MEMORY_LIMIT) {
            return new InMemory(start);
        }
        Path file = Files.createTempFile("mailqueued-", ".eml");
        try (OutputStream out = Files.newOutputStream(file)) {
            out.write(start);
            return new InFile(file, start.length + message.transferTo(out));
        } catch (IOException | RuntimeException e) {
            Files.deleteIfExists(file);
            throw e;
        }
    }

    default void discard() {}

    record InMemory(byte[] bytes) implements Body {
        @Override
        public long size() {
            return bytes.length;
        }

        @Override
        public void writeTo(OutputStream out) throws IOException {
            out.write(bytes);
        }
    }

    record InFile(Path file, long size) implements Body {
        private static final Logger LOGGER = LoggerFactory.getLogger(Body.class);

        @Override
        public void writeTo(OutputStream out) throws IOException {
            Files.copy(file, out);
        }

        @Override
        public void discard() {
            try {
                Files.deleteIfExists(file);
            } catch (IOException e) {
                LOGGER.warn("Cannot remove the temporary file {}", file, e);
            }
        }
    }
}
