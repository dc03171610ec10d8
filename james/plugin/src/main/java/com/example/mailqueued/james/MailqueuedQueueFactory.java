package com.example.mailqueued.james;

import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

import jakarta.annotation.PreDestroy;
import jakarta.inject.Inject;

import org.apache.james.metrics.api.GaugeRegistry;
import org.apache.james.metrics.api.MetricFactory;
import org.apache.james.queue.api.MailQueueFactory;
import org.apache.james.queue.api.MailQueueItemDecoratorFactory;
import org.apache.james.queue.api.MailQueueName;
import org.apache.james.queue.api.ManageableMailQueue;

/**
 * Makes James's queues on one daemon. No method here talks to the daemon, so James can start before it.
 * The prefetch count is ignored: a subscriber gets as much mail as it requests.
 */
public final class MailqueuedQueueFactory implements MailQueueFactory<ManageableMailQueue>, AutoCloseable {
    private final Link link;
    private final MailQueueItemDecoratorFactory decorators;
    private final MetricFactory metrics;
    private final GaugeRegistry gauges;
    private final Map<MailQueueName, ManageableMailQueue> queues = new ConcurrentHashMap<>();

    @Inject
    public MailqueuedQueueFactory(MailqueuedSettings settings, MailQueueItemDecoratorFactory decorators,
            MetricFactory metrics, GaugeRegistry gauges) {
        this.link = new Link(settings);
        this.decorators = decorators;
        this.metrics = metrics;
        this.gauges = gauges;
    }

    @Override
    public ManageableMailQueue createQueue(MailQueueName name, PrefetchCount ignored) {
        return queues.computeIfAbsent(name, absent -> new DaemonQueue(name, link, decorators, metrics, gauges));
    }

    @Override
    public Optional<ManageableMailQueue> getQueue(MailQueueName name, PrefetchCount ignored) {
        return Optional.ofNullable(queues.get(name));
    }

    /** Lists the queues that this James has opened, and not those of the daemon's other users. */
    @Override
    public Set<MailQueueName> listCreatedMailQueues() {
        return Set.copyOf(queues.keySet());
    }

    /** Completes all subscribers, and gives their unsettled mail back to the daemon. */
    @PreDestroy
    @Override
    public void close() {
        link.close();
    }
}
