/*
 * mm_event.c - sleeping without missing anything, and noticing peers that are gone.
 *
 * A timer on the async thread watches every peer, so the polling loop pays nothing for it. The
 * timer runs no callback of the user's: it closes a dead sender's ring as the sender would have, or
 * posts the mail of a lost endpoint, and leaves the rest to progress. It also sends the signals
 * that were missed when a sleep began; see uct_mm_iface_recheck().
 */
#include "mm_ep.h"

#include <ucs/time/time.h>

#define UCT_MM_WATCH_INTERVAL_SEC 0.25

/* By then a peer's store is nearly always visible. One that is not waits for the watch timer. */
#define UCT_MM_RECHECK_DELAY ucs_time_from_usec(100)

static uct_mm_process_t uct_mm_ep_peer(const uct_mm_ep_t *ep)
{
    return ep->inbox.seg->id.process;
}

bool uct_mm_iface_finds_gone(uct_mm_iface_t *iface, uct_mm_process_t process)
{
    pthread_mutex_lock(&iface->probe_lock);
    bool gone = uct_mm_process_is_gone(iface->probe_fd, process);
    pthread_mutex_unlock(&iface->probe_lock);
    return gone;
}

void uct_mm_iface_signal_self(void *arg)
{
    uct_mm_iface_t *iface = arg;

    uct_mm_signal_send(iface->signal_fd, iface->inbox.signal);
}

unsigned uct_mm_ep_report_lost(ucs_mail_t *mail)
{
    uct_mm_ep_t *ep = ucs_container_of(mail, uct_mm_ep_t, lost_mail);

    ucs_diag("%s: process %d has closed its worker or died", uct_mm_ep_iface(ep)->base.name,
             uct_mm_process_pid(uct_mm_ep_peer(ep)));
    uct_base_ep_fail(&ep->base, UCS_ERR_CONNECTION_RESET);
    return 1;
}

/* Needs the interface's lock. */
static void uct_mm_ep_set_lost(uct_mm_ep_t *ep)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    if (!ep->unwatched) {
        ep->unwatched = true;
        ucs_mailbox_post(&iface->mailbox, &iface->drain_mail);
        ucs_mailbox_post(&iface->mailbox, &ep->lost_mail);
    }
}

static void uct_mm_ep_lose(uct_mm_ep_t *ep)
{
    pthread_mutex_lock(&uct_mm_ep_iface(ep)->lock);
    uct_mm_ep_set_lost(ep);
    pthread_mutex_unlock(&uct_mm_ep_iface(ep)->lock);
}

static bool uct_mm_ep_is_unheard(const uct_mm_ep_t *ep)
{
    return atomic_load(&ep->inbox.header->closed) ||
           ((ep->ring != NULL) && atomic_load(&ep->ring->refused));
}

bool uct_mm_ep_peer_has_left(uct_ep_h tl_ep)
{
    const uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    return atomic_load(&ep->inbox.header->closed) ||
           uct_mm_iface_finds_gone(uct_mm_ep_iface(ep), uct_mm_ep_peer(ep));
}

void uct_mm_ep_check_closed(uct_mm_ep_t *ep)
{
    if (uct_mm_ep_is_unheard(ep)) {
        uct_mm_ep_lose(ep);
    }
}

ucs_status_t uct_mm_ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    if (uct_base_ep_is_failed(&ep->base)) {
        return ep->base.gate;
    }
    if (uct_mm_ep_is_unheard(ep) ||
        uct_mm_iface_finds_gone(uct_mm_ep_iface(ep), uct_mm_ep_peer(ep))) {
        uct_mm_ep_lose(ep);
    }
    return UCS_OK;
}

typedef bool uct_mm_gone_func_t(uct_mm_iface_t *iface, uct_mm_process_t process);

/* The owner and the state share a word, so a ring that has changed hands is never closed. */
static bool uct_mm_iface_close_if_gone(uct_mm_iface_t *iface, unsigned ring,
                                       uct_mm_gone_func_t is_gone)
{
    uct_mm_header_t *header = iface->inbox.header;
    uint64_t owner          = atomic_load(&header->owners[ring]);
    bool closed             = owner & UCT_MM_OWNER_CLOSED;

    if (!closed && (owner != 0) && is_gone(iface, owner)) {
        closed = atomic_compare_exchange_strong(&header->owners[ring], &owner,
                                                owner | UCT_MM_OWNER_CLOSED);
    }
    if (closed) {
        /* Also if the owner closed it, since it may have died before it could ring. */
        uct_mm_ring_set_add(&header->doorbell, ring);
    }
    return closed;
}

bool uct_mm_iface_check_owner(uct_mm_iface_t *iface, unsigned ring)
{
    return uct_mm_iface_close_if_gone(iface, ring, uct_mm_iface_finds_gone);
}

/* Spares this watch any further probe of the process. Without memory it is probed again. */
static void uct_mm_iface_note_alive(uct_mm_iface_t *iface, uct_mm_process_t process)
{
    ucs_hash_put(&iface->alive, process, iface);
}

static bool uct_mm_iface_watch_finds_gone(uct_mm_iface_t *iface, uct_mm_process_t process)
{
    if (ucs_hash_get(&iface->alive, process) != NULL) {
        return false;
    }
    if (uct_mm_iface_finds_gone(iface, process)) {
        return true;
    }
    uct_mm_iface_note_alive(iface, process);
    return false;
}

/* A probe is a system call, so it is kept for a peer whose own watch has stood still. */
static void uct_mm_ep_watch(uct_mm_ep_t *ep)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);
    uint32_t beat         = atomic_load(&ep->inbox.header->beat);

    if (beat != ep->last_beat) {
        ep->last_beat = beat;
        uct_mm_iface_note_alive(iface, uct_mm_ep_peer(ep));
    }
    if (uct_mm_ep_is_unheard(ep) || uct_mm_iface_watch_finds_gone(iface, uct_mm_ep_peer(ep))) {
        uct_mm_ep_set_lost(ep);
    }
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
 * stores, soon after sleep is announced and then at each watch, and signals on the peer's behalf.
 * However late a store becomes visible, it is found.
 */
static void uct_mm_iface_recheck(void *arg)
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
    pthread_mutex_unlock(&iface->lock);
}

static void uct_mm_iface_on_timer(int id, ucs_event_set_types_t events, void *arg)
{
    uct_mm_iface_t *iface = arg;
    bool some_are_closed  = false;
    uct_mm_ep_t *ep;

    atomic_fetch_add(&iface->inbox.header->beat, 1);
    pthread_mutex_lock(&iface->lock);
    ucs_list_for_each (ep, &iface->eps, list) {
        if (!ep->unwatched) {
            uct_mm_ep_watch(ep);
        }
    }
    pthread_mutex_unlock(&iface->lock);

    for (unsigned ring = 0; ring < uct_mm_inbox_rings_used(&iface->inbox); ++ring) {
        some_are_closed |= uct_mm_iface_close_if_gone(iface, ring, uct_mm_iface_watch_finds_gone);
    }
    if (some_are_closed) {
        /* Armed or not: the sender may have died between disarming us and signalling. */
        uct_mm_iface_signal_self(iface);
    }
    uct_mm_iface_recheck(iface);
    ucs_hash_cleanup(&iface->alive);
}

ucs_status_t uct_mm_iface_watch_peers(uct_mm_iface_t *iface)
{
    ucs_status_t status =
        ucs_async_timer_create(NULL, uct_mm_iface_recheck, iface, &iface->recheck_timer);
    if (status != UCS_OK) {
        return status;
    }

    status = ucs_async_add_timer(UCS_ASYNC_MODE_THREAD_MUTEX,
                                 ucs_time_from_sec(UCT_MM_WATCH_INTERVAL_SEC),
                                 uct_mm_iface_on_timer, iface, NULL, &iface->timer_id);
    if (status != UCS_OK) {
        ucs_async_timer_destroy(iface->recheck_timer);
    }
    return status;
}

static void uct_mm_iface_recheck_soon(uct_mm_iface_t *iface)
{
    ucs_async_timer_set(iface->recheck_timer, ucs_get_time() + UCT_MM_RECHECK_DELAY);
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
        uct_mm_iface_recheck_soon(uct_mm_ep_iface(ep));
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
        uct_mm_iface_recheck_soon(iface);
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
