/*
 * ud_link.c - the UD reliability protocol.
 *
 * A packet is resent only on evidence of its loss: something that was transmitted after it has
 * arrived, and it is older than a round trip. Silence is no evidence, since the peer may just be
 * busy. A timeout therefore sends one small probe, whose answer supplies the evidence. That makes
 * an early timeout cheap, so it can be short, and a receiver needs no timer for delayed acks.
 */
#include "ud_link.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define UCT_UD_FIRST_WINDOW 32
#define UCT_UD_MIN_WINDOW   8
#define UCT_UD_FIRST_DELAY  1000000 /* before a probe, until a round trip was measured */
#define UCT_UD_MIN_DELAY    100000
#define UCT_UD_MIN_PROBES   8 /* so that a process that was stopped does not blame its peers */
#define UCT_UD_BYE_COPIES   3

void uct_ud_link_init(uct_ud_link_t *link, uct_ud_host_t *host, uint32_t peer_id)
{
    *link = (uct_ud_link_t){.host = host, .peer_id = peer_id, .deadline = UCT_UD_NEVER};
}

void uct_ud_link_open(uct_ud_link_t *link)
{
    link->epoch        = link->host->epoch;
    link->tx.next      = UCT_UD_FIRST_PSN;
    link->tx.acked     = UCT_UD_FIRST_PSN;
    link->tx.asked     = UCT_UD_FIRST_PSN;
    link->tx.recovered = UCT_UD_FIRST_PSN;
    link->tx.window    = UCT_UD_FIRST_WINDOW;
    link->rx.next      = UCT_UD_FIRST_PSN;
}

static void uct_ud_link_release_head(uct_ud_link_t *link)
{
    uct_ud_packet_t *packet = link->tx.head;

    link->tx.head = packet->next;
    link->host->ops->release(link, packet);
}

static void uct_ud_link_close(uct_ud_link_t *link, ucs_status_t status)
{
    uct_ud_host_t *host   = link->host;
    uint16_t closed_epoch = (link->peer_epoch != 0) ? link->peer_epoch : link->closed_epoch;

    while (link->tx.head != NULL) {
        uct_ud_link_release_head(link);
    }
    for (unsigned i = 0; (link->rx.held != NULL) && (i < UCT_UD_WINDOW); ++i) {
        free(link->rx.held[i]);
    }
    free(link->rx.held);

    if (host->epoch == link->epoch) {
        host->epoch = (host->epoch % UINT16_MAX) + 1;
    }
    host->ops->closed(link, status);
    uct_ud_link_init(link, host, link->peer_id);
    link->closed_epoch = closed_epoch;
}

static void uct_ud_link_lose(uct_ud_link_t *link, ucs_status_t status)
{
    if (link->host->ops->lost != NULL) {
        link->host->ops->lost(link);
    }
    uct_ud_link_close(link, status);
}

/* Every packet tells the peer how the other direction is doing. */
static void uct_ud_link_stamp(uct_ud_link_t *link, uct_ud_header_t *header)
{
    header->src_id    = link->host->id;
    header->dst_id    = link->peer_id;
    header->src_epoch = link->epoch;
    header->dst_epoch = link->peer_epoch;
    header->ack       = link->rx.next;
    header->kind = (header->kind & ~UCT_UD_FLAG_PAUSE) | (link->rx.paused ? UCT_UD_FLAG_PAUSE : 0);
    link->rx.owes_ack = false;
    link->rx.told     = link->rx.next;
}

static void uct_ud_link_control(uct_ud_link_t *link, uct_ud_header_t *header, size_t length)
{
    uct_ud_link_stamp(link, header);
    link->host->ops->transmit_control(link, header, length);
}

void uct_ud_link_leave(uct_ud_link_t *link, ucs_status_t status)
{
    uct_ud_header_t bye = {.kind = UCT_UD_BYE};

    /* It carries the last ack, and nobody will be here to repeat it. */
    for (int i = 0; i < UCT_UD_BYE_COPIES; ++i) {
        uct_ud_link_control(link, &bye, sizeof(bye));
    }
    uct_ud_link_close(link, status);
}

/* The sender */

static bool uct_ud_link_is_waiting(const uct_ud_link_t *link)
{
    return (link->tx.head != NULL) || link->tx.paused || link->tx.checking;
}

static void uct_ud_link_schedule_probe(uct_ud_link_t *link, uint64_t now)
{
    uint64_t delay =
        (link->tx.rtt == 0) ? UCT_UD_FIRST_DELAY : link->tx.rtt + (4 * link->tx.rtt_deviation);

    delay             = MAX(delay, UCT_UD_MIN_DELAY) << MIN(link->tx.probes, 16);
    link->tx.probe_at = now + MIN(delay, link->host->timeout / 64);
    link->deadline    = link->tx.probe_at;
}

static void uct_ud_link_probe(uct_ud_link_t *link, uint64_t now)
{
    uct_ud_header_t probe = {.kind = UCT_UD_PROBE, .psn = ++link->tx.serial};

    link->tx.probe_serial = probe.psn;
    link->tx.probed_at    = now;
    link->tx.asked        = link->tx.next;
    uct_ud_link_control(link, &probe, sizeof(probe));
}

static void uct_ud_link_transmit(uct_ud_link_t *link, uct_ud_packet_t *packet, uint64_t now)
{
    packet->sent_at = now;
    packet->serial  = ++link->tx.serial;
    uct_ud_link_stamp(link, &packet->header);
    link->host->ops->transmit(link, packet);
}

void uct_ud_link_send(uct_ud_link_t *link, uct_ud_packet_t *packet, uint64_t now)
{
    if (!uct_ud_link_is_waiting(link)) {
        link->tx.heard_at = now;
        uct_ud_link_schedule_probe(link, now);
    }

    packet->next                                                       = NULL;
    packet->resent                                                     = false;
    packet->arrived                                                    = false;
    packet->header.psn                                                 = link->tx.next++;
    *((link->tx.head == NULL) ? &link->tx.head : &link->tx.tail->next) = packet;
    link->tx.tail                                                      = packet;
    ++link->tx.in_flight;

    /* Two acks per window keep it moving. Replies carry their own, so a dialogue needs none. */
    if ((link->tx.next - link->tx.asked >= link->tx.window / 2u) ||
        (packet->header.kind & UCT_UD_FLAG_ACK_NOW)) {
        packet->header.kind |= UCT_UD_FLAG_ACK_NOW;
        link->tx.asked = link->tx.next;
    }
    uct_ud_link_transmit(link, packet, now);
}

void uct_ud_link_hurry(uct_ud_link_t *link, uint64_t now)
{
    if (link->tx.asked != link->tx.next) {
        uct_ud_link_probe(link, now);
    }
}

void uct_ud_link_check(uct_ud_link_t *link, uint64_t now)
{
    if (!uct_ud_link_is_waiting(link)) {
        link->tx.checking = true;
        link->tx.heard_at = now;
        uct_ud_link_probe(link, now);
        uct_ud_link_schedule_probe(link, now);
    }
}

static void uct_ud_link_measure(uct_ud_link_t *link, uint64_t rtt)
{
    if (link->tx.rtt == 0) {
        link->tx.rtt           = rtt;
        link->tx.rtt_deviation = rtt / 2;
        return;
    }

    /* One answer from a peer that was away says little about the next. */
    rtt                    = MIN(rtt, 4 * link->tx.rtt);
    uint64_t error         = MAX(rtt, link->tx.rtt) - MIN(rtt, link->tx.rtt);
    link->tx.rtt_deviation = ((3 * link->tx.rtt_deviation) + error) / 4;
    link->tx.rtt           = ((7 * link->tx.rtt) + rtt) / 8;
}

static void uct_ud_link_note_serial(uct_ud_link_t *link, uint32_t serial)
{
    if (uct_ud_before(link->tx.arrived_serial, serial)) {
        link->tx.arrived_serial = serial;
    }
}

static void uct_ud_link_note_arrival(uct_ud_link_t *link, uct_ud_packet_t *packet, uint64_t now)
{
    if (packet->arrived) {
        return;
    }

    packet->arrived = true;
    --link->tx.in_flight;
    if ((link->tx.window < UCT_UD_WINDOW) &&
        (!link->tx.congested || (++link->tx.growth >= link->tx.window / 2))) {
        ++link->tx.window;
        link->tx.growth = 0;
    }

    /* Of a packet that was sent twice, nobody knows which copy arrived. */
    if (!packet->resent) {
        uct_ud_link_note_serial(link, packet->serial);
        if (packet->header.kind & UCT_UD_FLAG_ACK_NOW) {
            uct_ud_link_measure(link, now - packet->sent_at);
        }
    }
}

static void uct_ud_link_resend(uct_ud_link_t *link, uct_ud_packet_t *packet, uint64_t now)
{
    if (!uct_ud_before(packet->header.psn, link->tx.recovered)) {
        link->tx.window    = MAX(link->tx.window * 3 / 4, UCT_UD_MIN_WINDOW);
        link->tx.recovered = link->tx.next;
        link->tx.congested = true;
    }

    packet->resent = true;
    packet->header.kind |= UCT_UD_FLAG_ACK_NOW;
    uct_ud_link_transmit(link, packet, now);
}

/* Resends what was overtaken long enough ago, and sets the deadline. */
static void uct_ud_link_repair(uct_ud_link_t *link, uint64_t now)
{
    uint64_t patience = link->tx.rtt + (link->tx.rtt / 4);

    link->deadline = uct_ud_link_is_waiting(link) ? link->tx.probe_at : UCT_UD_NEVER;
    for (uct_ud_packet_t *packet = link->tx.head; packet != NULL; packet = packet->next) {
        if (!uct_ud_before(packet->serial, link->tx.arrived_serial)) {
            if (!packet->resent) {
                break; /* all the rest are younger */
            }
        } else if (packet->arrived) {
            continue;
        } else if (now >= packet->sent_at + patience) {
            uct_ud_link_resend(link, packet, now);
        } else {
            link->deadline = MIN(link->deadline, packet->sent_at + patience);
        }
    }
}

static void uct_ud_link_take_report(uct_ud_link_t *link, const uct_ud_ack_t *ack, uint64_t now)
{
    uint32_t serial = ack->header.psn;

    if (uct_ud_before(link->tx.arrived_serial, serial) && (link->tx.probed_at != 0) &&
        !uct_ud_before(link->tx.serial, serial)) {
        link->tx.arrived_serial = serial;
        if (serial == link->tx.probe_serial) {
            uct_ud_link_measure(link, now - link->tx.probed_at);
            link->tx.probed_at = 0;
        }
    }

    for (uct_ud_packet_t *packet = link->tx.head;
         (packet != NULL) && (packet->header.psn - ack->header.ack < UCT_UD_WINDOW);
         packet = packet->next) {
        unsigned bit = packet->header.psn % UCT_UD_WINDOW;
        if ((ack->held[bit / 64] >> (bit % 64)) & 1) {
            uct_ud_link_note_arrival(link, packet, now);
        }
    }
}

static void uct_ud_link_take_ack(uct_ud_link_t *link, const uct_ud_header_t *header, uint64_t now)
{
    bool was_waiting   = uct_ud_link_is_waiting(link);
    uint16_t in_flight = link->tx.in_flight;

    link->tx.heard_at = now;
    link->tx.checking = false;
    if (header->ack - link->tx.acked > link->tx.next - link->tx.acked) {
        return; /* old news, or a lie */
    }

    for (; link->tx.acked != header->ack; ++link->tx.acked) {
        uct_ud_link_note_arrival(link, link->tx.head, now);
        uct_ud_link_release_head(link);
    }
    if (uct_ud_before(link->tx.asked, link->tx.acked)) {
        link->tx.asked = link->tx.acked;
    }

    bool is_report = uct_ud_header_type(header) == UCT_UD_ACK;
    if (is_report) {
        uct_ud_link_take_report(link, (const uct_ud_ack_t *)header, now);
    }

    /* A pause may last long, so probes keep backing off during one. */
    link->tx.paused = header->kind & UCT_UD_FLAG_PAUSE;
    if (!was_waiting || (link->tx.in_flight != in_flight) || (is_report && !link->tx.paused)) {
        link->tx.probes = 0;
        uct_ud_link_schedule_probe(link, now);
    }
    uct_ud_link_repair(link, now);
}

void uct_ud_link_expire(uct_ud_link_t *link, uint64_t now)
{
    if (uct_ud_link_is_waiting(link) && (now >= link->tx.probe_at)) {
        if ((link->tx.probes >= UCT_UD_MIN_PROBES) &&
            (link->tx.probed_at >= link->tx.heard_at + link->host->timeout)) {
            uct_ud_link_lose(link, UCS_ERR_ENDPOINT_TIMEOUT);
            return;
        }
        if (now - link->tx.probe_at > link->host->timeout / 2) {
            link->tx.heard_at = now; /* it was this process that slept */
        }

        uct_ud_link_probe(link, now);
        link->tx.probes = MIN(link->tx.probes + 1, UINT8_MAX);
        uct_ud_link_schedule_probe(link, now);
    }
    uct_ud_link_repair(link, now);
}

/* The receiver */

void uct_ud_link_acknowledge(uct_ud_link_t *link)
{
    if (!link->rx.owes_ack && !link->rx.owes_report) {
        return;
    }

    uct_ud_ack_t ack = {.header = {.kind = UCT_UD_ACK, .psn = link->rx.probe_serial}};
    for (unsigned i = 0; (link->rx.held != NULL) && (i < UCT_UD_WINDOW); ++i) {
        ack.held[i / 64] |= (uint64_t)(link->rx.held[i] != NULL) << (i % 64);
    }
    link->rx.owes_report = false;
    uct_ud_link_control(link, &ack.header, sizeof(ack));
}

void uct_ud_link_settle(uct_ud_link_t *link)
{
    link->rx.owes_ack |= link->rx.told != link->rx.next;
    uct_ud_link_acknowledge(link);
}

void uct_ud_link_pause(uct_ud_link_t *link, bool paused)
{
    if (link->rx.paused != paused) {
        link->rx.paused   = paused;
        link->rx.owes_ack = true;
    }
}

/* With no memory the packet is as good as lost. */
static void uct_ud_link_hold(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length)
{
    if (link->rx.held == NULL) {
        link->rx.held = calloc(UCT_UD_WINDOW, sizeof(*link->rx.held));
        if (link->rx.held == NULL) {
            return;
        }
    }

    uct_ud_packet_t **slot = &link->rx.held[header->psn % UCT_UD_WINDOW];
    if ((*slot == NULL) && ((*slot = malloc(offsetof(uct_ud_packet_t, header) + length)) != NULL)) {
        (*slot)->length = length;
        memcpy((char *)*slot + offsetof(uct_ud_packet_t, header), header, length);
        ++link->rx.num_held;
    }
}

static ucs_status_t uct_ud_link_deliver_held(uct_ud_link_t *link)
{
    ucs_status_t status = UCS_OK;
    uct_ud_packet_t *packet;

    while ((status == UCS_OK) &&
           ((packet = link->rx.held[link->rx.next % UCT_UD_WINDOW]) != NULL)) {
        link->rx.held[link->rx.next++ % UCT_UD_WINDOW] = NULL;
        --link->rx.num_held;
        status = link->host->ops->deliver(link, &packet->header, packet->length);
        free(packet);
    }

    if (link->rx.num_held == 0) {
        free(link->rx.held);
        link->rx.held = NULL;
    }
    link->rx.owes_report = true;
    return status;
}

static void uct_ud_link_take_data(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length)
{
    if (header->psn != link->rx.next) {
        if (header->psn - link->rx.next < UCT_UD_WINDOW) {
            uct_ud_link_hold(link, header, length);
        }
        link->rx.owes_report = true;
        return;
    }

    ++link->rx.next;
    link->rx.owes_ack |= (header->kind & UCT_UD_FLAG_ACK_NOW) != 0;
    ucs_status_t status = link->host->ops->deliver(link, header, length);
    if ((status == UCS_OK) && (link->rx.held != NULL)) {
        status = uct_ud_link_deliver_held(link);
    }
    if (status != UCS_OK) {
        --link->rx.next; /* the last ack must not cover it */
        uct_ud_link_leave(link, status);
    }
}

bool uct_ud_packet_is_valid(const uct_ud_header_t *header, size_t length)
{
    if ((length < sizeof(*header)) || (length > UINT16_MAX)) {
        return false;
    }

    uct_ud_type_t type = uct_ud_header_type(header);
    return (type < UCT_UD_TYPE_LAST) && ((header->src_epoch != 0) || (type == UCT_UD_RESET)) &&
           ((type != UCT_UD_ACK) || (length == sizeof(uct_ud_ack_t)));
}

bool uct_ud_packet_opens_link(const uct_ud_header_t *header)
{
    return (header->dst_epoch == 0) && (uct_ud_header_type(header) <= UCT_UD_PROBE);
}

bool uct_ud_packet_refuse(const uct_ud_header_t *header, uct_ud_header_t *answer)
{
    *answer = (uct_ud_header_t){.src_id    = header->dst_id,
                                .dst_id    = header->src_id,
                                .dst_epoch = header->src_epoch,
                                .kind      = UCT_UD_RESET};
    return uct_ud_header_type(header) <= UCT_UD_PROBE;
}

static bool uct_ud_epoch_is_later(uint16_t epoch, uint16_t than)
{
    return (than == 0) || ((int16_t)(epoch - than) > 0);
}

/* For a packet that does not name the present life of the link. Returns whether it is part of it.
 */
static bool uct_ud_link_admit(uct_ud_link_t *link, const uct_ud_header_t *header)
{
    bool is_for_us = header->dst_id == link->host->id;
    uct_ud_header_t answer;

    if (uct_ud_header_type(header) == UCT_UD_RESET) {
        if (is_for_us && uct_ud_link_is_open(link) && (header->dst_epoch == link->epoch)) {
            uct_ud_link_lose(link, UCS_ERR_CONNECTION_RESET);
        }
        return false;
    }

    if (is_for_us && (link->peer_epoch != 0) &&
        uct_ud_epoch_is_later(header->src_epoch, link->peer_epoch)) {
        uct_ud_link_lose(link, UCS_ERR_CONNECTION_RESET); /* the peer has started afresh */
    }

    if (is_for_us && ((header->dst_epoch == 0) || (header->dst_epoch == link->epoch))) {
        if (header->src_epoch == link->peer_epoch) {
            return true;
        }
        if ((link->peer_epoch == 0) &&
            uct_ud_epoch_is_later(header->src_epoch, link->closed_epoch) &&
            (uct_ud_link_is_open(link) || uct_ud_packet_opens_link(header))) {
            if (!uct_ud_link_is_open(link)) {
                uct_ud_link_open(link);
            }
            link->peer_epoch = header->src_epoch;
            return true;
        }
    }

    if (uct_ud_packet_refuse(header, &answer)) {
        link->host->ops->transmit_control(link, &answer, sizeof(answer));
    }
    return false;
}

void uct_ud_link_receive(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length,
                         uint64_t now)
{
    uct_ud_type_t type = uct_ud_header_type(header);
    bool is_current    = (header->src_epoch == link->peer_epoch) &&
                      (header->dst_epoch == link->epoch) && (header->dst_id == link->host->id) &&
                      (type != UCT_UD_RESET);

    if (!is_current && !uct_ud_link_admit(link, header)) {
        return;
    }

    uct_ud_link_take_ack(link, header, now);
    if (type < UCT_UD_PROBE) {
        uct_ud_link_take_data(link, header, length);
    } else if (type == UCT_UD_PROBE) {
        link->rx.probe_serial = header->psn;
        link->rx.owes_report  = true;
    } else if (type == UCT_UD_BYE) {
        uct_ud_link_close(link, UCS_ERR_CONNECTION_RESET);
    }
}
