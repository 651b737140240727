/*
 * close.c - the end of an endpoint: closed by the user, failed, or destroyed with its worker.
 *
 * A close never depends on the peer's progress. It is complete once what was sent is safely on its
 * way; the goodbyes follow behind the user's back. A source that closes without a goodbye belongs
 * to a peer that died or forced its endpoint shut.
 */
#include <ucp/base/ep.h>

#include <ucp/link/assemble.h>
#include <ucp/link/send.h>
#include <ucp/rma/rma.h>
#include <ucp/xfer/xfer.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/wireup.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

/* How long a close waits to hear that unflushed puts have landed. They are delivered regardless. */
#define UCP_CLOSE_PING_SECONDS 1.0

#define UCP_CLOSE_MAX_REMAINS 1024

static void ucp_ep_stop(ucp_ep_t *ep, ucs_status_t status)
{
    ep->status = status;
    ep->rma.fenced |= UCP_RMA_HELD;
    ucp_ep_update_limits(ep);
}

void ucp_ep_fail(ucp_ep_t *ep, ucs_status_t status)
{
    /* A peer learns of it from the end of our lane, which it must have seen begin. */
    if ((ep->status == UCS_OK) && ep->is_connected && !ep->hello_sent && (ep->num_sources > 0)) {
        ucp_wireup_greet(ep);
    }
    if (ep->status == UCS_OK) {
        ucs_log((status == UCS_ERR_CANCELED) ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_DIAG,
                "endpoint %s to worker %016lx has ended: %s", ep->name, ep->peer_uuid,
                ucs_status_string(status));
        ucp_ep_stop(ep, status);
        ucp_ep_schedule(ep);
    }
}

void ucp_ep_protocol_error(ucp_ep_t *ep, const char *what)
{
    if (ep == NULL) {
        ucs_diag("a peer that has not said hello sent %s", what);
    } else if (ep->status == UCS_OK) {
        ucs_error("worker %016lx sent %s; its endpoint is shut", ep->peer_uuid, what);
        ucp_ep_fail(ep, UCS_ERR_IO_ERROR);
    }
}

void ucp_ep_on_bye(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ep->bye_received = true;
    ucp_ep_schedule(ep);
    if ((ep->sockaddr != NULL) && (ep->owner == UCP_EP_OWNED)) {
        ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET);
    }
}

/* Whether nothing of the endpoint's own is unsent, or waits for the peer. */
static bool ucp_ep_is_idle(const ucp_ep_t *ep)
{
    return ucs_list_is_empty(&ep->queue) && ucs_list_is_empty(&ep->pushes) &&
           ucs_list_is_empty(&ep->waiting) && ucs_list_is_empty(&ep->rma.held) &&
           (ep->num_reads == 0) && ucp_rma_is_quiet(ep);
}

/* Releases the lanes, and then completes each request. */
static void ucp_ep_tear_down(ucp_ep_t *ep, bool cancels_lane)
{
    ep->lost_work = !ucp_ep_is_idle(ep);
    if (!ucp_rma_is_quiet(ep)) {
        ep->rma.error = ep->status;
    }

    ucp_takeover_withdraw(ep);
    ucp_send_stop_waiting(ep);
    if (cancels_lane) {
        uct_ep_flush(ep->lane, UCT_FLUSH_FLAG_CANCEL, NULL);
    }
    ucp_wireup_destroy_lane(ep->worker, ep->lane);
    ucp_wireup_destroy_lane(ep->worker, ep->copy_lane);
    ep->lane      = NULL;
    ep->copy_lane = NULL;
    if (ep->sockaddr != NULL) {
        ucp_sockaddr_disconnect_ep(ep);
    }
    ucp_pairing_forget(ep);

    ucp_send_purge(ep);
    ucp_rma_purge(ep);
    ucp_tag_budget_forget(ep);
    ucp_stream_fail(ep, ep->status);
    /* Otherwise the rest of a message may have been sent in good time, and is still to come. */
    if (ep->status == UCS_ERR_CANCELED) {
        ucp_assemble_abort(ep, ep->status);
    }
}

static void ucp_ep_trim_remains(ucp_worker_t *worker, unsigned keep)
{
    for (; worker->num_remains > keep; worker->num_remains--) {
        ucp_ep_t *ep = ucs_list_head(&worker->remains, ucp_ep_t, service_link);

        ucs_list_del(&ep->service_link);
        free(ep);
    }
}

static void ucp_ep_free(ucp_ep_t *ep)
{
    ucp_worker_t *worker = ep->worker;

    if (ep->sockaddr != NULL) {
        ucp_sockaddr_free_ep(ep);
    }
    ucp_stream_drop_data(ep);
    ucp_ep_unschedule(ep);
    ucs_list_del_init(&ep->active_link);
    ucs_handle_table_remove(&worker->eps, ep->id);
    if (!ep->was_lent) {
        free(ep);
        return;
    }

    /* Nothing tells the user that a reply endpoint has ended, so a late reply must find an error.
     */
    ep->status = UCS_ERR_CONNECTION_RESET;
    ucs_list_add_tail(&worker->remains, &ep->service_link);
    worker->num_remains++;
    ucp_ep_trim_remains(worker, UCP_CLOSE_MAX_REMAINS);
}

static void ucp_ep_complete_close(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_request_t *req = ep->close_request;

    if (req != NULL) {
        ep->close_request = NULL;
        ucp_request_complete(req, status);
    }
}

void ucp_ep_discard(ucp_ep_t *ep)
{
    ucp_ep_stop(ep, UCS_ERR_CANCELED);
    if (ep->lane != NULL) {
        /* Only a cancel ends the operations that the lane has under way. */
        ucp_ep_tear_down(ep, !ucp_ep_is_idle(ep) ||
                                 (ep->is_connected && (ep->iface->zcopy_thresh != SIZE_MAX)));
    }
    ucp_assemble_abort(ep, UCS_ERR_CANCELED);
    ucp_ep_complete_close(ep, UCS_ERR_CANCELED);
    ucp_ep_free(ep);
}

void ucp_ep_destroy_all(ucp_worker_t *worker)
{
    size_t iter = 0;
    ucp_ep_t *ep;

    /* All stop first, so that no callback can start anything new. */
    worker->is_busy = true;
    while ((ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL) {
        ucp_ep_stop(ep, UCS_ERR_CANCELED);
    }
    for (iter = 0; (ep = ucs_handle_table_next(&worker->eps, &iter)) != NULL;) {
        ucp_ep_discard(ep);
    }
    ucp_ep_trim_remains(worker, 0);
}

unsigned ucp_ep_service_failure(ucp_ep_t *ep)
{
    ucp_worker_t *worker = ep->worker;
    bool is_new          = ep->lane != NULL;
    bool reports         = (ep->err_mode == UCP_ERR_HANDLING_MODE_PEER);

    if (is_new) {
        /* The peer may never see our lane end: there may be none, or it may have seen a goodbye. */
        if (ep->source != NULL) {
            uct_source_refuse(ep->source_iface, ep->source);
        }
        ucp_ep_tear_down(ep, true);
    }
    ucp_ep_complete_close(
        ep, (reports && ep->lost_work && (ep->status != UCS_ERR_CANCELED)) ? ep->status : UCS_OK);

    if (ep->owner != UCP_EP_OWNED) {
        if (ep->num_sources == 0) {
            ucp_ep_free(ep);
        }
    } else if (is_new && (ep->err_handler.cb != NULL) && (reports || (ep->sockaddr != NULL))) {
        /* Last, and not busy: the handler may close the endpoint and wait for that. */
        worker->is_busy = false;
        ep->err_handler.cb(ep->err_handler.arg, ep, ep->status);
        worker->is_busy = true;
    }
    return 1;
}

/* Whether all that the user sent before closing is on its way, and has taken effect if it can. */
static bool ucp_ep_is_drained(ucp_ep_t *ep)
{
    bool is_overdue = ucs_get_coarse_time() >= ep->close_deadline;

    if (is_overdue && ucs_list_is_empty(&ep->rma.held) && !ucp_rma_is_quiet(ep) &&
        !ucp_flush_is_awaited(ep)) {
        ep->rma.needs_ping = false;
        ep->rma.pongs      = ep->rma.pings;
        ucp_send_stop_waiting(ep); /* the ping itself may be what waits for room */
        ucp_send_resume(ep);
        ucp_flush_advance(ep);
    }
    if (!ucs_list_is_empty(&ep->queue) || !ucs_list_is_empty(&ep->rma.held)) {
        is_overdue ? ucp_ep_watch(ep) : ucp_ep_schedule(ep);
        return false;
    }

    ucp_flush_settle(ep);
    if (!ucp_rma_is_quiet(ep) || (ep->hello_sent && (uct_ep_flush(ep->lane, 0, NULL) != UCS_OK))) {
        ucp_ep_schedule(ep);
        return false;
    }
    return true;
}

unsigned ucp_ep_service_close(ucp_ep_t *ep)
{
    unsigned count = 0;

    if (ep->close_request != NULL) {
        if (!ucp_ep_is_drained(ep)) {
            return 0;
        }
        ucp_ep_complete_close(ep, UCS_OK);
        count = 1;
    }

    /* A hidden endpoint stays while its peer needs it, or while it has bytes for a user to come. */
    if ((ep->owner == UCP_EP_HIDDEN) && (!ep->bye_received || (ep->stream.bytes > 0))) {
        if (ep->bye_received && !ep->hello_sent) {
            ucp_wireup_greet(ep); /* so that the transport reports the peer's exit */
        }
        return count;
    }
    if (ucp_ep_is_idle(ep) && !ep->bye_sent) {
        ep->bye_sent = true;
        if (ep->owner == UCP_EP_HIDDEN) {
            ucp_pairing_forget(ep);
        }
        if (ep->hello_sent) {
            ucp_send_control(ep, UCP_MSG_BYE, &(uint8_t){0}, 1, NULL);
        }
    }

    if (!ucp_ep_is_idle(ep)) {
        ucp_ep_watch(ep);
    } else if ((ep->status == UCS_OK) && (ep->bye_received || (ep->num_sources == 0))) {
        if (ep->hello_sent && (uct_ep_flush(ep->lane, 0, NULL) != UCS_OK)) {
            ucp_ep_watch(ep);
            return count;
        }
        ucp_ep_stop(ep, UCS_ERR_CANCELED);
        ucp_ep_tear_down(ep, false);
    }
    return count;
}

static ucs_status_ptr_t ucp_ep_close(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ep->worker;
    bool was_busy        = worker->is_busy;

    if (ep->owner != UCP_EP_OWNED) {
        ucs_error("endpoint %s is closed already, or was not created by the user", ep->name);
        return UCS_STATUS_PTR(UCS_ERR_NOT_CONNECTED);
    }

    ucp_request_t *req = ucp_request_get(worker, param, UCP_REQUEST_SEND);
    if (req == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    ucp_dt_open_contig(&req->cursor, NULL, 0);
    ep->owner          = UCP_EP_CLOSED;
    ep->close_request  = req;
    ep->was_lent       = false;
    ep->close_deadline = ucs_get_coarse_time() + ucs_time_from_sec(UCP_CLOSE_PING_SECONDS);
    worker->is_busy    = true;

    if (UCP_OP_PARAM(param, FLAGS, flags, 0) & UCP_EP_CLOSE_FLAG_FORCE) {
        ucp_ep_fail(ep, UCS_ERR_CANCELED);
        ep->err_mode = UCP_ERR_HANDLING_MODE_NONE;
    }
    ucp_stream_fail(ep, UCS_ERR_CANCELED);
    ucp_stream_drop_data(ep);

    if (was_busy) {
        ucp_ep_schedule(ep);
    } else {
        ucp_ep_unschedule(ep);
        ucp_ep_service(ep);
    }
    worker->is_busy = was_busy;
    return ucp_request_return(req, param);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    UCS_PROFILE_SCOPE("ucp_ep_close_nbx");
    ucp_worker_t *worker = ep->worker;

    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_ep_close(ep, param);
    ucp_worker_unlock(worker);
    return result;
}
