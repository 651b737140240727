/*
 * mm_ep.c - an endpoint's life: attaching, taking messages back, leaving.
 *
 * None of it needs the receiver's help. The ring outlives the endpoint, until the receiver has
 * emptied it.
 */
#include "mm_ep.h"

#include <string.h>

static ucs_status_t uct_mm_ep_check_inbox(uct_mm_ep_t *ep, uct_mm_iface_t *iface, uct_mm_seg_t *seg)
{
    pid_t pid = uct_mm_process_pid(seg->id.process);

    if (!uct_mm_inbox_open(&ep->inbox, seg)) {
        ucs_diag("%s: process %d runs another version of Weft", iface->base.name, pid);
        return UCS_ERR_UNREACHABLE;
    }
    uct_mm_inbox_narrow(&ep->inbox);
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
    if (!uct_mm_ep_reserve_ring(ep)) {
        ucs_log(
            iface->has_said_full ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_WARN,
            "%s: %u endpoints, the most that it can have over shared memory, send to process %d "
            "already; further ones need another transport",
            iface->base.name, ep->inbox.geometry.num_rings, pid);
        iface->has_said_full = true;
        return UCS_ERR_UNREACHABLE;
    }
    return UCS_OK;
}

static UCS_CLASS_INIT_FUNC(uct_mm_ep_t, const uct_ep_params_t *params)
{
    uct_mm_iface_t *iface = uct_mm_iface(params->iface);
    uct_mm_seg_id_t id;
    uct_mm_seg_t *seg;

    UCS_CLASS_CALL_SUPER_INIT(uct_sm_ep_t, params);

    memcpy(&id, params->iface_addr, sizeof(id));
    uct_mm_iface_approach(iface, params->dev_addr, id.process);

    ucs_status_t status = uct_mm_seg_attach(iface->inbox.seg->mapper, &id, &seg);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_mm_ep_check_inbox(self, iface, seg);
    if (status != UCS_OK) {
        uct_mm_seg_detach(seg);
        return status;
    }

    self->peer =
        uct_mm_peer_hold(iface, id.process, self->inbox.header->lifeline, seg->was_asked_for);
    if (self->peer == NULL) {
        ucs_error("%s: cannot allocate a record of a peer", iface->base.name);
        uct_mm_ep_give_up_ring(self);
        uct_mm_seg_detach(seg);
        return UCS_ERR_NO_MEMORY;
    }

    ucs_list_head_init(&self->cold_link);
    ucs_mail_init(&self->lost_mail, uct_mm_ep_report_lost);
    self->streams    = iface->nontemporal == UCS_YES;
    self->max_inline = ucs_min(self->inbox.geometry.max_inline, iface->seg_size);
    uct_mm_ep_watch(self);
    return UCS_OK;
}

/* Ends the endpoint's dealings with the peer, and with the async thread. */
static void uct_mm_ep_leave(uct_mm_ep_t *ep)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    pthread_mutex_lock(&iface->lock);
    ep->unwatched = true;
    ucs_list_del_init(&ep->list);
    pthread_mutex_unlock(&iface->lock);
    ucs_mailbox_cancel(&iface->mailbox, &ep->lost_mail);

    uct_mm_ep_give_up_ring(ep);
    uct_mm_peer_release(iface, ep->peer);
    ep->peer         = NULL;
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
        position = (record & UCT_MM_RECORD_REWIND)
                       ? uct_mm_next_lap(&ep->inbox, position)
                       : position + uct_mm_lines(uct_mm_record_length(record));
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
