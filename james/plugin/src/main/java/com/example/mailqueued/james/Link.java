package com.example.mailqueued.james;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What all queues on one daemon share. It owns every thread of the plug-in. */
final class Link implements AutoCloseable {
    private static final Logger LOGGER = LoggerFactory.getLogger(Link.class);

    final MailqueuedSettings settings;
    final Api api;
    final ExecutorService threads = Executors.newCachedThreadPool(Thread.ofPlatform().name("mailqueued-", 1).daemon().factory());
    final Leases leases;
    final Outage outage = new Outage();
    /** The daemon's names for the consumers that are open. */
    final Set<String> consumers = ConcurrentHashMap.newKeySet();
    private volatile boolean closing;

    Link(MailqueuedSettings settings) {
        this.settings = settings;
        api = new Api(settings);
        leases = new Leases(api, threads);
    }

    boolean isClosing() {
        return closing;
    }

    /** Ends the consumers, so that the daemon offers their unsettled mail to other nodes. */
    @Override
    public void close() {
        closing = true;
        try {
            closeConsumers(); // First: if a reader hung up by itself, nothing would tell when its mail is free.
        } finally {
            threads.shutdownNow();
        }
    }

    private void closeConsumers() {
        for (String consumer : consumers) {
            try {
                api.close(consumer);
            } catch (DaemonException e) {
                LOGGER.debug("The consumer will end for lack of heartbeats", e);
                if (e.isPassing()) {
                    return; // Each of the others would take another time-out.
                }
            }
        }
    }
}
