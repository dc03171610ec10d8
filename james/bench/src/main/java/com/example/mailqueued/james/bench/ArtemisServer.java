package com.example.mailqueued.james.bench;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

import org.apache.activemq.artemis.api.core.QueueConfiguration;
import org.apache.activemq.artemis.api.core.RoutingType;
import org.apache.activemq.artemis.core.config.Configuration;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** An embedded Artemis in a process of its own, so that its memory can be told from its clients'. */
final class ArtemisServer {
    static final String QUEUE = "outgoing";

    private ArtemisServer() {}

    /** Takes a folder, a port, and the journal's buffer time-out in nanoseconds. */
    public static void main(String[] args) throws Exception {
        Configuration config = new ConfigurationImpl()
            .setSecurityEnabled(false)
            .setJMXManagementEnabled(false)
            .setPersistenceEnabled(true)
            .setJournalType(JournalType.NIO)
            .setJournalDatasync(true)
            .setJournalSyncNonTransactional(true)
            .setJournalSyncTransactional(true)
            .setJournalBufferTimeout_NIO(Integer.parseInt(args[2]))
            .setJournalPoolFiles(10)
            .setMaxDiskUsage(-1)
            .addAcceptorConfiguration("tcp", "tcp://127.0.0.1:" + args[1] + "?protocols=CORE")
            .addQueueConfiguration(QueueConfiguration.of(QUEUE).setRoutingType(RoutingType.ANYCAST));
        config.setBrokerInstance(Path.of(args[0]).toFile());
        new EmbeddedActiveMQ().setConfiguration(config).start();
        Thread.currentThread().join();
    }

    /**
     * Times one sync on this disk. Artemis's installer sets the buffer time-out to that; the default of an
     * embedded broker, 3.3 ms, would hold it to 300 syncs a second.
     */
    static long syncNanos(Path folder) throws IOException {
        int writes = 250;
        int block = 4096;
        try (FileChannel file = FileChannel.open(folder.resolve("sync-test"), StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
            file.write(ByteBuffer.allocate(writes * block));
            file.force(true);
            long start = System.nanoTime();
            for (int i = 0; i < writes; i++) {
                file.write(ByteBuffer.allocate(block), (long) i * block);
                file.force(false);
            }
            return (System.nanoTime() - start) / writes;
        }
    }
}
