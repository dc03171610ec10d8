package com.example.mailqueued.james.bench;

import static org.apache.james.queue.api.MailQueue.MailQueueItem.CompletionStatus.SUCCESS;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.lang.reflect.Method;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.OptionalLong;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;

import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.james.lifecycle.api.LifecycleUtil;
import org.apache.james.metrics.api.NoopGaugeRegistry;
import org.apache.james.queue.api.MailQueue;
import org.apache.james.queue.api.MailQueue.MailQueueItem;
import org.apache.james.queue.api.MailQueueName;
import org.apache.james.queue.api.RawMailQueueItemDecoratorFactory;
import org.apache.james.server.core.MimeMessageWrapper;
import org.apache.mailet.Mail;

import com.example.mailqueued.james.MailqueuedQueueFactory;
import com.example.mailqueued.james.MailqueuedSettings;
import com.example.mailqueued.james.harness.Daemon;
import com.example.mailqueued.james.harness.Mails;
import com.example.mailqueued.james.harness.NoMetrics;
import com.example.mailqueued.james.harness.StockQueues;

import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/** Drives James's MailQueue interface as James's SMTP server and spooler do. */
final class JamesBackend implements Backend {
    private static final int LOADERS = 200;
    /** Its return type is from javax in James 3.8 and from jakarta in 3.9, so no compiled call fits both. */
    private static final Method GET_MESSAGE =
        Stream.of(Mail.class.getMethods()).filter(method -> method.getName().equals("getMessage")).findFirst().orElseThrow();

    private final String description;
    private final Function<String, MailQueue> queues;
    private final OptionalLong pid;
    private final AutoCloseable resources;
    private int queueCount;
    private volatile MailQueue queue;

    private JamesBackend(String description, Function<String, MailQueue> queues, OptionalLong pid, AutoCloseable resources) {
        this.description = description;
        this.queues = queues;
        this.pid = pid;
        this.resources = resources;
        nextQueue();
    }

    static Backend mailqueued(Path folder) throws IOException {
        Daemon daemon = new Daemon().start();
        var factory = new MailqueuedQueueFactory(new MailqueuedSettings(daemon.settings(), folder),
            new RawMailQueueItemDecoratorFactory(), new NoMetrics(), new NoopGaugeRegistry());
        return new JamesBackend("the daemon with its defaults, through James's MailQueue over TCP."
            + " Syncs envelope and body before an enqueue returns, and each ack before done returns.",
            name -> factory.createQueue(MailQueueName.of(name)), OptionalLong.of(daemon.process().pid()), () -> {
                factory.close();
                daemon.close();
            });
    }

    static Backend activeMq(Path folder, boolean blobs) {
        StockQueues stock = new StockQueues(folder, blobs);
        String jar = StockQueues.class.getClassLoader().getResource("org/apache/james/queue/activemq/EmbeddedActiveMQ.class").toString();
        String versions = "James " + jar.replaceAll(".*-([0-9.]+)\\.jar!.*", "$1") + "'s backend on ActiveMQ "
            + ActiveMQConnectionMetaData.PROVIDER_VERSION + ", in this process, ";
        String syncs = blobs
            ? "as James ships it. Syncs its journal (envelopes, acks), but never the files that hold the bodies."
            : "with bodies in the journal, which James has no setting for. Syncs envelopes, bodies and acks.";
        return new JamesBackend(versions + syncs, stock::queue, OptionalLong.empty(), stock::stop);
    }

    /** A cancelled subscriber of James's ActiveMQ backend may yet take a mail, so no queue gets a second one. */
    private void nextQueue() {
        queue = queues.apply("outgoing" + queueCount++);
    }

    @Override
    public String describe() {
        return description;
    }

    @Override
    public OptionalLong pid() {
        return pid;
    }

    @Override
    public void enqueue(String name, byte[] message) throws Exception {
        queue.enQueue(Mails.of(name, message));
    }

    @Override
    public void load(int count, byte[] message, Supplier<Duration> delay) throws Exception {
        AtomicInteger left = new AtomicInteger(count);
        Callable<Void> loader = () -> {
            while (left.getAndDecrement() > 0) {
                queue.enQueue(Mails.of("backlog", message), delay.get());
            }
            return null;
        };
        try (ExecutorService threads = Executors.newCachedThreadPool()) {
            for (Future<Void> result : threads.invokeAll(Collections.nCopies(LOADERS, loader))) {
                result.get();
            }
        }
    }

    @Override
    public AutoCloseable consume(int workers, Consumer<String> received, Runnable done) {
        // Elastic, as James's is: its ActiveMQ backend waits for the next mail on the worker that asks for it.
        ExecutorService pool = Executors.newCachedThreadPool();
        Scheduler working = Schedulers.fromExecutor(pool);
        Scheduler dequeuing = Schedulers.newBoundedElastic(1, Integer.MAX_VALUE, "dequeue");
        Disposable subscription = Flux.from(queue.deQueue())
            .flatMap(item -> Mono.fromCallable(() -> work(item, received, done)).subscribeOn(working), workers)
            .subscribeOn(dequeuing)
            .subscribe();
        return () -> {
            subscription.dispose();
            dequeuing.dispose();
            pool.shutdown();
            nextQueue();
        };
    }

    private static Void work(MailQueueItem item, Consumer<String> received, Runnable done) throws Exception {
        Mail mail = item.getMail();
        try (InputStream message = ((MimeMessageWrapper) GET_MESSAGE.invoke(mail)).getMessageInputStream()) {
            message.transferTo(OutputStream.nullOutputStream());
        }
        received.accept(mail.getName());
        item.done(SUCCESS);
        LifecycleUtil.dispose(mail);
        done.run();
        return null;
    }

    @Override
    public void stop() throws Exception {
        resources.close();
    }
}
