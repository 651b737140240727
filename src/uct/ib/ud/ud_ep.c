/*
 * ud_ep.c - UD endpoints and their sends.
 */
#include "ud.h"

#include <uct/base/uct_iov.h>

#include <string.h>

/* An endpoint that sends so many messages in so short a time is busy. */
#define UCT_UD_BUSY_COUNT 128
#define UCT_UD_BUSY_TIME  ucs_time_from_sec(1)

static uct_ud_ep_t *uct_ud_ep(uct_ep_h ep)
{
    return (uct_ud_ep_t *)ep;
}

static uct_ud_iface_t *uct_ud_ep_iface(uct_ud_ep_t *ep)
{
    return uct_ud_iface(ep->super.super.super.iface);
}

/* Room in a link's window is for the endpoints that have been waiting for it, before a new send. */
static bool uct_ud_ep_may_take_room(uct_ud_iface_t *iface, uct_ud_ep_t *ep)
{
    const uct_ud_ep_t *other = ep->peer->last_pending;

    if (!uct_ud_link_has_room(&ep->peer->link)) {
        return false;
    }
    if (ucs_unlikely(other != NULL) && (other->super.super.gate == UCS_ERR_NO_RESOURCE) &&
        uct_base_ep_is_out_of_turn(&ep->super.super)) {
        iface->super.refreshed = true; /* this send waits for progress, and for no event */
        return false;
    }
    return true;
}

/* An async handler cannot wait for the window, and sends no more than it has received. */
static bool uct_ud_ep_has_resources(uct_ud_iface_t *iface, uct_ud_ep_t *ep)
{
    if (ucs_likely((ep->peer != NULL) &&
                   (iface->super.deferring || uct_ud_ep_may_take_room(iface, ep)) &&
                   uct_ud_qp_has_room(iface) && uct_ib_iface_has_buffer(&iface->super))) {
        return true;
    }

    uct_ud_qp_post_staged(iface);
    return uct_ib_iface_may_send(&iface->super, false);
}

bool uct_ud_ep_can_send(uct_base_ep_t *base)
{
    uct_ud_ep_t *ep       = uct_ud_ep(&base->super);
    uct_ud_iface_t *iface = uct_ud_ep_iface(ep);

    uct_ib_lock(&iface->super);
    bool can_send = uct_ud_ep_has_resources(iface, ep);
    if (!can_send && (ep->peer != NULL)) {
        ep->peer->last_pending = ep;
    }
    uct_ib_unlock(&iface->super);
    return can_send;
}

static void uct_ud_ep_send(uct_ud_ep_t *ep, uct_ud_packet_t *packet, uint8_t kind, size_t length)
{
    packet->length      = sizeof(packet->header) + length;
    packet->header.ep   = ep->number;
    packet->header.kind = kind;
    uct_ud_link_send(&ep->peer->link, packet, ucs_get_time());
    ep->end_psn  = ep->peer->link.tx.next;
    ep->has_sent = true;
    uct_ud_peer_schedule(uct_ud_ep_iface(ep), ep->peer);
}

/* On success the lock is held, until uct_ud_ep_end_am() or the like. */
static uct_ud_packet_t *uct_ud_ep_begin(uct_ep_h ep)
{
    uct_ud_iface_t *iface = uct_ud_iface(ep->iface);

    uct_ib_lock(&iface->super);
    if (ucs_likely(uct_ud_ep_has_resources(iface, uct_ud_ep(ep)))) {
        return uct_ud_packet_get(iface);
    }
    uct_ib_unlock(&iface->super);
    return NULL;
}

static unsigned uct_ud_ep_report_busy(ucs_mail_t *mail)
{
    uct_ud_ep_t *ep              = ucs_container_of(mail, uct_ud_ep_t, busy_mail);
    const uct_ext_hooks_t *hooks = &uct_ud_ep_iface(ep)->super.super.super.hooks;

    hooks->busy(hooks->arg, &ep->super.super.super);
    return 1;
}

static void uct_ud_ep_count(uct_ud_iface_t *iface, uct_ud_ep_t *ep)
{
    unsigned place = ep->super.num_sent++ % UCT_UD_BUSY_COUNT;

    if (ucs_unlikely(place == 0)) {
        ep->counting_since = ucs_get_time();
    } else if (ucs_unlikely(place == UCT_UD_BUSY_COUNT - 1) &&
               (iface->super.super.super.hooks.busy != NULL) &&
               (ucs_get_time() - ep->counting_since < UCT_UD_BUSY_TIME)) {
        ucs_mailbox_post(&iface->super.mailbox, &ep->busy_mail);
    }
}

bool uct_ud_ep_collect(uct_ib_ep_t *ib_ep)
{
    const uct_ud_ep_t *ep = ucs_derived_of(ib_ep, uct_ud_ep_t);
    bool is_whole         = true;

    if (ep->peer == NULL) {
        return ib_ep->num_sent == 0;
    }

    /* What comes before a CLOSE with this number is an earlier endpoint's. */
    uct_ud_packet_t *first = ep->peer->link.tx.head;
    for (uct_ud_packet_t *packet = first; packet != NULL; packet = packet->next) {
        if ((packet->header.ep == ep->number) &&
            (uct_ud_header_type(&packet->header) == UCT_UD_CLOSE)) {
            first = packet->next;
        }
    }
    for (uct_ud_packet_t *packet = first; packet != NULL; packet = packet->next) {
        uct_ud_type_t type = uct_ud_header_type(&packet->header);

        if ((packet->header.ep != ep->number) || (type > UCT_UD_PUT)) {
            continue;
        }
        if ((type == UCT_UD_PUT) || uct_ud_packet_buffer(packet)->is_marked) {
            is_whole = false;
        } else {
            uct_ib_ep_keep(ib_ep, packet->header.am_id, packet + 1,
                           packet->length - sizeof(packet->header));
        }
    }
    return is_whole;
}

static void uct_ud_ep_end_am(uct_ep_h ep, uct_ud_packet_t *packet, uint8_t id, size_t length,
                             uint8_t flags)
{
    uct_ud_iface_t *iface = uct_ud_iface(ep->iface);

    uct_iface_trace_am(&iface->super.super, UCT_AM_TRACE_TYPE_SEND, id, packet + 1,
                       uct_ud_packet_buffer(packet)->is_marked ? 0 : length);
    uct_iface_count_op(&iface->super.super, UCT_STAT_AM, length);
    packet->header.am_id = id;
    uct_ud_ep_send(uct_ud_ep(ep), packet, UCT_UD_AM | flags, length);
    uct_ud_ep_count(iface, uct_ud_ep(ep));
    iface->tx.more = false;
    uct_ib_unlock(&iface->super);
}

ucs_status_t uct_ud_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    ucs_status_t status = uct_ep_check_am(ep, id, uct_iov_total_length(iov, iovcnt),
                                          uct_ud_iface(ep->iface)->max_short);
    if (status != UCS_OK) {
        return status;
    }

    uct_ud_packet_t *packet = uct_ud_ep_begin(ep);
    if (packet == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }

    uct_ud_ep_end_am(ep, packet, id, uct_iov_gather(packet + 1, iov, iovcnt), 0);
    return UCS_OK;
}

ucs_status_t uct_ud_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    uct_iov_t iov[] = {{.buffer = &header, .length = sizeof(header), .count = 1},
                       {.buffer = (void *)payload, .length = length, .count = 1}};

    return uct_ud_ep_am_short_iov(ep, id, iov, 2);
}

ssize_t uct_ud_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags)
{
    ucs_status_t status = uct_ep_check_am(ep, id, 0, 0);
    if (status != UCS_OK) {
        return status;
    }

    uct_ud_packet_t *packet = uct_ud_ep_begin(ep);
    if (packet == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }

    size_t length                    = pack_cb(packet + 1, arg);
    uct_ud_iface(ep->iface)->tx.more = flags & UCT_SEND_FLAG_MORE;
    uct_ud_ep_end_am(ep, packet, id, length, 0);
    return length;
}

ucs_status_t uct_ud_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                                uct_completion_t *comp)
{
    uct_ud_iface_t *iface = uct_ud_iface(ep->iface);
    size_t length         = header_length + uct_iov_total_length(iov, iovcnt);

    if (iovcnt > UCT_UD_MAX_IOV) {
        return uct_ep_over_limit(ep, "iov count", iovcnt, UCT_UD_MAX_IOV);
    }
    if (header_length > iface->max_short) {
        return uct_ep_over_limit(ep, "header length", header_length, iface->max_short);
    }
    ucs_status_t status = uct_ep_check_am(ep, id, length, iface->max_payload);
    if (status != UCS_OK) {
        return status;
    }

    uct_ud_packet_t *packet = uct_ud_ep_begin(ep);
    if (packet == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }

    if (uct_ib_ep_add_op(&uct_ud_ep(ep)->super, uct_ud_ep(ep)->peer->link.tx.next, comp) == NULL) {
        uct_ib_buffer_put(uct_ud_packet_buffer(packet));
        uct_ib_unlock(&iface->super);
        return UCS_ERR_NO_MEMORY;
    }

    if (header_length != 0) {
        memcpy(packet + 1, header, header_length);
    }
    uct_ud_zcopy_attach(uct_ud_ep(ep), packet, header_length, iov, iovcnt);
    uct_ud_ep_end_am(ep, packet, id, length, (comp != NULL) ? UCT_UD_FLAG_ACK_NOW : 0);
    return UCS_INPROGRESS;
}

ucs_status_t uct_ud_ep_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey)
{
    uct_ud_iface_t *iface = uct_ud_iface(ep->iface);
    uct_ud_put_t put      = {.address = remote_addr, .rkey = rkey};
    uct_iov_t iov[]       = {{.buffer = &put, .length = sizeof(put), .count = 1},
                             {.buffer = (void *)buffer, .length = length, .count = 1}};

    if (length > iface->max_short - sizeof(put)) {
        return uct_ep_over_limit(ep, "put length", length, iface->max_short - sizeof(put));
    }
    if (uct_base_ep(ep)->gate != UCS_OK) {
        return uct_base_ep(ep)->gate;
    }

    uct_ud_packet_t *packet = uct_ud_ep_begin(ep);
    if (packet == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }

    uct_iface_count_op(&iface->super.super, UCT_STAT_PUT, length);
    packet->header.am_id = 0;
    uct_ud_ep_send(uct_ud_ep(ep), packet, UCT_UD_PUT, uct_iov_gather(packet + 1, iov, 2));
    uct_ib_unlock(&iface->super);
    return UCS_OK;
}

static ucs_status_t uct_ud_ep_await_acks(uct_ud_ep_t *ep, uct_completion_t *comp)
{
    if (ep->peer == NULL) {
        return ((ep->super.error ?: ep->super.loss) == UCS_OK) ? UCS_OK : UCS_ERR_NO_RESOURCE;
    }

    uct_ud_link_t *link = &ep->peer->link;
    if (ep->end_psn - link->tx.acked > link->tx.next - link->tx.acked) {
        ep->end_psn = link->tx.acked; /* other endpoints have sent since */
    }
    if ((ep->end_psn == link->tx.acked) && (ep->super.num_ops == 0)) {
        return UCS_OK;
    }

    if ((comp != NULL) && !uct_ib_ep_add_flush(&ep->super, ep->end_psn - 1, comp)) {
        return UCS_ERR_NO_MEMORY;
    }
    uct_ib_ep_advance(&ep->super, link->tx.acked);
    uct_ud_qp_post_staged(uct_ud_ep_iface(ep));
    uct_ud_link_hurry(link, ucs_get_time());
    uct_ud_ep_iface(ep)->super.starved |= comp == NULL;
    return UCS_INPROGRESS;
}

ucs_status_t uct_ud_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    uct_ib_iface_t *iface = uct_ib_iface(ep->iface);
    ucs_status_t status   = uct_base_ep(ep)->gate;

    uct_ib_lock(iface);
    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        uct_ud_zcopy_detach(uct_ud_ep(ep));
        uct_ib_ep_cancel(&uct_ud_ep(ep)->super);
        status = UCS_OK;
    } else if (status == UCS_OK) {
        status = uct_ud_ep_await_acks(uct_ud_ep(ep), comp);
    }
    uct_ib_unlock(iface);
    return status;
}

ucs_status_t uct_ud_ep_check(uct_ep_h uct_ep, unsigned flags, uct_completion_t *comp)
{
    uct_ib_iface_t *iface = uct_ib_iface(uct_ep->iface);
    uct_ud_ep_t *ep       = uct_ud_ep(uct_ep);

    if (uct_base_ep_is_failed(&ep->super.super)) {
        return ep->super.super.gate;
    }

    uct_ib_lock(iface);
    if (ep->peer != NULL) {
        uct_ud_link_check(&ep->peer->link, ucs_get_time());
        uct_ud_peer_schedule(uct_ud_ep_iface(ep), ep->peer);
    }
    uct_ib_unlock(iface);
    return UCS_OK;
}

static ucs_status_t uct_ud_ep_connect(uct_ud_ep_t *ep, const uct_device_addr_t *dev_addr,
                                      const uct_ud_iface_addr_t *iface_addr)
{
    if (!uct_ib_iface_is_reachable(ep->super.super.super.iface, dev_addr, NULL)) {
        return UCS_ERR_UNREACHABLE;
    }
    return uct_ud_peer_attach(uct_ud_ep_iface(ep), (const uct_ib_address_t *)dev_addr, iface_addr,
                              ep);
}

static UCS_CLASS_INIT_FUNC(uct_ud_ep_t, const uct_ep_params_t *params)
{
    uct_ud_iface_t *iface = uct_ud_iface(params->iface);

    UCS_CLASS_CALL_SUPER_INIT(uct_ib_ep_t, &iface->super);

    ucs_mail_init(&self->busy_mail, uct_ud_ep_report_busy);
    do {
        self->id = ++iface->last_ep_id;
    } while (ucs_hash_get(&iface->eps, self->id) != NULL);

    ucs_status_t status = ucs_hash_put(&iface->eps, self->id, self);
    if ((status != UCS_OK) || !(params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR)) {
        return status;
    }

    status = uct_ud_ep_connect(self, UCT_PARAM(params, UCT_EP_PARAM_FIELD_DEV_ADDR, dev_addr, NULL),
                               (const uct_ud_iface_addr_t *)params->iface_addr);
    if (status != UCS_OK) {
        ucs_hash_del(&iface->eps, self->id);
    }
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_ud_ep_t)
{
    uct_ud_zcopy_detach(self);
    ucs_mailbox_cancel(&uct_ud_ep_iface(self)->super.mailbox, &self->busy_mail);
    if (self->peer != NULL) {
        uct_ud_number_t *entry = &self->peer->numbers[self->number];

        if (self->peer->last_pending == self) {
            self->peer->last_pending = NULL;
        }
        entry->ep = NULL;
        entry->taken =
            self->has_sent && (uct_ud_peer_send_control(self->peer, UCT_UD_CLOSE, self->number,
                                                        self->super.is_salvaged) != UCS_OK);
        entry->closes_sent += self->has_sent;
    }
    if (self->source != NULL) {
        self->source->super.ep = NULL;
    }
    ucs_hash_del(&uct_ud_ep_iface(self)->eps, self->id);
}

UCS_CLASS_DEFINE(uct_ud_ep_t, uct_ib_ep_t);

ucs_status_t uct_ud_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_ib_iface_t *iface = uct_ib_iface(params->iface);

    uct_ib_lock(iface);
    ucs_status_t status = UCS_CLASS_NEW_COMPACT(uct_ud_ep_t, 0, ep_p, params);
    uct_ib_unlock(iface);
    return status;
}

void uct_ud_ep_destroy(uct_ep_h ep)
{
    uct_ib_iface_t *iface = uct_ib_iface(ep->iface);

    uct_ib_lock(iface);
    UCS_CLASS_DELETE(uct_ud_ep_t, ep);
    uct_ib_unlock(iface);
}

ucs_status_t uct_ud_ep_get_address(uct_ep_h ep, uct_ep_addr_t *addr)
{
    uct_ud_ep_addr_t *ep_addr = (uct_ud_ep_addr_t *)addr;

    ep_addr->id = uct_ud_ep(ep)->id;
    return uct_iface_get_address(ep->iface, (uct_iface_addr_t *)&ep_addr->iface);
}

ucs_status_t uct_ud_ep_connect_to_ep(uct_ep_h uct_ep, const uct_device_addr_t *dev_addr,
                                     const uct_ep_addr_t *addr)
{
    const uct_ud_ep_addr_t *ep_addr = (const uct_ud_ep_addr_t *)addr;
    uct_ib_iface_t *iface           = uct_ib_iface(uct_ep->iface);
    uct_ud_ep_t *ep                 = uct_ud_ep(uct_ep);
    ucs_status_t status             = UCS_ERR_ALREADY_EXISTS;

    uct_ib_lock(iface);
    if ((ep->peer == NULL) && (ep->super.error == UCS_OK)) {
        status = uct_ud_ep_connect(ep, dev_addr, &ep_addr->iface);
    }
    if (status == UCS_OK) {
        status       = uct_ud_peer_send_control(ep->peer, UCT_UD_PAIR, ep->number, ep_addr->id);
        ep->end_psn  = ep->peer->link.tx.next;
        ep->has_sent = status == UCS_OK;
    }
    uct_ib_unlock(iface);
    return status;
}
