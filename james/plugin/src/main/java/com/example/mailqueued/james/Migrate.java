package com.example.mailqueued.james;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;

import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;

import org.apache.james.server.core.configuration.Configuration;
import org.apache.james.server.core.filesystem.FileSystemImpl;
import org.apache.james.utils.PropertiesProvider;

/**
 * Moves the queues of a stopped James from its embedded ActiveMQ to mailqueued.
 *
 * <p>A mail leaves ActiveMQ only after the daemon has synced it, and its JMS ID is its idempotency key. So a
 * run may be cut off at any point, and the next one neither loses nor repeats a mail.
 */
public final class Migrate {
    private static final Duration KEY_WINDOW = Duration.ofDays(30);
    private static final int MAX_MAILS_IN_FLIGHT = 200;
    private static final long MAX_BYTES_IN_FLIGHT = 16 << 20;

    private record Transfer(ActiveMqMail mail, long bytes, CompletableFuture<Void> stored) {}

    private final ActiveMqStore store;
    private final String queue;
    private final Producer producer;
    private final Deque<Transfer> inFlight = new ArrayDeque<>();
    private long bytesInFlight;
    private long moved;

    private Migrate(ActiveMqStore store, Link link, String queue) {
        this.store = store;
        this.queue = queue;
        producer = new Producer(link.api, link.threads, queue, link.settings.timeout, KEY_WINDOW);
    }

    /** Exits with 0 if all mail has moved, 1 if some has not, and 2 for bad arguments. */
    public static void main(String[] args) {
        if (args.length != 1 || args[0].startsWith("-")) {
            System.err.println("usage: java -cp 'JAMES_LIB/*' " + Migrate.class.getName() + " JAMES_WORKING_DIRECTORY");
            System.err.println("Moves the mail of a stopped James from its embedded ActiveMQ to mailqueued.");
            System.exit(2);
        }
        System.getProperties().putIfAbsent("logback.configurationFile", "com/example/mailqueued/james/migrate-logback.xml");
        try {
            System.exit(migrate(Path.of(args[0]).toAbsolutePath().normalize()) ? 0 : 1);
        } catch (Exception e) {
            System.err.println("migrate: " + (e.getMessage() == null ? e : e.getMessage()));
            System.err.println("No mail is lost. Mend the cause, and run the command again.");
            System.exit(1);
        }
    }

    private static boolean migrate(Path james) throws Exception {
        Configuration folders = Configuration.builder().workingDirectory(james.toFile()).build();
        PropertiesProvider properties = new PropertiesProvider(new FileSystemImpl(folders.directories()), folders.configurationPath());
        try (Link link = new Link(MailqueuedSettings.load(properties, System.getenv(), james))) {
            Optional<String> problem = link.api.problem();
            if (problem.isPresent()) {
                throw new IOException("mailqueued takes no mail: " + problem.get());
            }
            ActiveMqStore store = new ActiveMqStore(james);
            try {
                return moveAll(store, link);
            } finally {
                store.close();
            }
        }
    }

    private static boolean moveAll(ActiveMqStore store, Link link) throws Exception {
        long left = 0;
        for (Map.Entry<String, Long> queue : store.sizes().entrySet()) {
            long moved = new Migrate(store, link, queue.getKey()).move(queue.getValue());
            System.out.println(queue.getKey() + ": moved " + moved + " of " + queue.getValue() + " mails");
            left += queue.getValue() - moved;
        }
        System.out.println(left == 0 ? "ActiveMQ is empty." : "Left in ActiveMQ: " + left);
        return left == 0;
    }

    private long move(long count) throws JMSException, IOException, InterruptedException {
        try (MessageConsumer consumer = store.consumer(queue)) {
            for (long i = 0; i < count; i++) {
                start(store.receive(consumer));
                while (inFlight.size() >= MAX_MAILS_IN_FLIGHT || bytesInFlight > MAX_BYTES_IN_FLIGHT) {
                    finishOldest();
                }
            }
            while (!inFlight.isEmpty()) {
                finishOldest();
            }
        }
        return moved;
    }

    private void start(ActiveMqMail mail) throws JMSException {
        try (InputStream message = mail.openBody()) {
            MailFields fields = mail.fields();
            Duration delay = mail.remainingDelay();
            Body body = Body.copyOf(message);
            inFlight.add(new Transfer(mail, body.size(), producer.enqueue(fields, body, delay, mail.message().getJMSMessageID())));
            bytesInFlight += body.size();
        } catch (IOException | JMSException | RuntimeException e) {
            leave(mail, "cannot read it: " + e);
        }
    }

    private void finishOldest() throws JMSException, IOException, InterruptedException {
        Transfer transfer = inFlight.remove();
        bytesInFlight -= transfer.bytes();
        try {
            transfer.stored().get();
            transfer.mail().message().acknowledge();
            moved++;
        } catch (ExecutionException e) {
            if (e.getCause() instanceof DaemonException refusal && (refusal.is("invalid") || refusal.is("too_large"))) {
                leave(transfer.mail(), refusal.getMessage());
            } else { // Every other mail would fail in the same way.
                throw new IOException(e.getCause().getMessage(), e);
            }
        }
    }

    private void leave(ActiveMqMail mail, String reason) throws JMSException {
        System.err.println((queue + ": " + mail.name() + " stays in ActiveMQ: " + reason).replaceAll("\\p{Cc}", "?"));
    }
}
