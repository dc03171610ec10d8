package com.example.mailqueued.james;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.UUID;

import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;

import com.example.mailqueued.james.harness.Daemon;
import com.fasterxml.jackson.databind.JsonNode;

/** The base of test classes that share one daemon. Each test has a queue of its own. */
abstract class OnDaemon {
    @AutoClose
    static Daemon daemon;

    final String queueName = "test-" + UUID.randomUUID();
    private final Deque<AutoCloseable> opened = new ArrayDeque<>();

    @BeforeAll
    static void startDaemon() throws IOException {
        daemon = new Daemon().withConfig("""
            [[policy]]
            queues = "small.*"
            max_mails = 1
            """).start();
    }

    @AfterEach
    void closeAll() throws Exception {
        while (!opened.isEmpty()) {
            opened.pop().close();
        }
    }

    <T extends AutoCloseable> T closing(T resource) {
        opened.push(resource);
        return resource;
    }

    Node node(String... settings) {
        return closing(new Node(daemon, queueName, settings));
    }

    /** Returns the daemon's own view of the test's queue. */
    JsonNode counts() throws IOException {
        return Http.JSON.readTree(daemon.get("/v1/queues/" + queueName));
    }

    JsonNode envelopes(String queue, String name) throws IOException {
        return Http.JSON.readTree(daemon.get("/v1/queues/" + queue + "/mails?name=" + name)).get("mails");
    }
}
