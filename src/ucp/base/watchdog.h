/*
 * watchdog.h - calls the helper when the user stops polling a worker that others depend on.
 *
 * A peer on this host can nudge the helper itself. One on the network cannot, and no peer knows of
 * sends that are still queued here. While either matters, progress keeps pushing a timer back, so
 * a worker that polls wakes no thread. At other times the watchdog is stopped, and costs nothing.
 */
#ifndef UCP_WATCHDOG_H
#define UCP_WATCHDOG_H

#include <ucp/base/worker.h>

/* Makes the timer. Logs a failure. Without this call the others do nothing. */
ucs_status_t ucp_watchdog_init(ucp_worker_t *worker);
void ucp_watchdog_cleanup(ucp_worker_t *worker);

/* Runs the timer at least until the next progress call. */
void ucp_watchdog_start(ucp_worker_t *worker);

/* A send waits only for a progress call, so the helper is to come soon if the user makes none. */
void ucp_watchdog_hurry(ucp_worker_t *worker);
void ucp_watchdog_end_burst(ucp_watchdog_t *watchdog);

/* For the helper, once it holds the worker. */
void ucp_watchdog_stop(ucp_worker_t *worker);

/* Has the helper look at the worker at once. Any thread may call it. */
void ucp_watchdog_call(ucp_watchdog_t *watchdog);

/* For the helper, when the timer is readable: whether that calls on it to take the worker. */
bool ucp_watchdog_take_expiry(ucp_watchdog_t *watchdog);

/* Whether a message from the network may need an answer that no user code is part of. */
bool ucp_watchdog_expects_requests(const ucp_worker_t *worker);

/* Arms the network interfaces, so that their descriptors tell the helper of a first message. */
ucs_status_t ucp_watchdog_arm_network(const ucp_worker_t *worker);

static inline bool ucp_watchdog_is_running(const ucp_watchdog_t *watchdog)
{
    /* Relaxed: the helper goes by it only to choose what to wait for. */
    return atomic_load_explicit(&watchdog->is_running, memory_order_relaxed);
}

/* Progress has come for the sends that hurried. Call it before the time goes to writing them. */
static inline void ucp_watchdog_note_progress(ucp_watchdog_t *watchdog)
{
    if (watchdog->is_in_burst) {
        ucp_watchdog_end_burst(watchdog);
    }
}

/* There is now work that must go on if the user stops polling. */
static inline void ucp_watchdog_need(ucp_worker_t *worker)
{
    worker->watchdog.was_needed = true;
    if (ucs_unlikely(!ucp_watchdog_is_running(&worker->watchdog) || worker->watchdog.is_slow)) {
        ucp_watchdog_start(worker);
    }
}

/* A peer has asked for what only this side's processor can do, so it is likely to again. */
static inline void ucp_watchdog_note_request(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->watchdog.card_serves)) {
        worker->watchdog.card_serves = false;
        ucp_watchdog_need(worker);
    }
}

#endif
