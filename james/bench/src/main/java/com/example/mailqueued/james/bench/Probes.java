package com.example.mailqueued.james.bench;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

import com.example.mailqueued.james.bench.Report.Figure;

/**
 * Sends fresh mail at a steady pace, and times each from the call of enqueue to its arrival at a worker.
 * A slow enqueue does not hold up the next, so a stall shows in every mail that it touches.
 */
final class Probes {
    private static final Duration INTERVAL = Duration.ofMillis(5);
    private static final int MAX_SENDERS = 200;

    private record Wait(long nanos, boolean starved) {}

    private final Backend backend;
    private final byte[] message;
    private final Map<String, Long> arrivals = new ConcurrentHashMap<>();

    Probes(Backend backend, byte[] message) {
        this.backend = backend;
        this.message = message;
    }

    void arrive(String name) {
        if (name.startsWith("fresh")) {
            arrivals.putIfAbsent(name, System.nanoTime());
        }
    }

    /** Probes until {@code enough}, waits at most {@code patience} for the rest, and returns the p50 and p99. */
    List<Figure> measure(String row, int delayed, Callable<Boolean> enough, Duration patience) throws Exception {
        Map<String, Long> starts = send(enough);
        long deadline = System.nanoTime() + patience.toNanos();
        while (!arrivals.keySet().containsAll(starts.keySet()) && System.nanoTime() < deadline) {
            Thread.sleep(10);
        }
        long now = System.nanoTime();
        List<Wait> waits = starts.entrySet().stream()
            .map(start -> new Wait(arrivals.getOrDefault(start.getKey(), now) - start.getValue(), !arrivals.containsKey(start.getKey())))
            .sorted(Comparator.comparing(Wait::starved).thenComparingLong(Wait::nanos)).toList();
        return List.of(50, 99).stream().map(percent -> {
            Wait wait = waits.get(Math.ceilDiv(waits.size() * percent, 100) - 1);
            return new Figure(row, delayed, "p" + percent, "ms", wait.nanos() / 1e6, wait.starved());
        }).toList();
    }

    private Map<String, Long> send(Callable<Boolean> enough) throws Exception {
        Map<String, Long> starts = new ConcurrentHashMap<>();
        List<Future<Void>> sends = new ArrayList<>();
        try (ExecutorService senders = Executors.newFixedThreadPool(MAX_SENDERS)) {
            long next = System.nanoTime();
            do {
                long start = System.nanoTime();
                String name = "fresh" + start;
                starts.put(name, start);
                sends.add(senders.submit(() -> {
                    backend.enqueue(name, message);
                    return null;
                }));
                next += INTERVAL.toNanos();
                TimeUnit.NANOSECONDS.sleep(next - System.nanoTime());
            } while (!enough.call());
        }
        for (Future<Void> send : sends) {
            send.get();
        }
        return starts;
    }
}
