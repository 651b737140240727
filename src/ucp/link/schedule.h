/*
 * schedule.h - which endpoints want service, for what, and when.
 *
 * An endpoint asks by setting work bits, at once or at a deadline of its own. A request can only
 * bring the next service nearer, so no endpoint's traffic delays another's. A progress call serves
 * each scheduled endpoint once, and a different one first each time.
 */
#ifndef UCP_SCHEDULE_H
#define UCP_SCHEDULE_H

#include <ucp/base/ep.h>
#include <ucp/base/signal.h>

void ucp_schedule_init(ucp_worker_t *worker);

static inline void ucp_schedule_within(ucp_ep_t *ep, unsigned work, unsigned calls)
{
    ucp_worker_link_t *shared = &ep->worker->link;

    if (ep->link.work == 0) {
        shared->num_scheduled++;
        ucs_list_add_tail(&shared->scheduled, &ep->link.service_link);
    }
    ep->link.work |= work;
    shared->countdown = ucs_min(shared->countdown, calls);
}

static inline void ucp_schedule_stay_awake(ucp_worker_t *worker)
{
    worker->link.is_due = true;
    ucp_signal_disarm(worker);
}

/* Asks for service at the next progress call that the user makes anyway. */
static inline void ucp_schedule_if_polled(ucp_ep_t *ep, unsigned work)
{
    ucp_schedule_within(ep, work, 1);
}

/* Asks for service, and keeps the worker awake until it has had it. */
static inline void ucp_schedule(ucp_ep_t *ep, unsigned work)
{
    ucp_schedule_within(ep, work, 1);
    ucp_schedule_stay_awake(ep->worker);
}

/* The same, for work that is needed only if a reply is late. Until then, polls stay short. */
static inline void ucp_schedule_later(ucp_ep_t *ep, unsigned work)
{
    ucp_schedule_within(ep, work, ep->worker->link.later);
    ucp_schedule_stay_awake(ep->worker);
}

/*
 * Asks for service no later than a time, for which a sleeping worker is woken. An endpoint has one
 * deadline, the soonest, so the work may be served early and must then ask again.
 */
void ucp_schedule_at(ucp_ep_t *ep, unsigned work, ucs_time_t when);

/* Takes that request back. While any endpoint has a deadline, every progress call reads the clock.
 */
void ucp_schedule_cancel_at(ucp_ep_t *ep, unsigned work);

/* The soonest deadline, or UCS_TIME_INFINITY. */
ucs_time_t ucp_schedule_next_deadline(const ucp_worker_t *worker);

/* Takes an endpoint off the schedule, and returns the work that it wanted. */
unsigned ucp_schedule_take(ucp_ep_t *ep);

/* Drops its deadline too. */
void ucp_schedule_forget(ucp_ep_t *ep);

/* Whether the worker must be served before it sleeps. */
static inline bool ucp_schedule_is_due(const ucp_worker_t *worker)
{
    return worker->link.is_due && (worker->link.num_scheduled > 0);
}

/* Counts a progress call, and returns whether it is to serve endpoints. */
static UCS_F_ALWAYS_INLINE bool ucp_schedule_tick(ucp_worker_t *worker)
{
    return ucs_unlikely(--worker->link.countdown == 0);
}

/* Begins a round of service, and returns how many endpoints are in it. */
unsigned ucp_schedule_begin_round(ucp_worker_t *worker);

/* The next endpoint of the round; NULL if callbacks have taken the rest away. */
static inline ucp_ep_t *ucp_schedule_first(const ucp_worker_t *worker)
{
    return (worker->link.num_scheduled > 0)
               ? ucs_list_head(&worker->link.scheduled, ucp_ep_t, link.service_link)
               : NULL;
}

#endif
