package com.example.mailqueued.james.bench;

import static com.example.mailqueued.james.bench.ArtemisServer.QUEUE;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Consumer;
import java.util.function.Supplier;

import org.apache.activemq.artemis.api.core.ActiveMQException;
import org.apache.activemq.artemis.api.core.Message;
import org.apache.activemq.artemis.api.core.client.ActiveMQClient;
import org.apache.activemq.artemis.api.core.client.ClientMessage;
import org.apache.activemq.artemis.api.core.client.ClientProducer;
import org.apache.activemq.artemis.api.core.client.ClientSession;
import org.apache.activemq.artemis.api.core.client.ServerLocator;
import org.apache.activemq.artemis.utils.VersionLoader;

import com.example.mailqueued.james.harness.Child;
import com.example.mailqueued.james.harness.Machine;

/** Artemis through its own core client, with a connection for each thread. It is spared James's mail objects. */
final class ArtemisBackend implements Backend {
    private static final int LOADS_PER_COMMIT = 1000;

    private record Sender(ClientSession session, ClientProducer producer) {}

    private final long syncNanos;
    private final Child server;
    private final ServerLocator locator;
    private final Queue<Sender> idleSenders = new ConcurrentLinkedQueue<>();

    ArtemisBackend(Path folder) throws Exception {
        syncNanos = ArtemisServer.syncNanos(folder);
        int port = Machine.freePort();
        // The heap and the collector are those that Artemis's installer chooses.
        server = new Child(new ProcessBuilder(Machine.java(), "-Xms512M", "-Xmx2G", "-XX:+UseG1GC", "-XX:+UseStringDeduplication",
            "-cp", System.getProperty("java.class.path"), ArtemisServer.class.getName(), folder.toString(), "" + port, "" + syncNanos),
            folder.resolve("log"));
        locator = ActiveMQClient.createServerLocator("tcp://127.0.0.1:" + port)
            .setBlockOnDurableSend(true).setBlockOnAcknowledge(true).setAckBatchSize(0).setUseGlobalPools(false).setThreadPoolMaxSize(-1);
        server.awaitReady(() -> idleSenders.add(newSender(true)));
    }

    @Override
    public String describe() {
        return "Artemis " + VersionLoader.getVersion().getFullVersion() + ", embedded in a process of its own, through its core client"
            + " over TCP. Syncs its NIO journal (buffer time-out " + syncNanos / 1000 + " us, one sync of this disk)"
            + " before a send or an ack returns.";
    }

    @Override
    public void enqueue(String name, byte[] message) throws ActiveMQException, IOException {
        Sender idle = idleSenders.poll();
        Sender sender = idle == null ? newSender(true) : idle;
        sender.producer().send(messageOf(sender, name, message));
        idleSenders.add(sender);
    }

    @Override
    public void load(int count, byte[] message, Supplier<Duration> delay) throws ActiveMQException, IOException {
        Sender sender = newSender(false);
        for (int i = 1; i <= count; i++) {
            sender.producer().send(messageOf(sender, "backlog", message)
                .putLongProperty(Message.HDR_SCHEDULED_DELIVERY_TIME, System.currentTimeMillis() + delay.get().toMillis()));
            if (i % LOADS_PER_COMMIT == 0 || i == count) {
                sender.session().commit();
            }
        }
        sender.session().getSessionFactory().close();
    }

    @Override
    public AutoCloseable consume(int workers, Consumer<String> received, Runnable done) throws ActiveMQException, IOException {
        List<ClientSession> sessions = new ArrayList<>();
        for (int i = 0; i < workers; i++) {
            ClientSession session = connect(true);
            session.createConsumer(QUEUE).setMessageHandler(message -> work(message, received, done));
            sessions.add(session.start());
        }
        return () -> sessions.forEach(session -> session.getSessionFactory().close());
    }

    private static void work(ClientMessage message, Consumer<String> received, Runnable done) {
        message.getBodyBuffer().readBytes(new byte[message.getBodySize()]);
        received.accept(message.getStringProperty("name"));
        try {
            message.acknowledge();
        } catch (ActiveMQException e) {
            throw new IllegalStateException(e);
        }
        done.run();
    }

    private static ClientMessage messageOf(Sender sender, String name, byte[] message) {
        return sender.session().createMessage(true).putStringProperty("name", name).writeBodyBufferBytes(message);
    }

    private Sender newSender(boolean autoCommit) throws ActiveMQException, IOException {
        ClientSession session = connect(autoCommit);
        return new Sender(session, session.createProducer(QUEUE));
    }

    private ClientSession connect(boolean autoCommit) throws IOException {
        try {
            return locator.createSessionFactory().createSession(autoCommit, autoCommit, 0);
        } catch (Exception e) {
            throw new IOException("cannot connect to Artemis", e);
        }
    }

    @Override
    public OptionalLong pid() {
        return OptionalLong.of(server.pid());
    }

    @Override
    public void stop() {
        locator.close();
        server.kill();
    }
}
