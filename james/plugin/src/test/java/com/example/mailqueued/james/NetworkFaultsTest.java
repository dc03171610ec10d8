package com.example.mailqueued.james;

import static org.apache.james.queue.api.MailQueue.MailQueueItem.CompletionStatus.REJECT;
import static org.apache.james.queue.api.MailQueue.MailQueueItem.CompletionStatus.SUCCESS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.apache.james.queue.api.MailQueue;
import org.apache.james.queue.api.MailQueue.MailQueueItem;
import org.apache.james.queue.api.MailQueueName;
import org.apache.james.server.core.MailImpl;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

import reactor.core.publisher.Flux;

class NetworkFaultsTest extends OnDaemon {
    /** More than the one retry that HttpURLConnection makes by itself. */
    private static final int LOST_REPLIES = 3;

    @ParameterizedTest
    @ValueSource(ints = {10, 3 << 20})
    void anEnqueueWhoseReplyIsLostStoresOneMail(int size) throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting());
        MailImpl mail = MailImpl.builder().name("once").build();
        mail.setMessageContent(Messages.inMemory("once", new byte[size]));
        cable.loseReplies("/batch", LOST_REPLIES);

        node.queue.enQueue(mail);

        assertThat(cable.repliesStillToLose()).isZero();
        assertThat(node.browseNames()).containsExactly("once");
    }

    @Test
    void anAckWhoseReplyIsLostRemovesOneMail() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting());
        node.enqueue("acked", "kept");
        node.subscribe();
        cable.loseReplies("/v1/settle", LOST_REPLIES);

        node.next("acked").done(SUCCESS);

        assertThat(cable.repliesStillToLose()).isZero();
        assertThat(node.browseNames()).containsExactly("kept");
    }

    @Test
    void creditWhoseReplyIsLostStillBringsMail() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting());
        cable.loseReplies("/credit", LOST_REPLIES);
        node.subscribe();

        Node.eventually(() -> assertThat(cable.repliesStillToLose()).isZero());
        node.enqueue("mail");

        node.next("mail");
    }

    @Test
    void theMailOfAJamesThatDiesIsOfferedAgainAtOnce() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node dying = node(cable.urlSetting(), "heartbeat=5m"); // so only the end of its connection can free the mail
        dying.enqueue("unsettled");
        dying.subscribe();
        dying.next();
        Node survivor = node();
        survivor.subscribe();

        cable.close();

        survivor.next("unsettled");
    }

    @Test
    void aSilentConnectionIsReplacedAndMailInHandIsNotEmittedTwice() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting(), "heartbeat=500ms", "timeout=2s");
        Node direct = node();
        direct.enqueue("in hand");
        node.subscribe();
        MailQueueItem inHand = node.next();

        cable.silence();
        direct.enqueue("after");

        node.next("after").done(SUCCESS);
        inHand.done(SUCCESS);
        Node.eventually(() -> assertThat(direct.queue.getSize()).isZero());
        assertThat(node.received).isEmpty();
    }

    @Test
    void anUploadThatIsStuckDoesNotHoldUpLaterMailForGood() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting(), "timeout=1s");
        // Its message is small, so it shares the sender of all other mail. Its envelope overfills the socket's buffers.
        MailImpl stuck = MailImpl.builder().name("stuck").errorMessage("x".repeat(32 << 20)).build();
        cable.clog("/batch");
        assertThatThrownBy(() -> node.queue.enQueue(stuck)).hasMessageContaining("gave up");

        Node.eventually(() -> node.enqueue("later"));
    }

    @Test
    void mailThatJamesRejectsAfterAnEnqueueTimedOutComesBackThoughItsStreamHeld() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting(), "timeout=500ms");
        node().enqueue("innocent");
        node.subscribe();
        MailQueueItem innocent = node.next();
        MailQueue outgoing = node.factory.createQueue(MailQueueName.of(queueName + "-outgoing"));
        cable.loseReplies("/batch", Integer.MAX_VALUE);
        assertThatThrownBy(() -> outgoing.enQueue(innocent.getMail())).hasMessageContaining("gave up");

        innocent.done(REJECT);

        node.next("innocent");
    }

    @Test
    void anInterruptedThreadStillWaitsForItsEnqueueAndItsAck() throws Exception {
        Cable cable = closing(new Cable(daemon));
        Node node = node(cable.urlSetting());
        node.enqueue("tried");
        Flux.from(node.queue.deQueue()).take(1).subscribe(node.received::add);
        MailQueueItem tried = node.next();

        // So goes a retry of RemoteDelivery's while James stops.
        Thread.currentThread().interrupt();
        try {
            cable.loseReplies("/batch", LOST_REPLIES);
            node.enqueue("retry");
            cable.loseReplies("/v1/settle", LOST_REPLIES);
            tried.done(SUCCESS);
            assertThat(cable.repliesStillToLose()).isZero();
            assertThat(Thread.currentThread().isInterrupted()).isTrue();
        } finally {
            Thread.interrupted();
        }

        assertThat(node.browseNames()).containsExactly("retry");
    }
}
