package org.apache.james.modules.queue.memory;

import com.example.mailqueued.james.MailqueuedModule;
import com.google.inject.AbstractModule;

/** Has the name of the one class in James's queue-memory-guice jar, by which the stock apps get their queue. */
public final class MemoryMailQueueModule extends AbstractModule {
    @Override
    protected void configure() {
        install(new MailqueuedModule());
    }
}
