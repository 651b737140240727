/*
 * close.c - the end of an endpoint: closed by the user, failed, or destroyed with its worker.
 *
 * link/life.c decides. This file finds the facts that it asks for, and carries out its actions.
 */
#include <ucp/worker/worker.h>

#include <ucp/link/assemble.h>
#include <ucp/link/inflow.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/wireup.h>
#include <ucp/xfer/xfer.h>

#include <unistd.h>

/*
 * How long a close waits for a silent peer to confirm unflushed puts, which are delivered
 * regardless, and to take rendezvous, which stay available for as long as the worker lives.
 */
#define UCP_CLOSE_PATIENCE_NS 1000000000UL

/* A peer that reads by RDMA is silent until it is done, so each byte adds time, up to a limit. */
#define UCP_CLOSE_NS_PER_READ_BYTE 1000
#define UCP_CLOSE_MAX_PATIENCE_NS  10000000000UL

#define UCP_CLOSE_ORPHAN_POLL_USEC 1000

void ucp_close_on_bye(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_link_on_bye(ep);
    if ((ep->wireup.sockaddr != NULL) && ucp_ep_is_owned(ep)) {
        ucp_link_fail(ep, UCS_ERR_CONNECTION_RESET);
    }
}

static bool ucp_close_is_idle(const ucp_ep_t *ep)
{
    return !ep->link.is_backlogged && ucs_list_is_empty(&ep->link.waiting) &&
           ucs_list_is_empty(&ep->rma.delayed) && ucp_rma_is_quiet(ep);
}

/* Whether the payload of a send of the user's is being pushed. */
static bool ucp_close_is_pushing(const ucp_ep_t *ep)
{
    const ucp_request_t *req;

    ucs_list_for_each (req, &ep->link.queues[UCP_QUEUE_PUSHES], link) {
        if (ucp_request_is_send(req)) {
            return true;
        }
    }
    return false;
}

static ucs_time_t ucp_close_patience(const ucp_ep_t *ep)
{
    ucs_time_t patience = UCP_CLOSE_PATIENCE_NS;
    const ucp_request_t *req;

    if ((ep->tag.num_fetches == 0) || !ucp_rdma_peer_may_read(ep)) {
        return patience;
    }
    ucs_list_for_each (req, &ep->link.waiting, wait_link) {
        if ((req->kind == UCP_REQUEST_TAG_SEND) && req->tag.is_fetched &&
            (req->offer.num_keys != 0)) {
            patience += req->cursor.length * UCP_CLOSE_NS_PER_READ_BYTE;
        }
        if (patience >= UCP_CLOSE_MAX_PATIENCE_NS) {
            return UCP_CLOSE_MAX_PATIENCE_NS;
        }
    }
    return patience;
}

/* Whether the close has come no nearer to its end for as long as it is patient. */
static bool ucp_close_is_overdue(ucp_ep_t *ep)
{
    uint64_t mark  = ep->link.num_steps - ep->tag.num_fetches;
    ucs_time_t now = ucs_get_time();

    if ((ep->user.close.deadline == 0) || (mark != ep->user.close.mark)) {
        ep->user.close.mark     = mark;
        ep->user.close.deadline = now + ucp_close_patience(ep);
    }
    return now >= ep->user.close.deadline;
}

static bool ucp_close_is_flushed(ucp_ep_t *ep, bool is_overdue)
{
    if (is_overdue && ep->link.is_pending) {
        /* Only pushes wait for room, and the lane would refuse a flush behind them. */
        ucp_send_stop_waiting(ep);
        ucp_schedule_if_polled(ep, UCP_WORK_SEND);
    }
    if (ucp_link_is_flushed(ep)) {
        return true;
    }
    ucp_schedule(ep, UCP_WORK_LIFE); /* no event tells of that */
    return false;
}

/* Whether all that a flush would cover is on its way, and has taken effect if it can. */
static bool ucp_close_has_sent_eager(ucp_ep_t *ep, bool is_overdue)
{
    if (is_overdue) {
        ucp_flush_give_up(ep);
    }
    if (ucp_link_has_unsent(ep) || !ucs_list_is_empty(&ep->rma.delayed) || ep->stream.is_filling) {
        return false;
    }
    ucp_offer_claim_owed(ep);
    ucp_flush_settle(ep);
    return ucp_rma_is_quiet(ep) && !ucp_offer_has_owed(ep) && ucp_close_is_flushed(ep, is_overdue);
}

static bool ucp_close_has_sent_rendezvous(ucp_ep_t *ep)
{
    return (ep->tag.num_fetches == 0) && !ucp_close_is_pushing(ep) &&
           ucp_close_is_flushed(ep, false);
}

/* Rendezvous come second, so that their bytes cannot keep the lane from flushing the rest. */
static bool ucp_close_is_drained(ucp_ep_t *ep)
{
    bool is_overdue = ucp_close_is_overdue(ep);

    if (!ep->user.close.has_asked && ucp_close_has_sent_eager(ep, is_overdue)) {
        ep->user.close.has_asked = true;
        if (ucs_list_is_empty(&ep->link.waiting) && !ep->link.is_backlogged) {
            return true;
        }
        ucp_tag_send_claim_unmatched(ep);
        ep->user.close.deadline = 0;
        is_overdue              = ucp_close_is_overdue(ep);
    }
    if (ep->user.close.has_asked && (is_overdue || ucp_close_has_sent_rendezvous(ep))) {
        return true;
    }
    if (!is_overdue) {
        ucp_schedule_at(ep, UCP_WORK_LIFE, ep->user.close.deadline);
    }
    return false;
}

/* Finding them sends what they wait for, and so may fail the endpoint. */
static ucp_life_facts_t ucp_close_find_facts(ucp_ep_t *ep)
{
    if (!ucp_life_needs_facts(&ep->link.life)) {
        return (ucp_life_facts_t){0};
    }
    if (ep->link.life.state == UCP_EP_DRAINING) {
        return (ucp_life_facts_t){.is_drained = ucp_close_is_drained(ep)};
    }

    ucp_flush_settle(ep);
    bool is_idle = ucp_close_is_idle(ep);
    return (ucp_life_facts_t){.is_idle     = is_idle,
                              .is_flushed  = is_idle && ucp_link_is_flushed(ep),
                              .has_greeted = ep->link.has_greeted,
                              .has_unread  = ep->stream.bytes > 0};
}

/* Releases a dead endpoint's lanes, and then ends each of its requests. */
static void ucp_close_tear_down(ucp_ep_t *ep, bool cancels_lane)
{
    ucs_status_t status = ucp_ep_status(ep);

    ep->user.lost_work = !ucp_close_is_idle(ep);
    ucp_flush_note_end(ep);
    ucp_xfer_withdraw(ep);
    ucp_link_release_lane(ep, cancels_lane);

    ucp_wireup_purge(ep);
    ucp_tag_purge(ep);
    ucp_send_purge(ep);
    ucp_tag_send_forget_recalls(ep);
    ucp_xfer_purge(ep);
    ucp_rma_purge(ep);
    ucp_stream_fail(ep, status);
    /* Otherwise the rest of a message may have been sent in good time, and is still to come. */
    if ((status == UCS_ERR_CANCELED) && (ep->link.arriving != NULL)) {
        ucp_link_lose_input(ep, status);
    }
}

static void ucp_close_free(ucp_ep_t *ep)
{
    ucp_stream_drop_data(ep);
    ucp_wireup_cleanup(ep);
    ucp_xfer_cleanup(ep);
    ucp_link_cleanup(ep);
    ucp_ep_store_put(ep, ep->am.was_lent);
}

static void ucp_close_finish(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_request_t *req = ep->user.close.request;

    if (req != NULL) {
        ep->user.close.request = NULL;
        ucp_request_unref(req, status);
    }
}

static ucs_status_t ucp_close_outcome(const ucp_ep_t *ep)
{
    return (ep->user.lost_work && (ep->user.err_mode != UCP_ERR_HANDLING_MODE_NONE) &&
            (ucp_ep_status(ep) != UCS_ERR_CANCELED))
               ? ucp_ep_status(ep)
               : UCS_OK;
}

/* The handler may close the endpoint and wait for that, so the endpoint may be gone afterwards. */
static void ucp_close_report(ucp_ep_t *ep)
{
    ucp_worker_t *worker = ep->worker;

    if (ucp_ep_has_handler(ep)) {
        worker->progress.is_busy = false;
        ep->user.err_handler.cb(ep->user.err_handler.arg, ep, ucp_ep_status(ep));
        worker->progress.is_busy = true;
    }
}

/* Once no lane of the peer's is left, it cannot be writing into any buffer. */
static void ucp_close_end_orphans(ucp_ep_t *ep)
{
    ucp_xfer_release_orphans(ep);
    ucp_flush_advance(ep);
}

unsigned ucp_close_service(ucp_ep_t *ep)
{
    if (ucp_inflow_may_have_more(ep)) {
        ucp_schedule(ep, UCP_WORK_LIFE);
        return 0;
    }
    for (unsigned count = 0;; count++) {
        if (ucp_ep_is_dead(ep) && (ep->link.life.num_sources == 0)) {
            ucp_close_end_orphans(ep);
        }

        ucp_life_facts_t facts = ucp_close_find_facts(ep);
        switch (ucp_link_next_action(ep, &facts)) {
        case UCP_LIFE_WAIT:
            return count;
        case UCP_LIFE_POLL:
            ucp_schedule_if_polled(ep, UCP_WORK_LIFE);
            return count;
        case UCP_LIFE_GREET:
            ucp_link_greet(ep);
            break;
        case UCP_LIFE_FINISH_CLOSE:
            ucp_close_finish(ep, ucp_close_outcome(ep));
            break;
        case UCP_LIFE_SAY_BYE:
            if (ep->link.has_greeted) {
                ucp_send_control(ep, UCP_MSG_BYE, &(uint8_t){0}, 1, NULL);
            }
            break;
        case UCP_LIFE_RELEASE:
            ucp_close_tear_down(ep, false);
            break;
        case UCP_LIFE_TEAR_DOWN:
            /* The peer may never see our lane end: there may be none, or it has had a goodbye. */
            if (ep->link.source != NULL) {
                uct_source_refuse(ep->link.source_iface, ep->link.source);
            }
            ucp_close_tear_down(ep, true);
            break;
        case UCP_LIFE_REPORT:
            ucp_close_report(ep);
            return count + 1;
        case UCP_LIFE_FREE:
            ucp_close_free(ep);
            return count + 1;
        }
    }
}

/* Takes a stopped endpoint to its death. What its lane has accepted may still be delivered. */
static void ucp_close_kill(ucp_ep_t *ep)
{
    if (!ucp_ep_is_dead(ep)) {
        bool has_work = !ucp_close_is_idle(ep) ||
                        (ep->link.is_connected && (ep->link.iface->zcopy_thresh != SIZE_MAX));

        ucp_link_next_action(ep, &(ucp_life_facts_t){0});
        ucp_close_tear_down(ep, has_work);
    }
    ucp_assemble_abort(ep, UCS_ERR_CANCELED);
    ucp_close_finish(ep, UCS_ERR_CANCELED);
}

void ucp_close_discard(ucp_ep_t *ep)
{
    ucp_link_stop(ep);
    ucp_close_kill(ep);
    ucp_close_free(ep);
}

/* After the worker, nothing could tell the user when the buffers are free. */
static void ucp_close_await_orphans(ucp_ep_t *ep)
{
    ucs_time_t warning = ucs_get_time() + UCP_CLOSE_PATIENCE_NS;

    while (ucp_xfer_has(ep, UCP_TRANSFER_ORPHANED) && (ep->link.life.num_sources > 0)) {
        if (ucs_get_time() >= warning) {
            warning = UCS_TIME_INFINITY;
            ucs_warn("worker %016lx has stopped while writing into a receive buffer; waiting for "
                     "it to go on or to end",
                     ep->link.peer_uuid);
        }
        if (uct_worker_progress(ep->worker->uct) == 0) {
            usleep(UCP_CLOSE_ORPHAN_POLL_USEC);
        }
    }
    ucp_close_end_orphans(ep);
}

void ucp_close_all(ucp_worker_t *worker)
{
    /* All stop first, so that no callback can start anything new. */
    void (*const stages[])(ucp_ep_t *) = {ucp_link_stop, ucp_close_kill, ucp_close_await_orphans,
                                          ucp_close_free};
    ucp_ep_t *ep;

    for (size_t stage = 0; stage < ucs_static_array_size(stages); stage++) {
        for (size_t iter = 0; (ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL;) {
            stages[stage](ep);
        }
    }
}

static ucs_status_ptr_t ucp_close_start(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ep->worker;
    bool was_busy        = worker->progress.is_busy;

    if (!ucp_ep_is_owned(ep)) {
        ucs_error("endpoint %s is closed already, or was not created by the user", ep->user.name);
        return UCS_STATUS_PTR(UCS_ERR_NOT_CONNECTED);
    }

    ucp_request_t *req = ucp_request_get(worker, param, UCP_REQUEST_OTHER);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    ucp_dt_open_contig(&req->cursor, NULL, 0);
    ep->user.close.request   = req;
    worker->progress.is_busy = true;
    ucp_link_on_closed(ep);

    if (UCP_OP_PARAM(param, FLAGS, flags, 0) & UCP_EP_CLOSE_FLAG_FORCE) {
        ucp_link_fail(ep, UCS_ERR_CANCELED);
        ep->user.err_mode = UCP_ERR_HANDLING_MODE_NONE;
    }
    ucp_stream_fail(ep, UCS_ERR_CANCELED);
    ucp_stream_drop_data(ep);

    /* A postponed request may point to the endpoint, and the user must hear of it first. */
    if (!was_busy && ucs_list_is_empty(&worker->postponed)) {
        ucp_service_ep(ep);
    }
    worker->progress.is_busy = was_busy;
    return ucp_request_return(req, param);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_ep_close_nbx");
    ucp_worker_t *worker = ucp_ep_enter(ep);

    if (worker == NULL) {
        return UCS_STATUS_PTR(UCP_TOMBSTONE_STATUS);
    }

    ucs_status_ptr_t result = ucp_close_start(ep, param);
    ucp_worker_unlock(worker);
    return result;
}
