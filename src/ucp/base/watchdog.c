/*
 * watchdog.c - see watchdog.h.
 */
#include <ucp/base/watchdog.h>

#include <ucs/sys/sys.h>

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A peer waits no longer than the first. Feeding is a system call, made once in the second. */
#define UCP_WATCHDOG_TIMEOUT_NS 1200000L
#define UCP_WATCHDOG_FEED_NS    400000L

/* Both are so much longer while peers use only RDMA, for which the helper would wake in vain. */
#define UCP_WATCHDOG_SLOW_FACTOR 16

/* The wait of sends that were put off to be gathered. Waking the helper adds to it. */
#define UCP_WATCHDOG_HURRY_NS 160000L

/*
 * Setting so short a timer, and taking it back, costs a virtual CPU more than a write does. After
 * this many bursts in a row that did not need it, it is spared until one does or there is a pause.
 */
#define UCP_WATCHDOG_PROMPT_BURSTS 8

/* 0 stops the timer. */
static void ucp_watchdog_set(ucp_watchdog_t *watchdog, long nanoseconds)
{
    timerfd_settime(watchdog->fd, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, NULL);
}

void ucp_watchdog_call(ucp_watchdog_t *watchdog)
{
    if (watchdog->fd >= 0) {
        atomic_store(&watchdog->is_called, true);
        ucp_watchdog_set(watchdog, 1);
    }
}

bool ucp_watchdog_take_expiry(ucp_watchdog_t *watchdog)
{
    uint64_t count;
    bool has_expired = read(watchdog->fd, &count, sizeof(count)) > 0;

    return atomic_exchange(&watchdog->is_called, false) ||
           (has_expired && ucp_watchdog_is_running(watchdog));
}

static void ucp_watchdog_on_first_region(ucp_region_guard_t *guard)
{
    ucp_watchdog_call(&ucs_container_of(guard, ucp_worker_t, guard)->watchdog);
}

ucs_status_t ucp_watchdog_init(ucp_worker_t *worker)
{
    worker->watchdog.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (worker->watchdog.fd < 0) {
        int err = errno;

        ucs_error("cannot create a worker's timer: %s%s", strerror(err), ucs_errno_hint(err));
        return ucs_errno_status(err);
    }
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        worker->watchdog.card_serves |= worker->ifaces[i]->has_rdma;
    }
    worker->watchdog.feed_id      = UCS_CALLBACKQ_ID_NULL;
    worker->guard.on_first_region = ucp_watchdog_on_first_region;
    return UCS_OK;
}

void ucp_watchdog_cleanup(ucp_worker_t *worker)
{
    if (worker->watchdog.fd >= 0) {
        ucp_watchdog_stop(worker);
        close(worker->watchdog.fd);
        worker->watchdog.fd = -1;
    }
}

bool ucp_watchdog_expects_requests(const ucp_worker_t *worker)
{
    return (worker->xfer.num_remote_offers > 0) ||
           ucp_region_table_is_used(&worker->context->regions);
}

ucs_status_t ucp_watchdog_arm_network(const ucp_worker_t *worker)
{
    ucs_status_t status = UCS_OK;

    for (unsigned i = 0; (i < worker->num_ifaces) && (status == UCS_OK); i++) {
        if (worker->ifaces[i]->is_net) {
            status = ucp_iface_arm(worker->ifaces[i], UCT_EVENT_RECV | UCT_EVENT_SEND_COMP);
        }
    }
    return status;
}

static bool ucp_watchdog_is_needed(const ucp_worker_t *worker)
{
    if (worker->watchdog.was_needed || (worker->link.num_backlogged > 0)) {
        return true;
    }
    return ucp_watchdog_expects_requests(worker) &&
           ((worker->link.num_remote > 0) || (ucp_watchdog_arm_network(worker) == UCS_ERR_BUSY));
}

void ucp_watchdog_end_burst(ucp_watchdog_t *watchdog)
{
    bool is_prompt = ucs_get_time() - watchdog->last_burst < UCP_WATCHDOG_HURRY_NS;

    if (watchdog->num_prompt < UCP_WATCHDOG_PROMPT_BURSTS) {
        ucp_watchdog_set(watchdog, UCP_WATCHDOG_TIMEOUT_NS);
    }
    watchdog->is_in_burst = false;
    watchdog->num_prompt =
        is_prompt ? ucs_min(watchdog->num_prompt + 1, UCP_WATCHDOG_PROMPT_BURSTS) : 0;
}

/* Pushes the timer back, and returns for how long that will do. */
static ucs_time_t ucp_watchdog_rewind(ucp_worker_t *worker)
{
    ucp_watchdog_t *watchdog = &worker->watchdog;

    watchdog->is_slow = watchdog->card_serves && !watchdog->was_needed &&
                        (worker->link.num_backlogged == 0) && (worker->xfer.num_remote_offers == 0);

    long factor = watchdog->is_slow ? UCP_WATCHDOG_SLOW_FACTOR : 1;
    ucp_watchdog_set(watchdog, factor * UCP_WATCHDOG_TIMEOUT_NS);
    return factor * UCP_WATCHDOG_FEED_NS;
}

static unsigned ucp_watchdog_feed(void *arg)
{
    ucp_worker_t *worker     = arg;
    ucp_watchdog_t *watchdog = &worker->watchdog;

    ucp_watchdog_note_progress(watchdog);
    if (ucp_pace_skips(&watchdog->pace)) {
        return 0;
    }

    ucs_time_t now = ucs_get_time();
    ucp_pace_look(&watchdog->pace, now);
    if (now < watchdog->next_feed) {
        return 0;
    }
    if (ucp_watchdog_is_needed(worker)) {
        watchdog->next_feed  = now + ucp_watchdog_rewind(worker);
        watchdog->was_needed = false;
    } else {
        /* The timer still expires once, and then the helper waits on the network by itself. */
        ucp_watchdog_stop(worker);
    }
    return 0;
}

void ucp_watchdog_start(ucp_worker_t *worker)
{
    ucp_watchdog_t *watchdog = &worker->watchdog;

    if ((watchdog->fd < 0) || (worker->driver != UCP_DRIVER_USER)) {
        return;
    }
    atomic_store_explicit(&watchdog->is_running, true, memory_order_relaxed);
    watchdog->next_feed = 0;
    watchdog->pace      = (ucp_pace_t){0};
    ucp_watchdog_rewind(worker);
    uct_worker_progress_register_safe(worker->uct, ucp_watchdog_feed, worker, 0,
                                      &watchdog->feed_id);
}

void ucp_watchdog_hurry(ucp_worker_t *worker)
{
    ucp_watchdog_t *watchdog = &worker->watchdog;

    ucp_watchdog_need(worker);
    if (watchdog->is_in_burst || !ucp_watchdog_is_running(watchdog)) {
        return;
    }

    ucs_time_t now = ucs_get_time();
    if (now - watchdog->last_burst > UCP_WATCHDOG_TIMEOUT_NS) {
        watchdog->num_prompt = 0;
    }
    watchdog->is_in_burst = true;
    watchdog->last_burst  = now;
    if (watchdog->num_prompt < UCP_WATCHDOG_PROMPT_BURSTS) {
        ucp_watchdog_set(watchdog, UCP_WATCHDOG_HURRY_NS);
    }
}

void ucp_watchdog_stop(ucp_worker_t *worker)
{
    worker->watchdog.is_in_burst = false;
    worker->watchdog.num_prompt  = 0;
    if (ucp_watchdog_is_running(&worker->watchdog)) {
        atomic_store_explicit(&worker->watchdog.is_running, false, memory_order_relaxed);
        uct_worker_progress_unregister_safe(worker->uct, &worker->watchdog.feed_id);
    }
}
