package com.example.mailqueued.james;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

import org.apache.james.queue.api.MailQueue.MailQueueItem;
import org.apache.mailet.Mail;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

import com.google.common.util.concurrent.Uninterruptibles;

/** A mail in James's hands. */
record Item(Mail mail, Leases leases, Leases.Lease lease, Duration timeout) implements MailQueueItem {
    private static final Logger LOGGER = LoggerFactory.getLogger(Item.class);

    @Override
    public Mail getMail() {
        return mail;
    }

    /**
     * Waits until the outcome is synced, or for the time-out, after which it is sent in the background.
     * It waits through an interrupt, which James sends as it stops, just before it closes the link.
     * It never throws, because James's spooler would answer that by enqueueing the mail a second time.
     */
    @Override
    public void done(CompletionStatus status) {
        CompletableFuture<Void> settled = switch (status) {
            case SUCCESS -> leases.ack(lease);
            case RETRY -> leases.release(lease);
            case REJECT -> leases.reject(lease, "rejected by James");
        };
        try {
            Uninterruptibles.getUninterruptibly(settled, timeout.toMillis(), TimeUnit.MILLISECONDS);
        } catch (TimeoutException e) {
            LOGGER.info("The outcome of mail {} will reach mailqueued once that answers again", mail.getName());
        } catch (ExecutionException e) {
            if (!Leases.isLost(e.getCause())) {
                LOGGER.warn("Mail {} may be offered again: {}", mail.getName(), e.getCause().getMessage());
            }
        }
    }
}
