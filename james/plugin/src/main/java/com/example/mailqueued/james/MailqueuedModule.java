package com.example.mailqueued.james;

import java.io.FileNotFoundException;

import org.apache.commons.configuration2.ex.ConfigurationException;
import org.apache.james.core.healthcheck.HealthCheck;
import org.apache.james.filesystem.api.FileSystem;
import org.apache.james.queue.api.MailQueue;
import org.apache.james.queue.api.MailQueueFactory;
import org.apache.james.queue.api.ManageableMailQueue;
import org.apache.james.utils.PropertiesProvider;

import com.google.inject.AbstractModule;
import com.google.inject.Provides;
import com.google.inject.Scopes;
import com.google.inject.Singleton;
import com.google.inject.TypeLiteral;
import com.google.inject.multibindings.Multibinder;

/** Binds James's mail queue to mailqueued. Install it in place of James's own queue module. */
public final class MailqueuedModule extends AbstractModule {
    @Override
    protected void configure() {
        bind(MailqueuedQueueFactory.class).in(Scopes.SINGLETON);
        bind(new TypeLiteral<MailQueueFactory<?>>() {}).to(MailqueuedQueueFactory.class);
        bind(new TypeLiteral<MailQueueFactory<? extends MailQueue>>() {}).to(MailqueuedQueueFactory.class);
        bind(new TypeLiteral<MailQueueFactory<? extends ManageableMailQueue>>() {}).to(MailqueuedQueueFactory.class);
        Multibinder.newSetBinder(binder(), HealthCheck.class).addBinding().to(DaemonHealthCheck.class);
    }

    @Provides
    @Singleton
    MailqueuedSettings settings(PropertiesProvider properties, FileSystem files) throws ConfigurationException, FileNotFoundException {
        return MailqueuedSettings.load(properties, System.getenv(), files.getBasedir().toPath());
    }
}
