/*
 * service.c - hands each kind of work that an endpoint has asked for to the floor that does it.
 */
#include <ucp/worker/worker.h>

#include <ucp/rma/rma.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/route.h>
#include <ucp/xfer/xfer.h>

/* The rest would run the user's code, end an endpoint that the user knows, or pass the budget. */
static unsigned ucp_service_work_of_helper(const ucp_ep_t *ep)
{
    bool is_unknown = (ep->link.life.handle == UCP_HANDLE_HIDDEN) && !ep->am.was_lent &&
                      (ep->am.num_postponed == 0);

    return UCP_WORK_SEND | UCP_WORK_READ | UCP_WORK_SILENCE | UCP_WORK_ROUTE |
           (is_unknown ? UCP_WORK_LIFE : 0);
}

/* Whether something waits that only the peer can do, RMA aside. */
static bool ucp_service_needs_peer(const ucp_ep_t *ep)
{
    return ((ep->xfer.num_running > 0) && !ucp_read_can_go_on(ep)) || ep->xfer.is_write_stuck ||
           ucp_link_is_queued(ep, UCP_QUEUE_CONTROL) || (ep->tag.num_recalls > 0) ||
           (ep->tag.num_fetches > 0) || (ep->xfer.num_hurried > 0) ||
           !ucp_offer_is_paid(ep, ep->xfer.num_claimed);
}

static bool ucp_service_waits(const ucp_ep_t *ep)
{
    return (ep->xfer.num_running > 0) || (ucp_rma_oldest(ep) != NULL) || ucp_service_needs_peer(ep);
}

/* Does a silent peer's work where this side can, and otherwise calls on its helper. */
static unsigned ucp_service_silence(ucp_ep_t *ep)
{
    bool is_late;

    if (!ucp_service_waits(ep)) {
        ucp_silence_restart(ep);
        return 0;
    }

    ucs_time_t silence = ucp_silence_measure(ep, &is_late);

    ucp_read_take_over_writes(ep, silence);
    ucp_transfer_run_backlog(ep); /* a read that it waited for may have been refused */

    bool has_read = ucp_read_take_over_offer(ep, silence);
    if (has_read) {
        ucp_schedule(ep, UCP_WORK_SILENCE);
    }
    if (is_late && (ucp_ep_status(ep) == UCS_OK) &&
        (!ucp_takeover_run(ep) || ucp_service_needs_peer(ep))) {
        uct_ep_nudge(ep->link.lane);
    }
    return has_read;
}

static bool ucp_service_wants(const ucp_ep_t *ep, unsigned work, unsigned kind)
{
    return (work & kind) && (ucp_ep_status(ep) == UCS_OK);
}

unsigned ucp_service_ep(ucp_ep_t *ep)
{
    unsigned work  = ucp_schedule_take(ep);
    unsigned count = 0;
    unsigned left =
        ucp_worker_is_on_helper(ep->worker) ? (work & ~ucp_service_work_of_helper(ep)) : 0;

    if (left != 0) {
        ucp_schedule_if_polled(ep, left);
        ep->worker->progress.has_news = true;
        work &= ~left;
    }

    if (ucp_service_wants(ep, work, UCP_WORK_ROUTE)) {
        count += ucp_route_service(ep);
    }
    if (ucp_service_wants(ep, work, UCP_WORK_SEND)) {
        count += ucp_send_service(ep);
        ep->worker->progress.has_news |= ucp_send_needs_user(ep);
    }
    if (ucp_service_wants(ep, work, UCP_WORK_READ)) {
        count += ucp_read_service(ep);
    }
    if (ucp_service_wants(ep, work, UCP_WORK_SILENCE)) {
        count += ucp_service_silence(ep);
    }
    if (ucp_service_wants(ep, work, UCP_WORK_BUDGET)) {
        ucp_tag_budget_service(ep);
    }
    if (ucp_service_wants(ep, work, UCP_WORK_WIREUP)) {
        ucp_sockaddr_service(ep);
    }
    if (work & UCP_WORK_RMA) {
        count += ucp_rma_service(ep); /* a flush may outlast its endpoint, behind an orphan */
    }
    if (ucp_service_wants(ep, ep->link.timed_work, UCP_WORK_SILENCE) && !ucp_service_waits(ep)) {
        ucp_silence_restart(ep); /* this side has done the silent peer's work */
    }
    return (work & UCP_WORK_LIFE) ? count + ucp_close_service(ep) : count;
}

/* An endpoint that asks for more goes to the back, and waits for the next round. */
UCS_F_NOINLINE unsigned ucp_service_round(ucp_worker_t *worker)
{
    unsigned count = 0;
    ucp_ep_t *ep;

    for (unsigned left = ucp_schedule_begin_round(worker);
         (left > 0) && ((ep = ucp_schedule_first(worker)) != NULL); left--) {
        count += ucp_service_ep(ep);
    }
    return count;
}
