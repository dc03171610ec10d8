package com.example.mailqueued.james.harness;

import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** A server process that logs to a file, and ends with this JVM at the latest. */
public final class Child {
    private final Process process;
    private final Path log;
    private final Thread hook;

    public Child(ProcessBuilder command, Path log) throws IOException {
        this.log = log;
        process = command.redirectErrorStream(true).redirectOutput(Redirect.appendTo(log.toFile())).start();
        hook = new Thread(process::destroyForcibly);
        Runtime.getRuntime().addShutdownHook(hook);
    }

    /** Waits until {@code probe} returns true. If the process ends first, the error holds its log. */
    public void awaitReady(Callable<Boolean> probe) throws IOException {
        Instant deadline = Instant.now().plus(Machine.PATIENCE);
        Exception failure = null;
        while (process.isAlive() && Instant.now().isBefore(deadline)) {
            try {
                if (probe.call()) {
                    return;
                }
            } catch (Exception e) {
                failure = e;
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(50));
        }
        kill();
        throw new IOException("the server did not start:\n" + Files.readString(log), failure);
    }

    public long pid() {
        return process.pid();
    }

    /** Sends a signal, such as INT. */
    public void signal(String name) throws IOException {
        Machine.run(log.getParent(), List.of("sh", "-c", "kill -" + name + " " + pid()));
    }

    /** Sends SIGSTOP, and waits: threads run on until the one that takes the signal has had a processor. */
    public void freeze() throws IOException {
        signal("STOP");
        Path threads = Path.of("/proc/" + pid() + "/task");
        if (Files.isDirectory(threads)) {
            awaitReady(() -> allStopped(threads));
        }
    }

    private static boolean allStopped(Path threads) throws IOException {
        try (DirectoryStream<Path> all = Files.newDirectoryStream(threads)) {
            for (Path thread : all) {
                if (!Files.readString(thread.resolve("status")).contains("State:\tT")) {
                    return false;
                }
            }
        }
        return true;
    }

    public int awaitExit() {
        int status = process.onExit().orTimeout(Machine.PATIENCE.toSeconds(), TimeUnit.SECONDS).join().exitValue();
        Runtime.getRuntime().removeShutdownHook(hook);
        return status;
    }

    /** Sends SIGTERM, and waits. */
    public void stop() {
        process.destroy();
        awaitExit();
    }

    /** Sends SIGKILL, and waits. */
    public void kill() {
        process.destroyForcibly();
        awaitExit();
    }
}
