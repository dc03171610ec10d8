package com.example.mailqueued.james;

import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;

import com.example.mailqueued.james.harness.Daemon;

class BadgerContractsTest extends Contracts {
    @AutoClose
    private static Daemon daemon;

    @BeforeAll
    static void startDaemon() throws Exception {
        daemon = Daemon.inMemory().start();
        warmUp(daemon);
    }

    @Override
    Daemon daemon() {
        return daemon;
    }
}
