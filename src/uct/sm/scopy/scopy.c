/*
 * scopy.c - transfers in segments, in order on each endpoint.
 *
 * A completion may destroy its endpoint, so it is the last thing that a progress call does. A flush
 * is a transfer of no bytes, which ends when those before it have.
 */
#include <uct/sm/scopy/scopy.h>

#include <ucs/sys/math.h>
#include <uct/base/uct_iov.h>

#include <stdlib.h>

typedef struct uct_scopy_transfer {
    ucs_arbiter_elem_t elem;
    uct_completion_t *comp;
    uct_scopy_op_t op;
    uint64_t remote_addr;
    size_t length;
    size_t done;
    size_t iovcnt;
    uct_iov_t iov[];
} uct_scopy_transfer_t;

/* What one progress call did. */
typedef struct uct_scopy_turn {
    uct_scopy_ep_t *ep;
    uct_scopy_transfer_t *ended;
    ucs_status_t status;
} uct_scopy_turn_t;

ucs_config_field_t uct_scopy_config_table[] = {
    {"", "", NULL, offsetof(uct_scopy_config_t, super),
     UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)},
    {"SEG_SIZE", "512k", "The most that one call copies, so that other work is not held up.",
     offsetof(uct_scopy_config_t, seg_size), UCS_CONFIG_TYPE_MEMUNITS},
    {0},
};

static inline uct_scopy_iface_t *uct_scopy_ep_iface(const uct_scopy_ep_t *ep)
{
    return (uct_scopy_iface_t *)ep->base.super.iface;
}

static bool uct_scopy_ep_is_alive(const uct_scopy_ep_t *ep)
{
    return (ep->error == UCS_OK) || (ep->error == UCS_ERR_UNSUPPORTED);
}

static void uct_scopy_ep_report_if_drained(uct_scopy_ep_t *ep)
{
    if (!uct_scopy_ep_is_alive(ep) && ucs_arbiter_group_is_empty(&ep->transfers)) {
        uct_base_ep_fail_later(&ep->base, ep->error);
    }
}

void uct_scopy_ep_fail(uct_scopy_ep_t *ep, ucs_status_t status)
{
    ep->error = status;
    uct_scopy_ep_report_if_drained(ep);
}

/* Copies the bytes from offset to end, going on wherever the kernel stops short. */
static inline ucs_status_t uct_scopy_copy(uct_scopy_ep_t *ep, uct_scopy_op_t op,
                                          const uct_iov_t *iov, size_t iovcnt, uint64_t remote_addr,
                                          size_t offset, size_t end)
{
    struct iovec local[UCT_SCOPY_MAX_IOV];

    while (offset < end) {
        struct iovec remote = {(void *)(uintptr_t)(remote_addr + offset), end - offset};
        size_t count        = uct_iov_to_iovec(local, iov, iovcnt, offset, &remote.iov_len);

        ssize_t copied = uct_scopy_ep_iface(ep)->copy(ep, op, local, count, &remote);
        if (ucs_unlikely(copied < 0)) {
            if (copied != UCS_ERR_INVALID_ADDR) {
                ep->error = (ucs_status_t)copied;
            }
            return (ucs_status_t)copied;
        }
        ucs_assert((copied > 0) && ((size_t)copied <= end - offset));
        offset += copied;
    }
    return UCS_OK;
}

static ucs_status_t uct_scopy_enqueue(uct_scopy_ep_t *ep, uct_scopy_op_t op, const uct_iov_t *iov,
                                      size_t iovcnt, uint64_t remote_addr, uct_completion_t *comp)
{
    uct_scopy_iface_t *iface       = uct_scopy_ep_iface(ep);
    uct_scopy_transfer_t *transfer = malloc(sizeof(*transfer) + iovcnt * sizeof(*iov));
    if (transfer == NULL) {
        ucs_error("cannot allocate a transfer on %s", iface->base.name);
        return UCS_ERR_NO_MEMORY;
    }

    *transfer = (uct_scopy_transfer_t){.comp        = comp,
                                       .op          = op,
                                       .remote_addr = remote_addr,
                                       .length      = uct_iov_total_length(iov, iovcnt),
                                       .iovcnt      = iovcnt};
    for (size_t i = 0; i < iovcnt; ++i) {
        transfer->iov[i] = iov[i];
    }

    ucs_arbiter_group_push_elem(&ep->transfers, &transfer->elem);
    ucs_arbiter_group_schedule(&iface->transfers, &ep->transfers);
    if (iface->base.idle) {
        uct_base_iface_set_idle(&iface->base, false);
    }
    return UCS_INPROGRESS;
}

static inline ucs_status_t uct_scopy_start(uct_ep_h tl_ep, uct_scopy_op_t op, const uct_iov_t *iov,
                                           size_t iovcnt, uint64_t remote_addr,
                                           uct_completion_t *comp)
{
    uct_scopy_ep_t *ep      = (uct_scopy_ep_t *)tl_ep;
    uct_base_iface_t *iface = uct_base_iface(tl_ep->iface);

    if (ucs_unlikely(iovcnt > UCT_SCOPY_MAX_IOV)) {
        return uct_ep_over_limit(tl_ep, "iov count", iovcnt, UCT_SCOPY_MAX_IOV);
    }
    if (ucs_unlikely(ep->error != UCS_OK)) {
        return ep->error;
    }

    size_t length = uct_iov_total_length(iov, iovcnt);
    uct_iface_count_op(iface, (op == UCT_SCOPY_PUT) ? UCT_STAT_PUT : UCT_STAT_GET, length);
    if ((length > iface->super.max_sync_zcopy) || !ucs_arbiter_group_is_empty(&ep->transfers)) {
        return uct_scopy_enqueue(ep, op, iov, iovcnt, remote_addr, comp);
    }

    ucs_status_t status = uct_scopy_copy(ep, op, iov, iovcnt, remote_addr, 0, length);
    if (ucs_unlikely(status != UCS_OK)) {
        uct_scopy_ep_report_if_drained(ep);
    }
    return status;
}

static ucs_status_t uct_scopy_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                        uint64_t remote_addr, uct_rkey_t rkey,
                                        uct_completion_t *comp)
{
    return uct_scopy_start(ep, UCT_SCOPY_PUT, iov, iovcnt, remote_addr, comp);
}

static ucs_status_t uct_scopy_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                        uint64_t remote_addr, uct_rkey_t rkey,
                                        uct_completion_t *comp)
{
    return uct_scopy_start(ep, UCT_SCOPY_GET, iov, iovcnt, remote_addr, comp);
}

/* On a live endpoint, a flush returns only an error that no transfer's own caller was given. */
static ucs_status_t uct_scopy_flush_status(uct_scopy_ep_t *ep)
{
    ucs_status_t unreported = ep->unreported;

    ep->unreported = UCS_OK;
    return uct_scopy_ep_is_alive(ep) ? unreported : ep->error;
}

static ucs_arbiter_cb_result_t uct_scopy_take_turn(ucs_arbiter_t *arbiter,
                                                   ucs_arbiter_group_t *group,
                                                   ucs_arbiter_elem_t *elem, void *arg)
{
    uct_scopy_transfer_t *transfer = ucs_container_of(elem, uct_scopy_transfer_t, elem);
    uct_scopy_ep_t *ep             = ucs_container_of(group, uct_scopy_ep_t, transfers);
    size_t seg_size                = uct_scopy_ep_iface(ep)->base.super.max_sync_zcopy;
    uct_scopy_turn_t *turn         = arg;

    if (turn->ep != NULL) {
        return UCS_ARBITER_CB_RESULT_STOP;
    }

    turn->ep = ep;
    if (transfer->iovcnt == 0) {
        turn->status = uct_scopy_flush_status(ep);
    } else if (ep->error != UCS_OK) {
        turn->status = ep->error;
    } else {
        size_t start = transfer->done;

        transfer->done += ucs_min(seg_size, transfer->length - start);
        turn->status = uct_scopy_copy(ep, transfer->op, transfer->iov, transfer->iovcnt,
                                      transfer->remote_addr, start, transfer->done);
        if ((turn->status == UCS_OK) && (transfer->done < transfer->length)) {
            return UCS_ARBITER_CB_RESULT_NEXT_GROUP;
        }
    }

    if ((turn->status != UCS_OK) && (transfer->comp == NULL)) {
        ep->unreported = turn->status;
    }
    turn->ended = transfer;
    return UCS_ARBITER_CB_RESULT_REMOVE_ELEM;
}

static unsigned uct_scopy_progress(uct_iface_h tl_iface)
{
    uct_scopy_iface_t *iface = (uct_scopy_iface_t *)tl_iface;
    uct_scopy_turn_t turn    = {0};

    ucs_arbiter_dispatch(&iface->transfers, 1, uct_scopy_take_turn, &turn);
    if (ucs_arbiter_is_empty(&iface->transfers) && !iface->base.idle) {
        uct_base_iface_set_idle(&iface->base, true);
    }

    if (turn.ended != NULL) {
        uct_completion_t *comp = turn.ended->comp;

        free(turn.ended);
        uct_scopy_ep_report_if_drained(turn.ep);
        uct_invoke_completion(comp, turn.status);
    }
    return turn.ep != NULL;
}

static ucs_arbiter_cb_result_t uct_scopy_cancel_transfer(ucs_arbiter_t *arbiter,
                                                         ucs_arbiter_group_t *group,
                                                         ucs_arbiter_elem_t *elem, void *arg)
{
    uct_scopy_transfer_t *transfer = ucs_container_of(elem, uct_scopy_transfer_t, elem);

    uct_invoke_completion(transfer->comp, UCS_ERR_CANCELED);
    free(transfer);
    return UCS_ARBITER_CB_RESULT_REMOVE_ELEM;
}

static void uct_scopy_ep_cancel(uct_scopy_ep_t *ep)
{
    ep->error = UCS_ERR_CANCELED;
    ucs_arbiter_group_purge(&uct_scopy_ep_iface(ep)->transfers, &ep->transfers,
                            uct_scopy_cancel_transfer, NULL);
}

static ucs_status_t uct_scopy_ep_flush(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_scopy_ep_t *ep = (uct_scopy_ep_t *)tl_ep;

    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        uct_scopy_ep_cancel(ep);
        return UCS_OK;
    }
    if (ucs_arbiter_group_is_empty(&ep->transfers)) {
        return uct_scopy_flush_status(ep);
    }
    return (comp != NULL) ? uct_scopy_enqueue(ep, UCT_SCOPY_PUT, NULL, 0, 0, comp) : UCS_INPROGRESS;
}

static bool uct_scopy_iface_is_busy(uct_iface_h iface)
{
    return !ucs_arbiter_is_empty(&((uct_scopy_iface_t *)iface)->transfers);
}

static ucs_status_t uct_scopy_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    if (comp != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    return uct_scopy_iface_is_busy(iface) ? UCS_INPROGRESS : UCS_OK;
}

/* Nothing happens between progress calls, so there is nothing to wake a sleeper for. */
static ucs_status_t uct_scopy_event_arm(uct_iface_h iface, unsigned events)
{
    return uct_scopy_iface_is_busy(iface) ? UCS_ERR_BUSY : UCS_OK;
}

/* No call ever lacks resources. */
static ucs_status_t uct_scopy_pending_add(uct_ep_h ep, uct_pending_req_t *req, unsigned flags)
{
    return UCS_ERR_BUSY;
}

UCS_CLASS_INIT_FUNC(uct_scopy_ep_t, const uct_ep_params_t *params)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_sm_ep_t, params);

    ucs_arbiter_group_init(&self->transfers);
    self->error      = UCS_OK;
    self->unreported = UCS_OK;
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_scopy_ep_t)
{
    uct_scopy_ep_cancel(self);
    ucs_assert(ucs_arbiter_group_is_empty(&self->transfers));
    ucs_arbiter_group_cleanup(&self->transfers);
}

UCS_CLASS_DEFINE(uct_scopy_ep_t, uct_sm_ep_t);

void uct_scopy_iface_query(uct_iface_attr_t *attr)
{
    attr->cap.flags = UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_PENDING;
    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP;

    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.get.max_iov = UCT_SCOPY_MAX_IOV;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;
}

UCS_CLASS_INIT_FUNC(uct_scopy_iface_t, const uct_base_iface_ops_t *ops, uct_scopy_copy_func_t copy,
                    uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                    const uct_iface_config_t *config)
{
    UCS_CLASS_CALL_SUPER_INIT(uct_sm_iface_t, ops, md, worker, params, config);

    size_t seg_size = ((const uct_scopy_config_t *)config)->seg_size;
    if (seg_size == 0) {
        ucs_error("UCX_SCOPY_SEG_SIZE must not be 0");
        return UCS_ERR_INVALID_PARAM;
    }

    uct_base_iface_set_idle(&self->base, true);
    ucs_arbiter_init(&self->transfers);
    self->copy                      = copy;
    self->base.super.max_sync_zcopy = seg_size;

    uct_iface_ops_t *table = &self->base.super.super.ops;
    table->ep_put_zcopy    = uct_scopy_put_zcopy;
    table->ep_get_zcopy    = uct_scopy_get_zcopy;
    table->ep_pending_add  = uct_scopy_pending_add;
    table->ep_flush        = uct_scopy_ep_flush;
    table->iface_flush     = uct_scopy_iface_flush;
    table->iface_event_arm = uct_scopy_event_arm;
    table->iface_progress  = uct_scopy_progress;
    return UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(uct_scopy_iface_t)
{
}

UCS_CLASS_DEFINE(uct_scopy_iface_t, uct_sm_iface_t);
