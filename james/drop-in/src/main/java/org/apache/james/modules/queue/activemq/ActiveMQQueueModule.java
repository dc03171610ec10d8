package org.apache.james.modules.queue.activemq;

import com.example.mailqueued.james.MailqueuedModule;
import com.google.inject.AbstractModule;

/** Has the name of the one class in James's queue-activemq-guice jar, by which the stock apps get their queue. */
public final class ActiveMQQueueModule extends AbstractModule {
    @Override
    protected void configure() {
        install(new MailqueuedModule());
    }
}
