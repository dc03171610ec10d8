package com.example.mailqueued.james;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.apache.james.queue.api.MailQueue.MailQueueItem.CompletionStatus.SUCCESS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.InputStream;
import java.net.URI;
import java.time.Duration;
import java.time.ZonedDateTime;
import java.time.temporal.ChronoUnit;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;

import org.apache.james.core.MailAddress;
import org.apache.james.queue.api.MailQueue.MailQueueException;
import org.apache.james.queue.api.MailQueue.MailQueueItem;
import org.apache.james.server.core.MailImpl;
import org.apache.james.server.core.MimeMessageInputStream;
import org.apache.mailet.Attribute;
import org.apache.mailet.AttributeName;
import org.apache.mailet.AttributeValue;
import org.apache.mailet.Mail;
import org.apache.mailet.PerRecipientHeaders.Header;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Every field of a mail comes back as it went in, to a consumer and to a browser. */
class MailFieldsTest extends OnDaemon {
    private static final String AWKWARD = "a;b \"c\"\\ \r\n\t\0 é \uD83D\uDCEC &+%";

    @Test
    void everyFieldComesBack() throws Exception {
        MailAddress quoted = new MailAddress("\"semi;colon, space\"@Example.ORG");
        MailImpl mail = MailImpl.builder().name("name " + AWKWARD).sender("Ann+tag@example.org")
            .addRecipients(quoted, new MailAddress("bob@[192.0.2.1]"), quoted)
            .state("state " + AWKWARD).errorMessage("").lastUpdated(new Date(-1234567L))
            .remoteHost("host " + AWKWARD).remoteAddr("2001:db8::1")
            .addAttribute(attribute(AWKWARD, AttributeValue.of(AWKWARD)))
            .addAttribute(attribute("james.state", AttributeValue.of(Long.MAX_VALUE)))
            .addAttribute(attribute("nested", AttributeValue.of(Map.of("k", AttributeValue.of(List.of(AttributeValue.of(true)))))))
            .addAttribute(attribute("url", AttributeValue.of(URI.create("file:/a").toURL())))
            .addAttribute(attribute("MAIL_PRIORITY", AttributeValue.of(12)))
            .addHeaderForRecipient(Header.builder().name("Z").value("folded:\r\n line").build(), quoted)
            .addHeaderForRecipient(Header.builder().name("A").value("").build(), quoted)
            .addHeaderForRecipient(Header.builder().name("Z").value(AWKWARD).build(), quoted)
            .build();

        for (Mail back : roundTrip(mail)) {
            assertThat(back).usingRecursiveComparison().ignoringFields("message").isEqualTo(mail);
            assertThat(back.getPerRecipientSpecificHeaders()).isEqualTo(mail.getPerRecipientSpecificHeaders());
        }
    }

    @Test
    @SuppressWarnings("deprecation")
    void theNullSenderIsNotTheLackOfOne() throws Exception {
        assertThat(roundTrip(MailImpl.builder().name("null").sender(MailAddress.nullSender()).build()))
            .allSatisfy(back -> assertThat(back.getSender()).isSameAs(MailAddress.nullSender()));
        assertThat(roundTrip(MailImpl.builder().name("none").build()))
            .allSatisfy(back -> assertThat(back.getSender()).isNull());
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1000, Body.MEMORY_LIMIT, Body.MEMORY_LIMIT + 1, 5 << 20})
    void theMessageComesBackByteForByteEvenAfterTheAck(int size) throws Exception {
        byte[] message = new byte[size];
        new Random(size).nextBytes(message);
        byte[] header = "subject:odd   spacing\nX-Eight: \u00ff\r\n\r\n".getBytes(ISO_8859_1);
        System.arraycopy(header, 0, message, 0, Math.min(size, header.length));
        MailImpl mail = MailImpl.builder().name("binary").build();
        mail.setMessageContent(Messages.inMemory("binary", message));
        Node node = node();

        node.queue.enQueue(mail);
        assertThat(bytesOf(node.queue.browse().next().getMail())).isEqualTo(message);
        node.subscribe();
        MailQueueItem item = node.next();
        item.done(SUCCESS);

        assertThat(item.getMail().getMessageSize()).isEqualTo(size);
        assertThat(bytesOf(item.getMail())).isEqualTo(message);
    }

    @Test
    void browsingShowsTheNextDeliveryOfDelayedMailOnly() throws Exception {
        Node node = node();
        ZonedDateTime start = ZonedDateTime.now().truncatedTo(ChronoUnit.MILLIS);
        node.enqueue("ready");
        node.queue.enQueue(MailImpl.builder().name("tomorrow").build(), Duration.ofDays(1));
        node.queue.enQueue(MailImpl.builder().name("never").build(), ChronoUnit.FOREVER.getDuration());

        var views = node.queue.browse();

        assertThat(views.next().getNextDelivery()).isEmpty();
        assertThat(views.next().getNextDelivery().orElseThrow()).isBetween(start.plusHours(24), start.plusHours(25));
        assertThat(views.next().getNextDelivery().orElseThrow()).isAfter(start.plusYears(200));
    }

    @Test
    void mailFromAnotherProducerGetsJamessDefaults() throws Exception {
        String reply = daemon.post("/v1/queues/" + queueName + "/mails?from=ann@example.org&to=bob@example.net", "Subject: hi\r\n\r\n");
        Node node = node();
        node.subscribe();

        Mail mail = node.next(Http.JSON.readTree(reply).get("id").asText()).getMail();

        assertThat(mail.getState()).isEqualTo(Mail.DEFAULT);
        assertThat(mail.getMaybeSender().asOptional()).isEqualTo(Optional.of(new MailAddress("ann@example.org")));
        assertThat(mail.getMessage().getSubject()).isEqualTo("hi");
    }

    @Test
    void anEnvelopeOverTheLimitIsRefusedByName() throws Exception {
        Node node = node();
        Mail mail = MailImpl.builder().name("bloated").addAttribute(attribute("big", AttributeValue.of("x".repeat(600 << 10)))).build();

        assertThatThrownBy(() -> node.queue.enQueue(mail)).isInstanceOf(MailQueueException.class).hasMessageContainingAll("bloated", "too large");
        assertThat(node.queue.getSize()).isZero();
    }

    private List<Mail> roundTrip(Mail mail) throws Exception {
        try (Node node = new Node(daemon, queueName)) {
            node.queue.enQueue(mail);
            Mail browsed = node.queue.browse().next().getMail();
            node.subscribe();
            MailQueueItem item = node.next();
            item.done(SUCCESS);
            return List.of(browsed, item.getMail());
        }
    }

    private static Attribute attribute(String name, AttributeValue<?> value) {
        return new Attribute(AttributeName.of(name), value);
    }

    private static byte[] bytesOf(Mail mail) throws Exception {
        try (InputStream message = new MimeMessageInputStream(mail.getMessage())) {
            return message.readAllBytes();
        }
    }
}
