package com.example.mailqueued.james;

import static org.assertj.core.api.Assertions.assertThat;

import java.lang.reflect.Method;
import java.nio.file.Path;
import java.util.ConcurrentModificationException;
import java.util.List;
import java.util.UUID;
import java.util.stream.Stream;

import org.apache.james.queue.api.DelayedManageableMailQueueContract;
import org.apache.james.queue.api.DelayedPriorityMailQueueContract;
import org.apache.james.queue.api.MailQueue;
import org.apache.james.queue.api.MailQueueFactory;
import org.apache.james.queue.api.MailQueueFactoryContract;
import org.apache.james.queue.api.MailQueueMetricContract;
import org.apache.james.queue.api.MailQueueMetricExtension.MailQueueMetricTestSystem;
import org.apache.james.queue.api.MailQueueName;
import org.apache.james.queue.api.ManageableMailQueue;
import org.apache.james.queue.api.ManageableMailQueueFactoryContract;
import org.apache.james.queue.api.PriorityManageableMailQueueContract;
import org.apache.james.queue.api.RawMailQueueItemDecoratorFactory;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Disabled;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;

import com.example.mailqueued.james.harness.Daemon;
import com.example.mailqueued.james.harness.Machine;

/**
 * All ten of James's queue contracts. The tests of a store share one daemon, and each has a queue of its own.
 *
 * <p>Three of them allow only a second of real time: enqueueWithNegativeDelayShouldNotDelayDelivery and the two
 * of DelayedPriorityMailQueueContract. So the stores are kept off the disk, and are warm before the first test.
 */
abstract class Contracts implements DelayedManageableMailQueueContract, DelayedPriorityMailQueueContract,
        PriorityManageableMailQueueContract, MailQueueMetricContract,
        MailQueueFactoryContract<ManageableMailQueue>, ManageableMailQueueFactoryContract<ManageableMailQueue> {

    private final MailQueueName name = MailQueueName.of("contract-" + UUID.randomUUID());
    private MailqueuedQueueFactory factory;

    abstract Daemon daemon();

    /** The contracts wait for a delay of five seconds with Awaitility's default of ten. */
    @BeforeAll
    static void bePatient() {
        Awaitility.setDefaultTimeout(Machine.PATIENCE);
        // They also poll an ArrayList that another thread adds to.
        Awaitility.ignoreExceptionByDefault(ConcurrentModificationException.class);
    }

    @AfterAll
    static void resetAwaitility() {
        Awaitility.reset();
    }

    /** Takes one mail all the way, which loads the classes and opens the store's connections. */
    static void warmUp(Daemon daemon) throws Exception {
        try (Node node = new Node(daemon, "warm-up-" + UUID.randomUUID())) {
            node.enqueue("mail");
            node.subscribe();
            node.next().done(MailQueue.MailQueueItem.CompletionStatus.SUCCESS);
        }
    }

    @BeforeEach
    void openFactory(MailQueueMetricTestSystem metrics) {
        factory = new MailqueuedQueueFactory(new MailqueuedSettings(daemon().settings(), Path.of("")),
            new RawMailQueueItemDecoratorFactory(), metrics.getMetricFactory(), metrics.getSpyGaugeRegistry());
    }

    @AfterEach
    void closeFactory() throws Exception {
        factory.close();
        // The factory contracts choose this name themselves, and a store from the environment outlives the run.
        daemon().post("/v1/actions/purge?wait=1m&queue=" + MailQueueFactoryContract.NAME_1.asString(), "");
    }

    @Override
    public MailQueueFactory<ManageableMailQueue> getMailQueueFactory() {
        return factory;
    }

    @Override
    public ManageableMailQueue getManageableMailQueue() {
        return factory.createQueue(name);
    }

    @Override
    public MailQueue getMailQueue() {
        return getManageableMailQueue();
    }

    @Test
    void all106ContractTestsRunAsJamesWroteThem() {
        // An override would take the place of James's method in this list.
        List<Method> tests = Stream.of(getClass().getMethods())
            .filter(method -> method.getDeclaringClass().getPackage() == MailQueue.class.getPackage())
            .filter(method -> method.isAnnotationPresent(Test.class) || method.isAnnotationPresent(ParameterizedTest.class))
            .toList();

        assertThat(tests).hasSize(106).noneMatch(method -> method.isAnnotationPresent(Disabled.class));
    }
}
