/*
 * xfer.c - the beginning and the end of an endpoint's part for large transfers.
 */
#include <ucp/xfer/xfer.h>

#include <sched.h>
#include <stdlib.h>

/* A write takes well under this, unless the writer has been stopped. */
#define UCP_XFER_WITHDRAW_NS 20000000

void ucp_xfer_init(ucp_ep_t *ep)
{
    for (ucp_transfer_state_t state = 0; state < UCP_TRANSFER_WAITING; state++) {
        ucs_list_head_init(&ep->xfer.transfers[state]);
    }
    ucs_list_head_init(&ep->xfer.owed);
}

static bool ucp_xfer_awaits_write(const ucp_request_t *req)
{
    return (req->wait == UCP_WAIT_TRANSFER) && ucp_plan_has(&req->transfer.plan, UCP_MOVER_WRITE);
}

static bool ucp_xfer_drop_message(void *arg, uint8_t id, const void *data, size_t length)
{
    return true;
}

void ucp_xfer_withdraw(ucp_ep_t *ep)
{
    bool awaits_write = false;
    ucp_request_t *req;

    ucs_list_for_each (req, &ep->link.waiting, wait_link) {
        awaits_write |= ucp_xfer_awaits_write(req);
    }
    if (!awaits_write) {
        return;
    }

    ucs_time_t deadline = ucs_get_time() + UCP_XFER_WITHDRAW_NS;
    while ((uct_ep_am_revoke(ep->link.lane, ucp_xfer_drop_message, NULL) == UCS_ERR_BUSY) &&
           (ep->link.source != NULL)) {
        if (ucs_get_time() >= deadline) {
            return; /* the purge makes orphans of them */
        }
        sched_yield();
    }
    ucs_list_for_each (req, &ep->link.waiting, wait_link) {
        if (ucp_xfer_awaits_write(req)) {
            ucp_plan_give_back(&req->transfer.plan, UCP_MOVER_WRITE);
        }
    }
}

void ucp_xfer_purge(ucp_ep_t *ep)
{
    ucp_request_t *req;

    ucp_copy_lane_give_up(ep);
    while ((req = ucp_reply_oldest(ep)) != NULL) {
        if (req->wait == UCP_WAIT_TRANSFER) {
            ucp_transfer_end(req, ucp_ep_status(ep));
        } else {
            ucp_reply_end(req, ucp_ep_status(ep));
        }
    }
    ucp_share_cleanup(ep);
}

void ucp_xfer_release_orphans(ucp_ep_t *ep)
{
    while (ucp_xfer_has(ep, UCP_TRANSFER_ORPHANED)) {
        ucp_request_t *req = ucp_request_first(&ep->xfer.transfers[UCP_TRANSFER_ORPHANED]);

        ucs_list_del(&req->link);
        ucp_request_unref(req, UCS_OK);
    }
}

void ucp_xfer_cleanup(ucp_ep_t *ep)
{
    ucs_assert((ep->xfer.num_running == 0) && !ucp_offer_has_owed(ep));
    ucs_assert(!ucp_xfer_has(ep, UCP_TRANSFER_ORPHANED));
    ucp_share_cleanup(ep);
    ucp_choice_cleanup(ep);
}

void ucp_xfer_cleanup_worker(ucp_worker_t *worker)
{
    ucs_assert(worker->xfer.num_remote_offers == 0);
    free(worker->xfer.bounce);
}
