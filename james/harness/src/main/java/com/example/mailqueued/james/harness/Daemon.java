package com.example.mailqueued.james.harness;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * The real mailqueued on loopback, with a folder of its own. It inherits the environment, so
 * {@code MAILQUEUED_*} variables give it further settings, such as another store.
 */
public final class Daemon implements AutoCloseable {
    private static Path binary;

    private final Path folder;
    private final int port = Machine.freePort();
    private final Path config;
    private final List<String> flags;
    private Child child;

    /** Picks the daemon's folder and address, and does not start it yet. */
    public Daemon(String... flags) throws IOException {
        this(Files.createTempDirectory("mailqueued-daemon"), flags);
    }

    private Daemon(Path folder, String... flags) throws IOException {
        this.folder = folder;
        this.config = folder.resolve("config.toml");
        this.flags = List.of(flags);
    }

    /** Is like the constructor, with a {@link Machine#volatileFolder}. */
    public static Daemon inMemory(String... flags) throws IOException {
        return new Daemon(Machine.volatileFolder("mailqueued-daemon"), flags);
    }

    /** Builds the daemon, unless the system property mailqueued.binary names one. */
    private static synchronized Path binary() throws IOException {
        if (binary == null && System.getProperty("mailqueued.binary") != null) {
            binary = Path.of(System.getProperty("mailqueued.binary"));
        } else if (binary == null) {
            Path built = Machine.root().resolve("james/target/mailqueued");
            Machine.run(Machine.root(), List.of("go", "build", "-o", built.toString(), "./cmd/mailqueued"));
            binary = built;
        }
        return binary;
    }

    /** Sets the configuration file for the next start. */
    public Daemon withConfig(String toml) throws IOException {
        Files.writeString(config, toml);
        return this;
    }

    /** Starts the daemon, or starts it again on the same spool and address. */
    public Daemon start() throws IOException {
        List<String> command = new ArrayList<>(List.of(binary().toString(),
            "--data", folder.resolve("data").toString(), "--http", "127.0.0.1:" + port, "--smtp", "off"));
        command.addAll(flags);
        if (Files.exists(config)) {
            command.addAll(List.of("--config", config.toString()));
        }
        child = new Child(new ProcessBuilder(command), folder.resolve("log"));
        child.awaitReady(() -> !get("/healthz").isEmpty());
        return this;
    }

    public Child process() {
        return child;
    }

    public int port() {
        return port;
    }

    /** Returns the plug-in's settings for this daemon. */
    public Map<String, String> settings() {
        return Map.of("url", "http://127.0.0.1:" + port, "token.file", tokenFile().toString());
    }

    public Path tokenFile() {
        return folder.resolve("data/token");
    }

    public String get(String path) throws IOException {
        return reply(request(path));
    }

    public String post(String path, String body) throws IOException {
        HttpURLConnection connection = request(path);
        connection.setDoOutput(true);
        connection.getOutputStream().write(body.getBytes(UTF_8));
        return reply(connection);
    }

    private HttpURLConnection request(String path) throws IOException {
        var connection = (HttpURLConnection) URI.create("http://127.0.0.1:" + port + path).toURL().openConnection(Proxy.NO_PROXY);
        connection.setRequestProperty("Authorization", "Bearer " + Files.readString(tokenFile()).strip());
        connection.setReadTimeout((int) Machine.PATIENCE.toMillis());
        return connection;
    }

    private static String reply(HttpURLConnection connection) throws IOException {
        try (InputStream body = connection.getInputStream()) {
            return new String(body.readAllBytes(), UTF_8);
        }
    }

    @Override
    public void close() {
        if (child != null) {
            child.kill();
        }
        Machine.deleteTree(folder);
    }
}
