package com.example.mailqueued.james.server;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.Socket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

import com.example.mailqueued.james.harness.Child;
import com.example.mailqueued.james.harness.Daemon;
import com.example.mailqueued.james.harness.Machine;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;

/** A stock James with the drop-in jar, started by {@code java -jar}. It relays everything to one next hop. */
final class James {
    private final Path folder;
    private final int smtpPort = Machine.freePort();
    private final int webAdminPort = Machine.freePort();
    private final List<String> command = new ArrayList<>();
    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private Child child;

    James(Path folder, Daemon daemon, int hopPort) throws IOException {
        this.folder = folder;
        Path conf = configure(folder, daemon);
        try (Stream<Path> files = Files.list(Path.of("src/test/resources/conf"))) {
            for (Path file : files.toList()) {
                Files.copy(file, conf.resolve(file.getFileName()));
            }
        }
        Distribution distribution = new Distribution();
        command.addAll(List.of(Machine.java(), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dworking.directory=" + folder,
            "-Dlogback.configurationFile=conf/logback.xml", "-Dtest.smtp.port=" + smtpPort,
            "-Dtest.webadmin.port=" + webAdminPort, "-Dtest.hop.port=" + hopPort));
        if (distribution.isJpa()) {
            command.addAll(List.of("-Dopenjpa.Multithreaded=true", "-Dtest.repositories=file",
                "-Dtest.repository.class=org.apache.james.mailrepository.file.FileMailRepository"));
        } else {
            command.addAll(List.of("-Dtest.repositories=memory",
                "-Dtest.repository.class=org.apache.james.mailrepository.memory.MemoryMailRepository"));
        }
        command.addAll(List.of("-jar", distribution.installWithDropIn(folder).toString()));
    }

    /** Writes conf/mailqueued.properties, and returns the conf folder. */
    static Path configure(Path folder, Daemon daemon) throws IOException {
        Path conf = Files.createDirectories(folder.resolve("conf"));
        Files.writeString(conf.resolve("mailqueued.properties"),
            "url=" + daemon.settings().get("url") + "\ntoken.file=" + daemon.tokenFile() + "\n");
        return conf;
    }

    /** Returns a command that no MAILQUEUE_* variable of the developer's can send to another daemon. */
    static ProcessBuilder isolated(List<String> command) {
        ProcessBuilder builder = new ProcessBuilder(command);
        builder.environment().keySet().removeIf(name -> name.startsWith("MAILQUEUE_"));
        return builder;
    }

    void start() throws IOException {
        ProcessBuilder builder = isolated(command).directory(folder.toFile());
        builder.environment().put("MAILQUEUE_TIMEOUT", "15s"); // One test waits it out; no stall in the others may.
        child = new Child(builder, folder.resolve("log"));
        child.awaitReady(() -> webAdmin("GET", "/healthcheck/checks/Guice%20application%20lifecycle", "").path("status").asText().equals("healthy"));
    }

    Child process() {
        return child;
    }

    String log() throws IOException {
        return Files.readString(folder.resolve("log"));
    }

    /** Sends one mail, and returns the reply to its end. */
    String send(String recipient, String body) throws IOException {
        try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), smtpPort)) {
            socket.setSoTimeout((int) Machine.PATIENCE.toMillis());
            BufferedReader replies = new BufferedReader(new InputStreamReader(socket.getInputStream(), US_ASCII));
            String reply = replies.readLine();
            for (String line : List.of("HELO client.example.org", "MAIL FROM:<ann@example.org>", "RCPT TO:<" + recipient + ">", "DATA",
                    "From: ann@example.org\r\nSubject: test\r\n\r\n" + body + "\r\n.")) {
                if (!reply.matches("[23].*")) {
                    throw new IOException("James says " + reply);
                }
                socket.getOutputStream().write((line + "\r\n").getBytes(US_ASCII));
                reply = replies.readLine();
            }
            return reply;
        }
    }

    JsonNode webAdmin(String method, String path, String body) throws IOException, InterruptedException {
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + webAdminPort + path))
            .method(method, HttpRequest.BodyPublishers.ofString(body)).timeout(Machine.PATIENCE).build();
        return new ObjectMapper().readTree(http.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
