/*
 * mm_event.c - sleeping without missing anything.
 */
#include "mm_ep.h"

#include <ucs/time/time.h>

/* By then a peer's store is nearly always visible. Each later look waits so many times longer. */
#define UCT_MM_RECHECK_DELAY  ucs_time_from_usec(100)
#define UCT_MM_RECHECK_GROWTH 8
#define UCT_MM_RECHECK_MAX    ucs_time_from_sec(60)

void uct_mm_iface_signal_self(void *arg)
{
    uct_mm_iface_t *iface = arg;

    uct_mm_signal_send(iface->signal_fd, iface->inbox.signal);
}

/* Needs the interface's lock. */
static void uct_mm_iface_recheck_after(uct_mm_iface_t *iface, ucs_time_t delay)
{
    iface->recheck_delay = delay;
    ucs_async_timer_set(iface->recheck_timer, ucs_get_time() + delay);
}

/* Whether room has come since the endpoint was armed. Needs the interface's lock. */
static bool uct_mm_ep_got_room_in_sleep(const uct_mm_ep_t *ep)
{
    return (ep->armed_limit != 0) &&
           ((atomic_load(&ep->ring->consumed) + ep->inbox.geometry.ring_lines != ep->armed_limit) ||
            (ep->armed_for_block && uct_mm_inbox_has_free_block(&ep->inbox)));
}

/*
 * A peer that has not yet seen that we may sleep stores its record or its credit with no fence. We
 * can then miss the store, while the peer misses our sleep. So the async thread looks for such
 * stores, soon after sleep is announced and then ever more rarely, and signals on the peer's
 * behalf. However late a store becomes visible, it is found.
 */
void uct_mm_iface_recheck(void *arg)
{
    uct_mm_iface_t *iface = arg;
    uct_mm_ep_t *ep;

    if (atomic_load(&iface->inbox.header->armed) && uct_mm_iface_ring_for_senders(iface)) {
        uct_mm_inbox_wake(&iface->inbox, iface->signal_fd);
    }

    pthread_mutex_lock(&iface->lock);
    ucs_list_for_each (ep, &iface->eps, list) {
        if (uct_mm_ep_got_room_in_sleep(ep)) {
            ep->armed_limit = 0;
            uct_mm_inbox_wake_senders(&ep->inbox, iface->signal_fd);
        }
    }
    uct_mm_iface_recheck_after(
        iface, ucs_min(iface->recheck_delay * UCT_MM_RECHECK_GROWTH, UCT_MM_RECHECK_MAX));
    pthread_mutex_unlock(&iface->lock);
}

/* False if the endpoint's pending requests need not wait, or could not be woken. Needs the
 * interface's lock. */
static bool uct_mm_ep_arm(uct_mm_ep_t *ep)
{
    if (ep->ring == NULL) {
        return false;
    }
    if (!ep->may_sleep) {
        uct_mm_signal_t signal = uct_mm_ep_iface(ep)->inbox.signal;

        ep->may_sleep = true;
        atomic_store(&ep->inbox.header->signals[ep->ring_index].name, signal.name);
        atomic_store(&ep->inbox.header->signals[ep->ring_index].key, signal.key);
        atomic_store(&ep->inbox.header->senders_sleep, 1);
        uct_mm_iface_recheck_after(uct_mm_ep_iface(ep), UCT_MM_RECHECK_DELAY);
    }

    /* Pairs with uct_mm_inbox_wake_senders(): we see the room, or its maker sees us asleep. */
    uct_mm_ring_set_add(&ep->inbox.header->sleepers, ep->ring_index);
    uct_mm_fence();
    if (uct_mm_ep_has_room(ep) || uct_mm_ep_is_unheard(ep)) {
        return false;
    }

    ep->armed_limit     = ep->limit;
    ep->armed_for_block = ep->lacks_block && (ep->head + ep->wanted_lines < ep->limit);
    return true;
}

static bool uct_mm_iface_arm_send(uct_mm_iface_t *iface)
{
    bool armed = true;
    uct_mm_ep_t *ep;

    if (uct_iface_has_pending(&iface->base)) {
        pthread_mutex_lock(&iface->lock);
        ucs_list_for_each (ep, &iface->eps, list) {
            armed = armed && ((ep->base.gate != UCS_ERR_NO_RESOURCE) || uct_mm_ep_arm(ep));
        }
        pthread_mutex_unlock(&iface->lock);
    }
    return armed;
}

static bool uct_mm_iface_arm_receive(uct_mm_iface_t *iface)
{
    bool first_time = iface->polled_notify == UCT_MM_NOTIFY_NONE;

    if (first_time) {
        uct_mm_iface_ask_for_signals(iface);
    }

    /* Pairs with uct_mm_ep_notify(): we see the record, or the sender sees us armed. */
    atomic_store(&iface->inbox.header->armed, 1);
    uct_mm_fence();
    if (first_time) {
        pthread_mutex_lock(&iface->lock);
        uct_mm_iface_recheck_after(iface, UCT_MM_RECHECK_DELAY);
        pthread_mutex_unlock(&iface->lock);
    }
    if (uct_mm_iface_has_records(iface)) {
        atomic_store(&iface->inbox.header->armed, 0);
        return false;
    }
    return true;
}

ucs_status_t uct_mm_iface_event_arm(uct_iface_h tl_iface, unsigned events)
{
    uct_mm_iface_t *iface = uct_mm_iface(tl_iface);

    /* The reason for every signal that this discards is still there to be found below. */
    uct_mm_signal_drain(iface->signal_fd);

    bool armed =
        !ucs_mailbox_has_mail(&iface->mailbox) &&
        (!(events & UCT_EVENT_SEND_COMP) || uct_mm_iface_arm_send(iface)) &&
        (!(events & (UCT_EVENT_RECV | UCT_EVENT_RECV_SIG)) || uct_mm_iface_arm_receive(iface));
    return armed ? UCS_OK : UCS_ERR_BUSY;
}

ucs_status_t uct_mm_iface_event_fd_get(uct_iface_h iface, int *fd_p)
{
    *fd_p = uct_mm_iface(iface)->signal_fd;
    return UCS_OK;
}

void uct_mm_ep_nudge(uct_ep_h ep)
{
    uct_mm_signal_send(uct_ext_iface(ep->iface)->nudge_fd, uct_mm_ep(ep)->inbox.header->nudge);
}

void uct_mm_iface_nudge_drain(uct_iface_h iface)
{
    uct_mm_signal_drain(uct_ext_iface(iface)->nudge_fd);
}
