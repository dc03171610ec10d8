package com.example.mailqueued.james.server;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;

/** An SMTP server for James to deliver to. It takes one recipient a mail. */
final class NextHop implements AutoCloseable {
    /** By recipient: how many tries get a 450, when each try came, and what was delivered. */
    final Map<String, Integer> deferrals = new ConcurrentHashMap<>();
    final Map<String, List<Instant>> tries = new ConcurrentHashMap<>();
    final Map<String, String> delivered = new ConcurrentHashMap<>();
    /** The first try for each of these gets no answer at all. */
    final List<String> stalled = new CopyOnWriteArrayList<>();

    private final ServerSocket listener = new ServerSocket(0, 300, InetAddress.getLoopbackAddress());

    NextHop() throws IOException {
        Thread.ofPlatform().daemon().start(() -> {
            try {
                while (true) {
                    Socket client = listener.accept();
                    Thread.ofPlatform().daemon().start(() -> serve(client));
                }
            } catch (IOException e) {
                // The listener is closed.
            }
        });
    }

    int port() {
        return listener.getLocalPort();
    }

    private void serve(Socket client) {
        try (client) {
            BufferedReader lines = new BufferedReader(new InputStreamReader(client.getInputStream(), US_ASCII));
            reply(client, "220 hop.example.net");
            String recipient = "";
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                if (line.startsWith("RCPT")) {
                    recipient = line.substring(line.indexOf('<') + 1, line.indexOf('>'));
                    answerRecipient(client, recipient);
                } else if (line.equals("DATA")) {
                    reply(client, "354 go on");
                    delivered.put(recipient, lines.lines().takeWhile(data -> !data.equals(".")).collect(Collectors.joining("\r\n")));
                    reply(client, "250 taken");
                } else {
                    reply(client, line.equals("QUIT") ? "221 bye" : "250 ok");
                }
            }
        } catch (IOException | UncheckedIOException e) {
            // James has hung up, or has been killed.
        }
    }

    private void answerRecipient(Socket client, String recipient) throws IOException {
        List<Instant> times = tries.computeIfAbsent(recipient, first -> new CopyOnWriteArrayList<>());
        times.add(Instant.now());
        if (!stalled.remove(recipient)) {
            reply(client, times.size() <= deferrals.getOrDefault(recipient, 0) ? "450 4.2.0 later" : "250 ok");
        }
    }

    private static void reply(Socket client, String line) throws IOException {
        client.getOutputStream().write((line + "\r\n").getBytes(US_ASCII));
    }

    @Override
    public void close() throws IOException {
        listener.close();
    }
}
