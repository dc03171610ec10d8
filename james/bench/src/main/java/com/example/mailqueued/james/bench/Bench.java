package com.example.mailqueued.james.bench;

import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

import com.example.mailqueued.james.harness.Machine;

/** Measures the systems one after another, row by row. Progress goes to stderr, and the table to stdout. */
public final class Bench {
    private Bench() {}

    public static void main(String[] args) {
        if (List.of(args).contains("--help")) {
            System.out.print(Options.usage());
            return;
        }
        Options options;
        try {
            options = new Options(args);
        } catch (IllegalArgumentException e) {
            System.err.print(e.getMessage() + "\n" + Options.usage());
            System.exit(2);
            return;
        }
        int status = 0;
        try (Writer json = options.json().isPresent() ? Files.newBufferedWriter(options.json().get()) : Writer.nullWriter()) {
            run(options, new Report(json));
        } catch (Exception e) {
            e.printStackTrace();
            status = 1;
        }
        System.exit(status); // The brokers' clients leave threads behind.
    }

    private static void run(Options options, Report report) throws Exception {
        for (String row : options.words("rows")) {
            // These rows use their backlog up, or measure its loading, so each repeat needs a new broker.
            int brokers = row.equals("storm") || row.equals("memory") ? options.number("repeats") : 1;
            for (String system : options.words("systems")) {
                for (int i = 0; i < brokers && has(system, row); i++) {
                    measure(options, report, row, system);
                }
            }
        }
        report.print();
    }

    /** ActiveMQ has no process to measure, no scheduler to storm, and the same wait with either kind of body. */
    private static boolean has(String system, String row) {
        return !system.startsWith("activemq") || row.equals("rate") || row.equals("wait") && system.equals("activemq");
    }

    private static void measure(Options options, Report report, String row, String system) throws Exception {
        Path folder = Files.createTempDirectory("mailqueued-bench");
        Backend backend = switch (system) {
            case "mailqueued" -> JamesBackend.mailqueued(folder);
            case "artemis" -> new ArtemisBackend(folder);
            default -> JamesBackend.activeMq(folder, system.equals("activemq"));
        };
        try {
            report.describe(system, backend.describe());
            Rows rows = new Rows(options, report, system, backend);
            if (!row.equals("memory")) {
                rows.warmUp();
            }
            switch (row) {
                case "rate" -> rows.rate();
                case "wait" -> rows.waitBehindDelayed();
                case "storm" -> rows.storm();
                default -> rows.memory();
            }
        } finally {
            backend.stop();
            Machine.deleteTree(folder);
        }
    }
}
