package com.example.mailqueued.james.harness;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** Ports, folders and commands. */
public final class Machine {
    /** How long to wait for something that must happen. A busy machine is slow. */
    public static final Duration PATIENCE = Duration.ofMinutes(2);

    private static final Path MEMORY = Path.of("/dev/shm");
    private static final AtomicInteger NEXT_PORT = new AtomicInteger(new Random().nextInt(20_000, 30_000));

    private Machine() {}

    /** Returns the root of the repository. */
    public static Path root() {
        return Path.of(System.getProperty("mailqueued.root", ".")).toAbsolutePath().normalize();
    }

    public static String java() {
        return Path.of(System.getProperty("java.home"), "bin", "java").toString();
    }

    /**
     * Returns a port below the range that systems give out for port 0. A server here may start late, or be
     * down for a while, and a port from that range would not stay free.
     */
    public static int freePort() throws IOException {
        for (int tries = 1;; tries++) {
            try (ServerSocket socket = new ServerSocket(NEXT_PORT.getAndIncrement(), 1, InetAddress.getLoopbackAddress())) {
                return socket.getLocalPort();
            } catch (BindException e) {
                if (tries == 100) {
                    throw e;
                }
            }
        }
    }

    /**
     * Makes a folder in memory if the machine has room there, and else on disk. It is for a server that must
     * answer in time, since one sync of a busy disk can take seconds.
     */
    public static Path volatileFolder(String prefix) throws IOException {
        boolean fits = Files.isWritable(MEMORY) && Files.getFileStore(MEMORY).getUsableSpace() > 2L << 30;
        return fits ? Files.createTempDirectory(MEMORY, prefix) : Files.createTempDirectory(prefix);
    }

    /** Runs a command to its end, and fails with its output unless it exits with 0. */
    public static void run(Path folder, List<String> command) throws IOException {
        Process process = new ProcessBuilder(command).directory(folder.toFile()).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes());
        if (process.onExit().join().exitValue() != 0) {
            throw new IOException(String.join(" ", command) + " failed:\n" + output);
        }
    }

    public static void deleteTree(Path folder) {
        try (Stream<Path> paths = Files.walk(folder)) {
            for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
                Files.delete(path);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
