package com.example.mailqueued.james.harness;

import java.nio.file.Path;

import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.james.filesystem.api.FileSystem;
import org.apache.james.metrics.api.GaugeRegistry;
import org.apache.james.metrics.api.MetricFactory;
import org.apache.james.metrics.api.NoopGaugeRegistry;
import org.apache.james.queue.activemq.ActiveMQMailQueueFactory;
import org.apache.james.queue.activemq.EmbeddedActiveMQ;
import org.apache.james.queue.activemq.metric.ActiveMQMetricCollector;
import org.apache.james.queue.activemq.metric.ActiveMQMetricCollectorNoop;
import org.apache.james.queue.api.MailQueueItemDecoratorFactory;
import org.apache.james.queue.api.MailQueueName;
import org.apache.james.queue.api.ManageableMailQueue;
import org.apache.james.queue.api.RawMailQueueItemDecoratorFactory;
import org.apache.james.server.core.JamesServerResourceLoader;
import org.apache.james.server.core.filesystem.FileSystemImpl;

import com.google.inject.Guice;
import com.google.inject.Injector;
import com.google.inject.Scopes;

/**
 * James's own embedded ActiveMQ backend, wired as its stock apps wire it. No javax or jakarta type is named
 * here, so this runs on James 3.8 and 3.9 alike.
 */
public final class StockQueues {
    private final EmbeddedActiveMQ broker;
    private final ActiveMQMailQueueFactory factory;

    /** @param blobs whether bodies go to files beside the journal, as they do in every stock app */
    public StockQueues(Path workingDirectory, boolean blobs) {
        Injector injector = Guice.createInjector(binder -> {
            binder.bind(FileSystem.class).toInstance(new FileSystemImpl(new JamesServerResourceLoader(workingDirectory.toString())));
            binder.bind(PersistenceAdapter.class).to(KahaDBPersistenceAdapter.class);
            binder.bind(EmbeddedActiveMQ.class).in(Scopes.SINGLETON);
            binder.bind(MailQueueItemDecoratorFactory.class).to(RawMailQueueItemDecoratorFactory.class);
            binder.bind(MetricFactory.class).to(NoMetrics.class);
            binder.bind(GaugeRegistry.class).to(NoopGaugeRegistry.class);
            binder.bind(ActiveMQMetricCollector.class).to(ActiveMQMetricCollectorNoop.class);
        });
        broker = injector.getInstance(EmbeddedActiveMQ.class);
        factory = injector.getInstance(ActiveMQMailQueueFactory.class);
        factory.setUseJMX(false);
        factory.setUseBlobMessages(blobs);
    }

    public ManageableMailQueue queue(String name) {
        return factory.createQueue(MailQueueName.of(name));
    }

    public void stop() throws Exception {
        factory.destroy();
        broker.stop();
    }
}
