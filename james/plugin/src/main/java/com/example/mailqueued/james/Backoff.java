package com.example.mailqueued.james;

/** Pauses between tries: briefly at first, and never so long that a daemon that is back goes unnoticed. */
final class Backoff {
    private static final long FIRST_MILLIS = 20;
    private static final long LONGEST_MILLIS = 1000;

    private long millis = FIRST_MILLIS;

    void pause() throws InterruptedException {
        Thread.sleep(millis);
        millis = Math.min(2 * millis, LONGEST_MILLIS);
    }

    void reset() {
        millis = FIRST_MILLIS;
    }
}
