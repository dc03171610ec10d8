package com.example.mailqueued.james;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.NoSuchElementException;
import java.util.Optional;

import jakarta.mail.MessagingException;

import org.apache.james.queue.api.MailPrioritySupport;
import org.apache.james.queue.api.ManageableMailQueue.DefaultMailQueueItemView;
import org.apache.james.queue.api.ManageableMailQueue.MailQueueItemView;
import org.apache.james.queue.api.ManageableMailQueue.MailQueueIterator;
import org.apache.james.server.core.MailImpl;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

import com.fasterxml.jackson.databind.JsonNode;

/**
 * Lists a queue by priority and then in enqueue order, a page at a time. It holds nothing in the daemon,
 * since James's WebAdmin never closes it.
 */
final class Browser implements MailQueueIterator {
    private static final Logger LOGGER = LoggerFactory.getLogger(Browser.class);
    private static final int PAGE_SIZE = 200;

    private final Api api;
    private final String queue;
    /** Filters for the priorities that are still to be listed. */
    private final Deque<String> levels = new ArrayDeque<>();
    private final Deque<MailQueueItemView> page = new ArrayDeque<>();
    private String after = "";

    Browser(Api api, String queue) throws DaemonException {
        this.api = api;
        this.queue = queue;
        api.declare(queue);
        // Each level costs the daemon a scan, and most queues have no raised priority at all.
        boolean anyRaised = !api.page(queue, "limit=1&min_priority=1").get("mails").isEmpty();
        for (int priority = anyRaised ? MailPrioritySupport.HIGH_PRIORITY : 0; priority >= 0; priority--) {
            levels.add("min_priority=" + priority + "&max_priority=" + priority);
        }
        levels.add("max_priority=-1");
        fill();
    }

    @Override
    public boolean hasNext() {
        try {
            fill();
        } catch (DaemonException e) {
            throw new UncheckedIOException("Cannot browse " + queue + ": " + e.getMessage(), e);
        }
        return !page.isEmpty();
    }

    @Override
    public MailQueueItemView next() {
        if (!hasNext()) {
            throw new NoSuchElementException();
        }
        return page.remove();
    }

    @Override
    public void close() {}

    private void fill() throws DaemonException {
        while (page.isEmpty() && !levels.isEmpty()) {
            JsonNode reply = api.page(queue, "limit=" + PAGE_SIZE + "&" + levels.element() + after);
            reply.get("mails").forEach(this::add);
            if (reply.has("next")) {
                after = "&after=" + Api.escape(reply.get("next").asText());
            } else {
                after = "";
                levels.remove();
            }
        }
    }

    private void add(JsonNode envelope) {
        String id = envelope.path("id").asText();
        try {
            MailImpl mail = MailFields.ofEnvelope(envelope).toMail();
            mail.setMessageContent(Messages.remote(api, id, envelope.path("size").asLong()));
            Optional<ZonedDateTime> due = Optional.ofNullable(envelope.path("due").textValue())
                .map(text -> Instant.parse(text).atZone(ZoneId.systemDefault()));
            page.add(new DefaultMailQueueItemView(mail, due));
        } catch (IOException | MessagingException | RuntimeException | LinkageError e) {
            LOGGER.warn("Mail {} of {} is not listed, because James cannot read it", id, queue, e);
        }
    }
}
