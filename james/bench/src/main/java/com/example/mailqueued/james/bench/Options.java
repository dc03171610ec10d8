package com.example.mailqueued.james.bench;

import java.nio.file.Path;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Stream;

/** The command line. */
final class Options {
    private record Option(String name, String fallback, String help) {}

    private static final List<String> ROWS = List.of("rate", "wait", "storm", "memory");
    private static final List<String> SYSTEMS = List.of("mailqueued", "activemq", "activemq-synced", "artemis");
    private static final List<Option> OPTIONS = List.of(
        new Option("rows", "rate,wait", "any of " + String.join(",", ROWS)),
        new Option("systems", String.join(",", SYSTEMS), "ActiveMQ has no storm or memory row; its synced variant only a rate"),
        new Option("threads", "1,20,100", "rate: producers, and as many workers"),
        new Option("delayed", "0,1000,100000", "wait: delayed mails ahead of the fresh ones"),
        new Option("load-limit", "90", "wait: seconds after which a system is measured with the delayed mail that it has by then"),
        new Option("storm", "100000", "storm: retries that fall due at once"),
        new Option("waiting", "1000000", "memory: delayed mails"),
        new Option("size", "4096", "bytes of a measured mail"),
        new Option("backlog-size", "256", "bytes of a delayed mail"),
        new Option("repeats", "3", "measurements of each figure"),
        new Option("seconds", "2", "length of one measurement of rate or wait"),
        new Option("warm-up", "30", "seconds of unmeasured load on each new broker, for the JIT"),
        new Option("patience", "5", "seconds after which a fresh mail counts as starved"),
        new Option("json", "", "file that gets one line of JSON for each figure"));

    private final Map<String, String> values = new LinkedHashMap<>();

    Options(String... args) {
        OPTIONS.forEach(option -> values.put(option.name(), option.fallback()));
        for (int i = 0; i < args.length; i += 2) {
            if (!args[i].startsWith("--") || i + 1 == args.length || values.replace(args[i].substring(2), args[i + 1]) == null) {
                throw new IllegalArgumentException(args[i] + " is not an option with a value");
            }
        }
        if (!ROWS.containsAll(words("rows")) || !SYSTEMS.containsAll(words("systems"))) {
            throw new IllegalArgumentException("unknown row or system");
        }
        for (String name : List.of("threads", "storm", "waiting", "size", "backlog-size", "repeats", "seconds", "patience", "load-limit")) {
            require(name, "[1-9]\\d{0,8}", "positive");
        }
        List.of("delayed", "warm-up").forEach(name -> require(name, "\\d{1,9}", "whole"));
    }

    private void require(String name, String pattern, String kind) {
        boolean isList = List.of("threads", "delayed").contains(name);
        if (!values.get(name).matches(isList ? pattern + "(," + pattern + ")*" : pattern)) {
            throw new IllegalArgumentException("--" + name + " takes " + (isList ? kind + " numbers" : "a " + kind + " number"));
        }
    }

    static String usage() {
        StringBuilder usage = new StringBuilder("usage: james/bench/run [--OPTION VALUE]...\n");
        OPTIONS.forEach(option -> usage.append("  --%-13s %s [%s]%n".formatted(option.name(), option.help(), option.fallback())));
        return usage.toString();
    }

    List<String> words(String name) {
        return List.of(values.get(name).split(","));
    }

    List<Integer> numbers(String name) {
        return Stream.of(values.get(name).split(",")).map(Integer::valueOf).sorted().toList();
    }

    int number(String name) {
        return Integer.parseInt(values.get(name));
    }

    Duration seconds(String name) {
        return Duration.ofSeconds(number(name));
    }

    Optional<Path> json() {
        return Optional.of(values.get("json")).filter(file -> !file.isEmpty()).map(Path::of);
    }
}
