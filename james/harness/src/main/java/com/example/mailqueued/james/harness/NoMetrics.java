package com.example.mailqueued.james.harness;

import org.apache.james.metrics.api.Metric;
import org.apache.james.metrics.api.MetricFactory;
import org.apache.james.metrics.api.TimeMetric;
import org.reactivestreams.Publisher;

/** Records nothing. James's own factory for tests keeps every timing in memory. */
public final class NoMetrics implements MetricFactory {
    private static final class Nothing implements Metric, TimeMetric {
        @Override
        public void increment() {}

        @Override
        public void decrement() {}

        @Override
        public void add(int value) {}

        @Override
        public void remove(int value) {}

        @Override
        public long getCount() {
            return 0;
        }

        @Override
        public String name() {
            return "";
        }

        @Override
        public ExecutionResult stopAndPublish() {
            return null;
        }
    }

    private final Nothing nothing = new Nothing();

    @Override
    public Metric generate(String name) {
        return nothing;
    }

    @Override
    public TimeMetric timer(String name) {
        return nothing;
    }

    @Override
    public <T> Publisher<T> decoratePublisherWithTimerMetric(String name, Publisher<T> publisher) {
        return publisher;
    }

    @Override
    @SuppressWarnings("deprecation")
    public <T> Publisher<T> decoratePublisherWithTimerMetricLogP99(String name, Publisher<T> publisher) {
        return publisher;
    }
}
