/*
 * mm_ep.c - an endpoint's life: attaching, claiming a ring, taking messages back, leaving.
 *
 * None of it needs the receiver's help. The ring outlives the endpoint, until the receiver has
 * emptied it.
 */
#include "mm_ep.h"

#include <string.h>

/* Whether every ring has an owner that has not closed it. */
static bool uct_mm_inbox_is_full(const uct_mm_inbox_t *inbox)
{
    if (uct_mm_inbox_rings_used(inbox) < inbox->geometry.num_rings) {
        return false;
    }
    for (unsigned index = 0; index < inbox->geometry.num_rings; ++index) {
        uint64_t owner = atomic_load(&inbox->header->owners[index]);
        if ((owner == 0) || (owner & UCT_MM_OWNER_CLOSED)) {
            return false;
        }
    }
    return true;
}

static ucs_status_t uct_mm_ep_check_inbox(uct_mm_ep_t *ep, uct_mm_iface_t *iface, uct_mm_seg_t *seg)
{
    pid_t pid = uct_mm_process_pid(seg->id.process);

    if (!uct_mm_inbox_open(&ep->inbox, seg)) {
        ucs_diag("%s: process %d runs another version of Weft", iface->base.name, pid);
        return UCS_ERR_UNREACHABLE;
    }
    if (atomic_load(&ep->inbox.header->closed) || uct_mm_iface_finds_gone(iface, seg->id.process)) {
        ucs_diag("%s: process %d is gone, or in another network namespace", iface->base.name, pid);
        return UCS_ERR_UNREACHABLE;
    }
    if (uct_mm_block_footprint(&ep->inbox.geometry, iface->seg_size) >
        ep->inbox.geometry.block_size) {
        ucs_warn("%s: process %d cannot take messages of %zu bytes; give both the same "
                 "UCX_MM_SEG_SIZE",
                 iface->base.name, pid, iface->seg_size);
        return UCS_ERR_UNREACHABLE;
    }
    if (uct_mm_inbox_is_full(&ep->inbox)) {
        ucs_log(
            iface->has_said_full ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
            "%s: %u endpoints, the most that it can have over shared memory, send to process %d "
            "already; further ones need another transport",
            iface->base.name, ep->inbox.geometry.num_rings, pid);
        iface->has_said_full = true;
        return UCS_ERR_UNREACHABLE;
    }
    uct_mm_seg_narrow(seg, uct_mm_inbox_front_size(&ep->inbox));
    return UCS_OK;
}

static UCS_CLASS_INIT_FUNC(uct_mm_ep_t, const uct_ep_params_t *params)
{
    uct_mm_iface_t *iface = uct_mm_iface(params->iface);
    uct_mm_seg_id_t id;
    uct_mm_seg_t *seg;

    UCS_CLASS_CALL_SUPER_INIT(uct_sm_ep_t, params);

    memcpy(&id, params->iface_addr, sizeof(id));
    ucs_status_t status = uct_mm_seg_attach(iface->inbox.seg->mapper, &id, &seg);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_mm_ep_check_inbox(self, iface, seg);
    if (status != UCS_OK) {
        uct_mm_seg_detach(seg);
        return status;
    }

    ucs_list_head_init(&self->cold_link);
    ucs_mail_init(&self->lost_mail, uct_mm_ep_report_lost);
    self->last_beat  = atomic_load(&self->inbox.header->beat);
    self->streams    = iface->nontemporal == UCS_YES;
    self->max_inline = ucs_min(self->inbox.geometry.max_inline, iface->seg_size);

    pthread_mutex_lock(&iface->lock);
    ucs_list_add_tail(&iface->eps, &self->list);
    pthread_mutex_unlock(&iface->lock);
    return UCS_OK;
}

static ucs_status_t uct_mm_ep_adopt_ring(uct_mm_ep_t *ep, unsigned index)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);
    size_t offset = (ep->inbox.rings - (char *)ep->inbox.header) + index * ep->inbox.ring_stride;
    uct_mm_ring_t *ring =
        uct_mm_seg_view(ep->inbox.seg, offset, ep->inbox.ring_stride, &ep->has_view);

    ucs_assert((ep->ring == NULL) && (index < ep->inbox.geometry.num_rings));
    if (ring == NULL) {
        ucs_status_t status = uct_mm_sys_error("map a ring in a peer's shared memory");

        atomic_store(&ep->inbox.header->owners[index], 0);
        uct_base_ep_fail_later(&ep->base, status);
        return status;
    }

    pthread_mutex_lock(&iface->lock); /* The timer looks at the ring. */
    ep->ring = ring;
    pthread_mutex_unlock(&iface->lock);
    ep->ring_index    = index;
    ep->revocable_ids = iface->base.super.hooks.revocable_ids;

    /* The first touch is a write, for the reason given in uct_mm_inbox_open(). */
    atomic_fetch_or(&ring->refused, 0);

    /* An earlier owner may have left payload in any line but the first. */
    ep->head    = uct_mm_ep_take_credit(ep);
    ep->cleared = ep->head + 1;
    return UCS_OK;
}

/* The count rises before the claim, so that no owner can die out of the timer's sight. */
static bool uct_mm_ep_try_ring(uct_mm_ep_t *ep, unsigned index)
{
    uct_mm_header_t *header = ep->inbox.header;
    uint32_t used           = atomic_load(&header->rings_used);
    uint64_t nobody         = 0;

    while ((used <= index) &&
           !atomic_compare_exchange_weak(&header->rings_used, &used, index + 1)) {
    }
    return atomic_compare_exchange_strong(&header->owners[index], &nobody,
                                          uct_mm_ep_iface(ep)->inbox.seg->id.process);
}

ucs_status_t uct_mm_ep_claim_ring(uct_mm_ep_t *ep)
{
    bool some_are_closed = false;

    for (unsigned index = 0; index < ep->inbox.geometry.num_rings; ++index) {
        uint64_t owner = atomic_load(&ep->inbox.header->owners[index]);

        if ((owner == 0) && uct_mm_ep_try_ring(ep, index)) {
            return uct_mm_ep_adopt_ring(ep, index);
        }
        some_are_closed |= (owner & UCT_MM_OWNER_CLOSED) != 0;
    }
    if (some_are_closed) {
        return UCS_ERR_NO_RESOURCE;
    }

    ucs_error("%s: cannot send to process %d: %u endpoints, the most that a worker can have over "
              "shared memory, send to it already",
              uct_mm_ep_iface(ep)->base.name, uct_mm_process_pid(ep->inbox.seg->id.process),
              ep->inbox.geometry.num_rings);
    uct_base_ep_fail_later(&ep->base, UCS_ERR_EXCEEDS_LIMIT);
    return UCS_ERR_EXCEEDS_LIMIT;
}

/* Ends the endpoint's dealings with the peer, and with the timer. */
static void uct_mm_ep_leave(uct_mm_ep_t *ep)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    pthread_mutex_lock(&iface->lock);
    ep->unwatched = true;
    ucs_list_del_init(&ep->list);
    pthread_mutex_unlock(&iface->lock);
    ucs_mailbox_cancel(&iface->mailbox, &ep->lost_mail);

    if ((ep->ring != NULL) && !uct_mm_seg_is_inherited(iface->inbox.seg)) {
        /* Before the caller reuses its buffers. Pairs with uct_mm_source_is_closing(). */
        atomic_fetch_or(&ep->inbox.header->owners[ep->ring_index], UCT_MM_OWNER_CLOSED);
        uct_mm_fence();
        uct_mm_ring_set_add(&ep->inbox.header->doorbell, ep->ring_index);
        uct_mm_inbox_wake(&ep->inbox, iface->signal_fd);
    }
    if ((ep->ring != NULL) && ep->has_view) {
        uct_mm_seg_unview(ep->ring, ep->inbox.ring_stride);
    }
    ep->ring         = NULL;
    ep->wanted_lines = 0;
    ucs_list_del_init(&ep->cold_link);
}

static UCS_CLASS_CLEANUP_FUNC(uct_mm_ep_t)
{
    uct_mm_ep_leave(self);
    uct_mm_seg_detach(self->inbox.seg);
}

UCS_CLASS_DEFINE(uct_mm_ep_t, uct_sm_ep_t);

ucs_status_t uct_mm_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    return UCS_CLASS_NEW_COMPACT(uct_mm_ep_t, 0, ep_p, params);
}

void uct_mm_ep_destroy(uct_ep_h ep)
{
    UCS_CLASS_DELETE(uct_mm_ep_t, ep);
}

ucs_status_t uct_mm_ep_flush(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    if (ucs_unlikely(flags & UCT_FLUSH_FLAG_CANCEL)) {
        uct_mm_ep_leave(ep);
        ep->base.gate = UCS_ERR_CANCELED;
        return UCS_OK;
    }

    /* Every operation has ended; what remains is for its stores to become visible. */
    uct_mm_fence();
    return ep->base.gate;
}

/* Walks the records from @a position on. We hold the lock, so no revocable one is being handled. */
static ucs_status_t uct_mm_ep_withdraw(uct_mm_ep_t *ep, uint64_t position, uct_am_revoke_cb_t cb,
                                       void *arg)
{
    if (ep->head - position > ep->inbox.geometry.ring_lines) {
        return UCS_ERR_IO_ERROR;
    }

    while (position < ep->head) {
        uct_mm_line_t *line = uct_mm_ring_line(&ep->inbox, ep->ring, position);
        uint64_t record     = atomic_load_explicit(&line->header, memory_order_relaxed);
        uct_mm_message_t message;

        if (!uct_mm_record_open(&ep->inbox, line, record, &message)) {
            return UCS_ERR_IO_ERROR;
        }
        if (record & UCT_MM_RECORD_REVOCABLE) {
            if (!cb(arg, uct_mm_record_id(record), message.data, message.length)) {
                return UCS_INPROGRESS;
            }
            atomic_store_explicit(&line->header,
                                  record ^ (UCT_MM_RECORD_REVOCABLE | UCT_MM_RECORD_WITHDRAWN),
                                  memory_order_release);
        }
        position += uct_mm_lines(uct_mm_record_length(record));
    }
    return UCS_OK;
}

ucs_status_t uct_mm_ep_am_revoke(uct_ep_h tl_ep, uct_am_revoke_cb_t cb, void *arg)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    if (uct_base_ep_is_failed(&ep->base)) {
        return ep->base.gate;
    }
    if (ep->ring == NULL) {
        return UCS_OK;
    }

    /* Pairs with uct_mm_source_lock() and uct_mm_source_unlock(). */
    uint64_t word = atomic_load(&ep->ring->lock);
    if ((word & UCT_MM_LOCK_RECEIVER) ||
        !atomic_compare_exchange_strong(&ep->ring->lock, &word, word | UCT_MM_LOCK_SENDER)) {
        return UCS_ERR_BUSY;
    }

    uint64_t handled  = word >> UCT_MM_LOCK_SHIFT;
    uint64_t consumed = uct_mm_ep_take_credit(ep);
    ucs_status_t status =
        uct_mm_ep_withdraw(ep, (handled > consumed) ? handled : consumed, cb, arg);

    atomic_store_explicit(&ep->ring->lock, word, memory_order_release);
    return status;
}
