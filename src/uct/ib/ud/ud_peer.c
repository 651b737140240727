/*
 * ud_peer.c - the remote interfaces that a UD interface knows, and what their packets mean.
 *
 * Packets are acknowledged on arrival, even while their messages wait for the application. A peer
 * whose messages pile up is paused instead, so a flush never depends on the receiver's progress.
 */
#include "ud.h"

#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

#define UCT_UD_MAX_BACKLOG 256

/* In timeouts. By then the peer has given up as well. */
#define UCT_UD_CLOSED_LIFETIME 4

static uct_ud_peer_t *uct_ud_link_peer(uct_ud_link_t *link)
{
    return ucs_container_of(link, uct_ud_peer_t, link);
}

static uint64_t uct_ud_peer_key(const uct_ib_address_t *address, uint32_t qpn, uint32_t id)
{
    return uct_ib_address_hash(address) ^ (((uint64_t)id << 32) | qpn);
}

static struct ibv_ah *uct_ud_get_ah(uct_ud_iface_t *iface, const uct_ib_address_t *address)
{
    struct ibv_ah_attr path;

    uct_ib_port_path(&iface->super.port, address, &path);
    return uct_ib_md_get_ah(iface->super.port.md, &path);
}

static void uct_ud_peer_destroy(uct_ud_iface_t *iface, uct_ud_peer_t *peer)
{
    ucs_hash_del(&iface->peers, peer->key);
    ucs_list_del(&peer->waiting);
    ucs_list_del(&peer->heard);
    ucs_list_del(&peer->paused);
    ucs_list_del(&peer->closed);
    free(peer->numbers);
    free(peer);
}

static void uct_ud_peers_forget_closed(uct_ud_iface_t *iface)
{
    uct_ud_peer_t *peer, *tmp;

    ucs_list_for_each_safe (peer, tmp, &iface->closed, closed) {
        if (uct_ud_link_is_open(&peer->link)) {
            ucs_list_del_init(&peer->closed);
        } else if ((iface->super.now - peer->closed_at) / UCT_UD_CLOSED_LIFETIME >
                   iface->host.timeout) {
            uct_ud_peer_destroy(iface, peer);
        } else {
            break;
        }
    }
}

static uct_ud_peer_t *uct_ud_peer_create(uct_ud_iface_t *iface, const uct_ib_address_t *address,
                                         uint32_t qpn, uint32_t id)
{
    uct_ud_peer_t *peer = calloc(1, sizeof(*peer));
    if (peer == NULL) {
        return NULL;
    }

    peer->key = uct_ud_peer_key(address, qpn, id);
    peer->qpn = qpn;
    peer->ah  = uct_ud_get_ah(iface, address);
    if ((peer->ah == NULL) || (ucs_hash_put(&iface->peers, peer->key, peer) != UCS_OK)) {
        free(peer);
        return NULL;
    }

    uct_ib_iface_grow(&iface->super, (UCT_UD_FIRST_RX / 2) + iface->peers.count);
    uct_ud_link_init(&peer->link, &iface->host, id);
    ucs_list_head_init(&peer->waiting);
    ucs_list_head_init(&peer->heard);
    ucs_list_head_init(&peer->paused);
    ucs_list_head_init(&peer->closed);
    return peer;
}

/* Grows the table as needed. NULL if it cannot. */
static uct_ud_number_t *uct_ud_peer_number(uct_ud_peer_t *peer, unsigned number)
{
    if (ucs_unlikely(number >= peer->num_numbers)) {
        size_t count = ucs_roundup_pow2(number + 1);
        uct_ud_number_t *numbers =
            (number > UINT16_MAX) ? NULL : realloc(peer->numbers, count * sizeof(*numbers));
        if (numbers == NULL) {
            return NULL;
        }

        memset(numbers + peer->num_numbers, 0, (count - peer->num_numbers) * sizeof(*numbers));
        peer->numbers     = numbers;
        peer->num_numbers = count;
    }
    return &peer->numbers[number];
}

ucs_status_t uct_ud_peer_attach(uct_ud_iface_t *iface, const uct_ib_address_t *address,
                                const uct_ud_iface_addr_t *iface_addr, uct_ud_ep_t *ep)
{
    uct_ud_peer_t *peer =
        ucs_hash_get(&iface->peers, uct_ud_peer_key(address, iface_addr->qpn, iface_addr->id))
            ?: uct_ud_peer_create(iface, address, iface_addr->qpn, iface_addr->id);
    unsigned number = 0;

    if (peer == NULL) {
        return UCS_ERR_UNREACHABLE;
    }

    while ((number < peer->num_numbers) && peer->numbers[number].taken) {
        ++number;
    }
    uct_ud_number_t *entry = uct_ud_peer_number(peer, number);
    if (entry == NULL) {
        ucs_error("%s: no room for more than %u endpoints to one peer", iface->super.super.name,
                  number);
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    if (!uct_ud_link_is_open(&peer->link)) {
        uct_ud_link_open(&peer->link);
    }
    entry->ep    = ep;
    entry->taken = true;
    ep->peer     = peer;
    ep->number   = number;
    ep->end_psn  = peer->link.tx.acked;
    return UCS_OK;
}

ucs_status_t uct_ud_peer_send_control(uct_ud_peer_t *peer, uct_ud_type_t type, uint16_t number,
                                      uint32_t value)
{
    uct_ud_iface_t *iface = uct_ud_peer_iface(peer);

    if (!uct_ib_iface_has_buffer(&iface->super)) {
        return UCS_ERR_NO_MEMORY;
    }

    uct_ud_packet_t *packet = uct_ud_packet_get(iface);
    packet->length          = sizeof(packet->header) + sizeof(value);
    packet->header          = (uct_ud_header_t){.ep = number, .kind = type | UCT_UD_FLAG_ACK_NOW};
    memcpy(packet + 1, &value, sizeof(value));
    uct_ud_link_send(&peer->link, packet, ucs_get_time());
    uct_ud_peer_schedule(iface, peer);
    return UCS_OK;
}

void uct_ud_source_refuse(uct_iface_h iface, uct_source_t *tl_source)
{
    const uct_ud_source_t *source = (const uct_ud_source_t *)tl_source;

    uct_ib_lock(uct_ib_iface(iface));
    if (source->peer != NULL) {
        uct_ud_peer_send_control(source->peer, UCT_UD_REFUSE, source->number,
                                 source->peer->numbers[source->number].closes_received);
    }
    uct_ib_unlock(uct_ib_iface(iface));
}

static void uct_ud_peer_transmit(uct_ud_link_t *link, uct_ud_packet_t *packet)
{
    uct_ud_peer_t *peer   = uct_ud_link_peer(link);
    uct_ud_iface_t *iface = uct_ud_peer_iface(peer);

    uct_iface_count(&iface->super.super, UCT_STAT_RESEND, packet->resent);
    uct_ud_qp_send(iface, peer->ah, peer->qpn, &packet->header, packet->length,
                   uct_ud_packet_buffer(packet));
}

static void uct_ud_peer_transmit_control(uct_ud_link_t *link, const uct_ud_header_t *header,
                                         size_t length)
{
    uct_ud_peer_t *peer = uct_ud_link_peer(link);

    uct_ud_qp_send(uct_ud_peer_iface(peer), peer->ah, peer->qpn, header, length, NULL);
}

static void uct_ud_peer_release(uct_ud_link_t *link, uct_ud_packet_t *packet)
{
    if (ucs_unlikely(uct_ud_packet_buffer(packet)->is_marked)) {
        uct_ud_zcopy_release(uct_ud_peer_iface(uct_ud_link_peer(link)), packet);
    }
    uct_ib_buffer_put(uct_ud_packet_buffer(packet));
}

static void uct_ud_peer_close_source(uct_ud_iface_t *iface, uct_ud_number_t *entry,
                                     uct_source_fate_t fate)
{
    uct_ib_source_t *source = &entry->source->super;

    if (source->super.ep != NULL) {
        ((uct_ud_ep_t *)source->super.ep)->source = NULL;
    }
    entry->source->peer = NULL;
    entry->source       = NULL;
    uct_ib_source_close(source, fate);
    ++entry->closes_received;
    --iface->num_sources;
}

static void uct_ud_peer_pair(uct_ud_iface_t *iface, uct_ib_source_t *source, uint32_t id)
{
    uct_ud_ep_t *ep = ucs_hash_get(&iface->eps, id);

    if ((ep != NULL) && (ep->source == NULL) && (source->super.ep == NULL)) {
        ep->source       = source;
        source->super.ep = &ep->super.super.super;
    }
}

static ucs_status_t uct_ud_peer_put(uct_ud_iface_t *iface, const uct_ud_put_t *put, size_t length)
{
    if ((length < sizeof(*put)) || !uct_ib_mem_write(iface->super.port.md, put->rkey, put->address,
                                                     put + 1, length - sizeof(*put))) {
        ucs_diag("%s: a peer put to memory that is not registered", iface->super.super.name);
        return UCS_ERR_INVALID_ADDR;
    }
    return UCS_OK;
}

/* The source of an endpoint's packets, which the first of them makes. NULL without memory. */
static uct_ib_source_t *uct_ud_peer_source(uct_ud_peer_t *peer, uint16_t number)
{
    uct_ud_number_t *entry = uct_ud_peer_number(peer, number);

    if (ucs_unlikely((entry == NULL) || (entry->source == NULL))) {
        if ((entry == NULL) || ((entry->source = calloc(1, sizeof(*entry->source))) == NULL)) {
            return NULL;
        }
        uct_ib_source_init(&uct_ud_peer_iface(peer)->super, &entry->source->super);
        entry->source->peer   = peer;
        entry->source->number = number;
        ++uct_ud_peer_iface(peer)->num_sources;
    }
    return &entry->source->super;
}

static ucs_status_t uct_ud_peer_on_refusal(uct_ud_peer_t *peer, uint16_t number,
                                           const void *payload, size_t length)
{
    if ((length != sizeof(uint32_t)) || (number >= peer->num_numbers)) {
        return UCS_ERR_INVALID_PARAM;
    }

    const uct_ud_number_t *entry = &peer->numbers[number];
    if ((entry->ep != NULL) && (entry->closes_sent == *(const uint32_t *)payload)) {
        uct_ud_zcopy_detach(entry->ep);
        uct_ib_ep_fail(&entry->ep->super, UCS_ERR_CONNECTION_RESET);
    }
    return UCS_OK;
}

static ucs_status_t uct_ud_peer_deliver(uct_ud_link_t *link, const uct_ud_header_t *header,
                                        size_t length)
{
    uct_ud_peer_t *peer   = uct_ud_link_peer(link);
    uct_ud_iface_t *iface = uct_ud_peer_iface(peer);
    void *payload         = (void *)(header + 1);

    length -= sizeof(*header);
    if (ucs_unlikely(uct_ud_header_type(header) == UCT_UD_REFUSE)) {
        return uct_ud_peer_on_refusal(peer, header->ep, payload, length);
    }

    uct_ib_source_t *source = uct_ud_peer_source(peer, header->ep);
    if (ucs_unlikely(source == NULL)) {
        return UCS_ERR_NO_MEMORY;
    }

    switch (uct_ud_header_type(header)) {
    case UCT_UD_AM:
        if (ucs_unlikely(source->backlog >= UCT_UD_MAX_BACKLOG) && !link->rx.paused) {
            uct_ud_link_pause(link, true);
            ucs_list_add_tail(&iface->paused, &peer->paused);
        }
        return uct_ib_source_deliver(&iface->super, source, header->am_id, payload, length);
    case UCT_UD_PUT:
        return uct_ud_peer_put(iface, payload, length);
    case UCT_UD_PAIR:
        if (length != sizeof(uint32_t)) {
            return UCS_ERR_INVALID_PARAM;
        }
        uct_ud_peer_pair(iface, source, *(uint32_t *)payload);
        return UCS_OK;
    default:
        uct_ud_peer_close_source(iface, &peer->numbers[header->ep],
                                 ((length == sizeof(uint32_t)) && (*(uint32_t *)payload != 0))
                                     ? UCT_SOURCE_MOVED
                                     : UCT_SOURCE_CLOSED);
        return UCS_OK;
    }
}

static void uct_ud_peer_advance(uct_ud_peer_t *peer)
{
    for (unsigned i = 0; i < peer->num_numbers; ++i) {
        if (peer->numbers[i].ep != NULL) {
            uct_ib_ep_advance(&peer->numbers[i].ep->super, peer->link.tx.acked);
        }
    }
}

static void uct_ud_peer_lost(uct_ud_link_t *link)
{
    uct_ud_peer_t *peer = uct_ud_link_peer(link);

    peer->is_lost = true;
    for (unsigned i = 0; i < peer->num_numbers; ++i) {
        if (peer->numbers[i].ep != NULL) {
            uct_ib_ep_collect(&peer->numbers[i].ep->super);
        }
    }
}

static void uct_ud_peer_closed(uct_ud_link_t *link, ucs_status_t status)
{
    uct_ud_peer_t *peer   = uct_ud_link_peer(link);
    uct_ud_iface_t *iface = uct_ud_peer_iface(peer);
    const char *fault =
        (status == UCS_ERR_ENDPOINT_TIMEOUT) ? "no answer within UCX_UD_TIMEOUT" : NULL;

    ucs_log((fault != NULL) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_DEBUG,
            "%s: the link to queue pair 0x%x has ended: %s", iface->super.super.name, peer->qpn,
            ucs_status_string(status));

    uct_ud_peer_advance(peer);
    for (uct_ud_number_t *entry = peer->numbers; entry != peer->numbers + peer->num_numbers;
         ++entry) {
        if (entry->source != NULL) {
            entry->source->super.fault = fault;
            uct_ud_peer_close_source(iface, entry,
                                     peer->is_lost                          ? UCT_SOURCE_LOST
                                     : (status == UCS_ERR_CONNECTION_RESET) ? UCT_SOURCE_CLOSED
                                                                            : UCT_SOURCE_BROKEN);
        }
        if (entry->ep != NULL) {
            entry->ep->peer        = NULL;
            entry->ep->super.fault = fault;
            uct_ib_ep_lose(&entry->ep->super, status);
        }
        *entry = (uct_ud_number_t){0};
    }

    peer->is_lost      = false;
    peer->last_pending = NULL;
    peer->closed_at    = iface->super.now;
    ucs_list_del_init(&peer->paused);
    ucs_list_del(&peer->closed);
    ucs_list_add_tail(&iface->closed, &peer->closed);
}

const uct_ud_link_ops_t uct_ud_peer_link_ops = {.transmit         = uct_ud_peer_transmit,
                                                .transmit_control = uct_ud_peer_transmit_control,
                                                .release          = uct_ud_peer_release,
                                                .deliver          = uct_ud_peer_deliver,
                                                .closed           = uct_ud_peer_closed,
                                                .lost             = uct_ud_peer_lost};

static uct_ud_peer_t *uct_ud_peers_accept(uct_ud_iface_t *iface, const uct_ib_address_t *sender,
                                          uint32_t qpn, const uct_ud_header_t *header)
{
    uct_ud_header_t answer;
    struct ibv_ah *ah;

    if ((header->dst_id == iface->host.id) && uct_ud_packet_opens_link(header)) {
        return uct_ud_peer_create(iface, sender, qpn, header->src_id);
    }

    if (uct_ud_packet_refuse(header, &answer) && ((ah = uct_ud_get_ah(iface, sender)) != NULL)) {
        uct_ud_qp_send(iface, ah, qpn, &answer, sizeof(answer), NULL);
    }
    return NULL;
}

void uct_ud_peers_receive(uct_ud_iface_t *iface, const uct_ib_address_t *sender, uint32_t qpn,
                          const uct_ud_header_t *header, size_t length)
{
    uct_ud_peer_t *peer = ucs_hash_get(&iface->peers, uct_ud_peer_key(sender, qpn, header->src_id))
                              ?: uct_ud_peers_accept(iface, sender, qpn, header);

    if (ucs_likely(peer != NULL)) {
        uct_ud_link_receive(&peer->link, header, length, iface->super.now);
        if (ucs_list_is_empty(&peer->heard)) {
            ucs_list_add_tail(&iface->heard, &peer->heard);
        }
    }
}

static void uct_ud_peers_expire(uct_ud_iface_t *iface)
{
    uct_ud_peer_t *peer, *tmp;

    iface->super.deadline = UCS_TIME_INFINITY;
    ucs_list_for_each_safe (peer, tmp, &iface->waiting, waiting) {
        if (peer->link.deadline <= iface->super.now) {
            uct_ud_link_expire(&peer->link, iface->super.now);
        }
        if (peer->link.deadline == UCT_UD_NEVER) {
            ucs_list_del_init(&peer->waiting);
        }
        uct_ud_peer_schedule(iface, peer);
    }
}

/* The messages of a paused source are not in the mailbox. */
static bool uct_ud_peer_is_backlogged(const uct_ud_peer_t *peer)
{
    for (unsigned i = 0; i < peer->num_numbers; ++i) {
        const uct_ud_source_t *source = peer->numbers[i].source;

        if ((source != NULL) && (source->super.backlog >= UCT_UD_MAX_BACKLOG)) {
            return true;
        }
    }
    return false;
}

void uct_ud_peers_serve(uct_ud_iface_t *iface)
{
    uct_ud_peer_t *peer, *tmp;

    ucs_list_for_each_safe (peer, tmp, &iface->heard, heard) {
        ucs_list_del_init(&peer->heard);
        uct_ud_link_acknowledge(&peer->link);
        uct_ud_peer_advance(peer);
        uct_ud_peer_schedule(iface, peer);
        if (uct_ud_link_has_room(&peer->link)) {
            uct_ib_iface_refresh(&iface->super);
        }
    }

    if (!ucs_mailbox_has_mail(&iface->super.mailbox)) {
        ucs_list_for_each_safe (peer, tmp, &iface->paused, paused) {
            if (!uct_ud_peer_is_backlogged(peer)) {
                ucs_list_del_init(&peer->paused);
                uct_ud_link_pause(&peer->link, false);
                uct_ud_link_acknowledge(&peer->link);
            }
        }
    }

    if (iface->super.deadline <= iface->super.now) {
        uct_ud_peers_expire(iface);
    }
    if (!ucs_list_is_empty(&iface->closed)) {
        uct_ud_peers_forget_closed(iface);
    }
}

void uct_ud_peers_check(uct_ib_iface_t *ib_iface)
{
    uct_ud_iface_t *iface = ucs_derived_of(ib_iface, uct_ud_iface_t);
    ucs_hash_slot_t *slot;

    for (size_t iter = 0; (slot = ucs_hash_next(&iface->peers, &iter)) != NULL;) {
        uct_ud_peer_t *peer = slot->value;

        if (uct_ud_link_is_open(&peer->link)) {
            uct_ud_link_check(&peer->link, ib_iface->now);
            uct_ud_peer_schedule(iface, peer);
        }
    }
}

void uct_ud_peers_settle(uct_ib_iface_t *ib_iface)
{
    uct_ud_iface_t *iface = ucs_derived_of(ib_iface, uct_ud_iface_t);
    ucs_hash_slot_t *slot;

    iface->tx.signals_all = true;
    for (size_t iter = 0; (slot = ucs_hash_next(&iface->peers, &iter)) != NULL;) {
        uct_ud_peer_t *peer = slot->value;

        if (uct_ud_link_is_open(&peer->link)) {
            uct_ud_link_settle(&peer->link);
        }
    }
    uct_ud_qp_drain(iface, iface->tx.signaled);
}

bool uct_ud_peers_flush(uct_ud_iface_t *iface)
{
    bool flushed = true;
    uct_ud_peer_t *peer;

    ucs_list_for_each (peer, &iface->waiting, waiting) {
        if (peer->link.tx.head != NULL) {
            uct_ud_link_hurry(&peer->link, ucs_get_time());
            flushed = false;
        }
    }
    return flushed;
}

void uct_ud_peers_destroy(uct_ud_iface_t *iface)
{
    ucs_hash_slot_t *slot;

    for (size_t iter = 0; (slot = ucs_hash_next(&iface->peers, &iter)) != NULL;) {
        uct_ud_peer_t *peer = slot->value;

        if (uct_ud_link_is_open(&peer->link)) {
            uct_ud_link_leave(&peer->link, UCS_ERR_CANCELED);
        }
        uct_ud_peer_destroy(iface, peer);
    }
    ucs_hash_cleanup(&iface->peers);
}
