package com.example.mailqueued.james.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.stream.Stream;

/** A private PostgreSQL on loopback, from Debian's package. It never syncs, so a busy disk does not hold it up. */
public final class Postgres implements AutoCloseable {
    private static final Path VERSIONS = Path.of("/usr/lib/postgresql");
    private static final String USER = "postgres";
    /** PostgreSQL refuses to run as root. */
    private static final boolean ROOT = System.getProperty("user.name").equals("root");

    private final Path bin;
    private final Path folder = Machine.volatileFolder("mailqueued-postgres");
    private final int port = Machine.freePort();
    private final String password = UUID.randomUUID().toString();
    private final Child child;

    /** Returns the folder with the newest installed version's programs. */
    public static Optional<Path> find() throws IOException {
        if (!Files.isDirectory(VERSIONS)) {
            return Optional.empty();
        }
        try (Stream<Path> versions = Files.list(VERSIONS)) {
            return versions.filter(version -> Files.isExecutable(version.resolve("bin/initdb")))
                .max(Comparator.comparingDouble(version -> Double.parseDouble(version.getFileName().toString())))
                .map(version -> version.resolve("bin"));
        }
    }

    public Postgres(Path bin) throws IOException {
        this.bin = bin;
        Files.writeString(folder.resolve("password"), password);
        if (ROOT) {
            Machine.run(folder, List.of("chown", "-R", USER, "."));
        }
        Machine.run(folder, command("initdb", "--pgdata=data", "--username=" + USER, "--pwfile=password",
            "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"));
        List<String> server = command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", "" + port, "-k", "", "-c", "fsync=off");
        child = new Child(new ProcessBuilder(server).directory(folder.toFile()), folder.resolve("log"));
        child.awaitReady(() -> {
            Machine.run(folder, command("pg_isready", "--host=127.0.0.1", "--port=" + port));
            return true;
        });
    }

    public String url() {
        return "postgres://" + USER + ":" + password + "@127.0.0.1:" + port + "/postgres?sslmode=disable";
    }

    private List<String> command(String program, String... arguments) {
        List<String> command = new ArrayList<>();
        if (ROOT) {
            command.addAll(List.of("setpriv", "--reuid=" + USER, "--regid=" + USER, "--init-groups"));
        }
        command.add(bin.resolve(program).toString());
        command.addAll(List.of(arguments));
        return command;
    }

    @Override
    public void close() throws IOException {
        child.signal("INT"); // the fast shutdown, which waits for no client
        child.awaitExit();
        Machine.deleteTree(folder);
    }
}
