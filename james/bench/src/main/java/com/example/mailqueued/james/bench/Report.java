package com.example.mailqueued.james.bench;

import java.io.IOException;
import java.io.Writer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

import com.fasterxml.jackson.databind.ObjectMapper;

/** Collects figures, writes each as a line of JSON at once, and prints a table at the end. */
final class Report {
    /**
     * @param n the row's threads, or its delayed mails
     * @param atLeast says that the true value is higher, because mail starved
     */
    record Figure(String row, int n, String metric, String unit, double value, boolean atLeast) {}

    private static final ObjectMapper JSON = new ObjectMapper();

    private final Writer json;
    private final Map<String, String> descriptions = new LinkedHashMap<>();
    /** By line of the table, then by system. */
    private final Map<String, Map<String, List<Figure>>> table = new LinkedHashMap<>();

    Report(Writer json) {
        this.json = json;
    }

    void describe(String system, String description) {
        descriptions.put(system, description);
    }

    void add(String system, Figure figure) throws IOException {
        String line = String.format(Locale.ROOT, "%s, %,d %s: %s (%s)", figure.row(), figure.n(),
            figure.row().equals("rate") ? "threads" : "delayed", figure.metric(), figure.unit());
        List<Figure> repeats = table.computeIfAbsent(line, absent -> new LinkedHashMap<>()).computeIfAbsent(system, absent -> new ArrayList<>());
        repeats.add(figure);
        System.err.println(system + ": " + line + ": " + format(figure));
        json.write(JSON.createObjectNode().put("row", figure.row()).put("system", system).put("n", figure.n())
            .put("metric", figure.metric()).put("unit", figure.unit()).put("repeat", repeats.size()).put("value", figure.value())
            .put("at_least", figure.atLeast()).put("about", descriptions.get(system)) + "\n");
        json.flush();
    }

    void print() {
        System.out.println("| Median (lowest to highest) | " + String.join(" | ", descriptions.keySet()) + " |");
        System.out.println("|---".repeat(descriptions.size() + 1) + "|");
        table.forEach((line, bySystem) -> {
            List<String> cells = descriptions.keySet().stream().map(system -> cell(bySystem.getOrDefault(system, List.of()))).toList();
            System.out.println("| " + line + " | " + String.join(" | ", cells) + " |");
        });
        System.out.println();
        descriptions.forEach((system, description) -> System.out.println("- " + system + ": " + description));
    }

    private static String cell(List<Figure> repeats) {
        List<String> sorted = repeats.stream().sorted(Comparator.comparingDouble(Figure::value)).map(Report::format).toList();
        if (sorted.size() < 2) {
            return String.join("", sorted);
        }
        return sorted.get(sorted.size() / 2) + " (" + sorted.getFirst() + " to " + sorted.getLast() + ")";
    }

    private static String format(Figure figure) {
        String number = String.format(Locale.ROOT, figure.value() < 100 ? "%.2f" : "%,.0f", figure.value());
        return figure.atLeast() ? "starved, > " + number : number;
    }
}
