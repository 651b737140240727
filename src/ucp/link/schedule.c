/*
 * schedule.c - see schedule.h.
 */
#include <ucp/link/schedule.h>

static ucp_ep_t *ucp_schedule_ep_of_deadline(ucs_list_link_t *link)
{
    return ucs_container_of(link, ucp_ep_t, link.deadline_link);
}

void ucp_schedule_init(ucp_worker_t *worker)
{
    worker->link.countdown = UINT_MAX;
    worker->link.later     = 1;
    ucs_list_head_init(&worker->link.scheduled);
    ucs_list_head_init(&worker->link.deadlines);
}

static unsigned ucp_schedule_drop_deadline(ucp_ep_t *ep)
{
    unsigned work = ep->link.timed_work;

    if (work != 0) {
        ucs_list_del(&ep->link.deadline_link);
        ep->link.timed_work = 0;
    }
    return work;
}

void ucp_schedule_at(ucp_ep_t *ep, unsigned work, ucs_time_t when)
{
    ucp_worker_link_t *shared = &ep->worker->link;

    if ((ep->link.timed_work != 0) && (ep->link.deadline <= when)) {
        ep->link.timed_work |= work;
        return;
    }

    work |= ucp_schedule_drop_deadline(ep);
    ucs_list_link_t *before = shared->deadlines.prev;
    while ((before != &shared->deadlines) &&
           (ucp_schedule_ep_of_deadline(before)->link.deadline > when)) {
        before = before->prev;
    }
    ucs_list_add_head(before, &ep->link.deadline_link);
    ep->link.deadline   = when;
    ep->link.timed_work = work;
    shared->countdown   = 1;
    ucp_signal_disarm(ep->worker);
}

void ucp_schedule_cancel_at(ucp_ep_t *ep, unsigned work)
{
    if ((ep->link.timed_work & ~work) == 0) {
        ucp_schedule_drop_deadline(ep);
    }
    ep->link.timed_work &= ~work;
}

ucs_time_t ucp_schedule_next_deadline(const ucp_worker_t *worker)
{
    return ucs_list_is_empty(&worker->link.deadlines)
               ? UCS_TIME_INFINITY
               : ucp_schedule_ep_of_deadline(worker->link.deadlines.next)->link.deadline;
}

unsigned ucp_schedule_take(ucp_ep_t *ep)
{
    unsigned work = ep->link.work;

    if (work != 0) {
        ep->link.work = 0;
        ep->worker->link.num_scheduled--;
        ucs_list_del(&ep->link.service_link);
    }
    return work;
}

void ucp_schedule_forget(ucp_ep_t *ep)
{
    ucp_schedule_take(ep);
    ucp_schedule_drop_deadline(ep);
}

unsigned ucp_schedule_begin_round(ucp_worker_t *worker)
{
    ucp_worker_link_t *shared = &worker->link;

    if (!ucs_list_is_empty(&shared->deadlines)) {
        for (ucs_time_t now = ucs_get_time(); ucp_schedule_next_deadline(worker) <= now;) {
            ucp_ep_t *ep = ucp_schedule_ep_of_deadline(shared->deadlines.next);

            ucp_schedule_if_polled(ep, ucp_schedule_drop_deadline(ep));
        }
    }

    /* Endpoints may share a socket or a pool, whose room goes to the one that is served first. */
    if (shared->num_scheduled > 1) {
        ucs_list_link_t *first = shared->scheduled.next;

        ucs_list_del(first);
        ucs_list_add_tail(&shared->scheduled, first);
    }
    shared->countdown = ucs_list_is_empty(&shared->deadlines) ? UINT_MAX : 1;
    shared->is_due    = false;
    return shared->num_scheduled;
}
