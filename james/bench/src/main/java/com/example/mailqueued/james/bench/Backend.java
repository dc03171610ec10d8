package com.example.mailqueued.james.bench;

import java.time.Duration;
import java.util.OptionalLong;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** One queue of a system under test, with a fresh store. */
interface Backend {
    /** Names the system's version, and says what it syncs to disk. */
    String describe();

    /** Returns when the system has accepted the mail. */
    void enqueue(String name, byte[] message) throws Exception;

    /** Stores delayed mails named "backlog" by the system's fastest means, asking for each one's delay in turn. */
    void load(int count, byte[] message, Supplier<Duration> delay) throws Exception;

    /**
     * Starts workers that read each mail's message, report its name to {@code received}, acknowledge it,
     * and once that is confirmed call {@code done}. They run until the result is closed.
     */
    AutoCloseable consume(int workers, Consumer<String> received, Runnable done) throws Exception;

    /** Returns the broker's process, unless it shares this one. */
    OptionalLong pid();

    void stop() throws Exception;
}
