/*
 * rc_poll.c - completions of an RC interface, and the last stages of its endpoints.
 *
 * A queue pair that broke is not destroyed at once. Destroying it takes its completions out of the
 * queues, and with them the record of which shared receive buffers it had used.
 */
#include "rc.h"

#include <endian.h>

/* Stands in for IBV_EVENT_QP_LAST_WQE_REACHED, which not every driver raises. */
#define UCT_RC_GRACE ucs_time_from_msec(100)

static bool uct_rc_ep_owes_grant(const uct_rc_ep_t *ep)
{
    return (ep->source != NULL) && (ep->owed - ep->source->backlog >= UCT_RC_CREDITS / 2);
}

void uct_rc_ep_settle(uct_rc_ep_t *ep)
{
    if (ep->owes_refusal && uct_rc_ep_has_room(ep)) {
        struct ibv_send_wr wr = {.send_flags = IBV_SEND_SIGNALED};

        ep->owes_refusal = false;
        uct_rc_ep_make_message(ep, &wr, UCT_RC_REFUSE);
        uct_rc_ep_post(ep, &wr, NULL);
    }
    if (((ep->farewell != 0) || uct_rc_ep_owes_grant(ep)) && uct_rc_ep_has_room(ep)) {
        struct ibv_send_wr wr = {.send_flags = IBV_SEND_SIGNALED};

        uct_rc_ep_make_message(ep, &wr, ep->farewell ?: UCT_RC_GRANT);
        if ((ep->farewell != 0) && !ep->has_closed) {
            ep->has_closed   = true;
            ep->close_posted = ep->posted + 1;
        }
        ep->farewell = 0;
        uct_rc_ep_post(ep, &wr, NULL);
    }

    ucs_list_del_init(&ep->owing);
    if ((ep->state == UCT_RC_EP_CONNECTED) &&
        ((ep->farewell != 0) || ep->owes_refusal ||
         ((ep->source != NULL) && (ep->owed >= UCT_RC_CREDITS / 2)))) {
        ucs_list_add_head(&uct_rc_ep_iface(ep)->owing, &ep->owing);
    }
}

/* Both directions are closed, and the peer knows it. */
static void uct_rc_ep_end_if_closed(uct_rc_ep_t *ep)
{
    if (ep->has_closed && (ep->source == NULL) && !uct_rc_ep_awaits(ep, ep->close_posted)) {
        uct_rc_ep_break(ep, UCS_ERR_CANCELED);
    }
}

static ucs_status_t uct_rc_ep_explain(uct_rc_ep_t *ep, const struct ibv_wc *wc)
{
    bool is_down = uct_ib_port_is_down(&uct_rc_ep_iface(ep)->super.port);

    if (ep->state == UCT_RC_EP_CONNECTED) {
        ep->super.fault = ibv_wc_status_str(wc->status);
        ucs_diag("%s: queue pair 0x%x failed: %s (vendor error 0x%x)",
                 uct_rc_ep_iface(ep)->super.super.name, wc->qp_num, ibv_wc_status_str(wc->status),
                 wc->vendor_err);
    }

    switch (wc->status) {
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
        return UCS_ERR_CONNECTION_RESET;
    case IBV_WC_WR_FLUSH_ERR:
        return is_down ? UCS_ERR_UNREACHABLE : UCS_ERR_CONNECTION_RESET;
    case IBV_WC_LOC_QP_OP_ERR: /* Soft-RoCE's, once its link is down */
        return UCS_ERR_UNREACHABLE;
    default:
        return is_down ? UCS_ERR_UNREACHABLE : UCS_ERR_IO_ERROR;
    }
}

unsigned uct_rc_iface_poll_tx(uct_rc_iface_t *iface)
{
    struct ibv_wc wc[UCT_IB_BATCH];
    int count = ibv_poll_cq(iface->super.tx_cq, UCT_IB_BATCH, wc);

    for (int i = 0; i < count; ++i) {
        uct_rc_ep_t *ep = ucs_hash_get(&iface->eps, wc[i].qp_num);
        uint32_t done   = wc[i].wr_id + 1;

        if (ucs_unlikely((ep == NULL) || !uct_rc_ep_awaits(ep, done))) {
            continue;
        }

        if (ucs_likely(wc[i].status == IBV_WC_SUCCESS)) {
            uct_rc_ep_reclaim(ep, done);
            uct_ib_ep_advance(&ep->super, done);
            uct_rc_ep_end_if_closed(ep);
        } else {
            /* It names the oldest send with no ack, so unsignaled puts before that have landed. */
            if ((wc[i].status == IBV_WC_RETRY_EXC_ERR) && (ep->state == UCT_RC_EP_CONNECTED)) {
                uct_rc_ep_reclaim(ep, done - 1);
            }
            uct_rc_ep_break(ep, uct_rc_ep_explain(ep, &wc[i]));
            uct_rc_ep_reclaim(ep, done);
        }
    }
    return (count > 0) ? count : 0;
}

static ucs_status_t uct_rc_ep_receive(uct_rc_ep_t *ep, const struct ibv_wc *wc)
{
    uct_ib_iface_t *iface = &uct_rc_ep_iface(ep)->super;
    uint32_t immediate    = be32toh(wc->imm_data);
    uint8_t id            = immediate;

    if (ucs_unlikely(!(wc->wc_flags & IBV_WC_WITH_IMM) || (wc->opcode != IBV_WC_RECV))) {
        return UCS_ERR_INVALID_PARAM;
    }
    if ((immediate >> UCT_RC_CREDIT_SHIFT) != 0) {
        ep->credits += immediate >> UCT_RC_CREDIT_SHIFT;
        uct_ib_iface_refresh(iface);
    }

    switch (id) {
    case UCT_RC_GRANT:
        return UCS_OK;
    case UCT_RC_CLOSE:
        uct_rc_ep_close_source(ep, UCT_SOURCE_CLOSED);
        uct_rc_ep_end_if_closed(ep);
        return UCS_OK;
    case UCT_RC_REFUSE:
        /* The device may still be using the buffers of operations, so those end by themselves. */
        if (!ep->destroyed) {
            uct_ib_ep_fail_only(&ep->super, UCS_ERR_CONNECTION_RESET);
        }
        return UCS_OK;
    case UCT_RC_BYE:
        uct_rc_ep_close_source(ep, UCT_SOURCE_CLOSED);
        return UCS_ERR_CONNECTION_RESET;
    default:
        if (ucs_unlikely(ep->source == NULL)) {
            return UCS_ERR_INVALID_PARAM;
        }
        if ((++ep->owed >= UCT_RC_CREDITS / 2) && ucs_list_is_empty(&ep->owing)) {
            ucs_list_add_head(&uct_rc_ep_iface(ep)->owing, &ep->owing);
        }
        return uct_ib_source_deliver(iface, ep->source, id, uct_ib_iface_rx_data(iface, wc->wr_id),
                                     wc->byte_len);
    }
}

static void uct_rc_ep_lose_source(uct_rc_ep_t *ep)
{
    uct_rc_ep_close_source(ep,
                           uct_rc_is_path_loss(ep->cause) ? UCT_SOURCE_LOST : UCT_SOURCE_BROKEN);
}

static unsigned uct_rc_iface_poll_rx(uct_rc_iface_t *iface)
{
    struct ibv_wc wc[UCT_IB_BATCH];
    int count = ibv_poll_cq(iface->super.rx_cq, UCT_IB_BATCH, wc);

    for (int i = 0; i < count; ++i) {
        uct_rc_ep_t *ep = ucs_hash_get(&iface->eps, wc[i].qp_num);

        /* A handler may destroy the endpoint, but only this file frees one that was connected. */
        if (ucs_likely(ep != NULL)) {
            ucs_status_t status = (wc[i].status == IBV_WC_SUCCESS) ? uct_rc_ep_receive(ep, &wc[i])
                                                                   : uct_rc_ep_explain(ep, &wc[i]);
            if (ucs_unlikely(status != UCS_OK)) {
                uct_rc_ep_break(ep, status);
                uct_rc_ep_lose_source(ep);
            }
        }
        uct_ib_iface_recycle(&iface->super, wc[i].wr_id);
    }
    return (count > 0) ? count : 0;
}

/* Every completion from before the latest break has been read. */
static void uct_rc_iface_bury(uct_rc_iface_t *iface)
{
    uct_rc_ep_t *ep, *tmp;

    iface->super.deadline = UCS_TIME_INFINITY;
    ucs_list_for_each_safe (ep, tmp, &iface->broken, broken) {
        if (ep->state == UCT_RC_EP_BROKEN) {
            ep->state = UCT_RC_EP_DEAD;
            uct_rc_ep_lose_source(ep);
            if (!ep->destroyed) {
                uct_ib_ep_lose(&ep->super, ep->cause);
            }
        }

        if (iface->super.now >= ep->broken_at + UCT_RC_GRACE) {
            uct_rc_ep_destroy_qp(ep);
        } else {
            uct_ib_iface_set_deadline(&iface->super, ep->broken_at + UCT_RC_GRACE);
        }
    }
}

unsigned uct_rc_iface_poll(uct_ib_iface_t *ib_iface)
{
    uct_rc_iface_t *iface = ucs_derived_of(ib_iface, uct_rc_iface_t);
    unsigned count        = uct_rc_iface_poll_rx(iface);
    uct_rc_ep_t *ep, *tmp;

    if (iface->tx_cq_used != 0) {
        count += uct_rc_iface_poll_tx(iface);
    }
    /* Queues that other peers keep busy have turned over in the end. */
    iface->polls_since_break++;
    if ((ib_iface->deadline <= ib_iface->now) &&
        ((count == 0) ||
         (iface->polls_since_break > (ib_iface->rx.count + ib_iface->tx_cq_len) / UCT_IB_BATCH))) {
        uct_rc_iface_bury(iface);
    }

    /* One that still owes goes to the head, which this walk has passed. */
    ucs_list_for_each_safe (ep, tmp, &iface->owing, owing) {
        uct_rc_ep_settle(ep);
    }
    return count;
}
