package com.example.mailqueued.james;

import static org.junit.jupiter.api.Assertions.fail;
import static org.junit.jupiter.api.Assumptions.abort;

import java.io.IOException;
import java.nio.file.Path;

import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;

import com.example.mailqueued.james.harness.Daemon;
import com.example.mailqueued.james.harness.Postgres;

class PostgresContractsTest extends Contracts {
    private static Postgres postgres;
    private static Daemon daemon;

    @BeforeAll
    static void start() throws Exception {
        postgres = new Postgres(Postgres.find().orElseGet(PostgresContractsTest::missing));
        daemon = Daemon.inMemory("--store", postgres.url()).start();
        warmUp(daemon);
    }

    private static Path missing() {
        String message = "James's contracts cannot run on PostgreSQL: install it with `apt-get install postgresql`";
        System.err.println(message); // Maven does not print why a class was skipped.
        return "true".equals(System.getenv("CI")) ? fail(message) : abort(message);
    }

    @AfterAll
    static void stop() throws IOException {
        if (daemon != null) {
            daemon.close();
        }
        if (postgres != null) {
            postgres.close();
        }
    }

    @Override
    Daemon daemon() {
        return daemon;
    }
}
