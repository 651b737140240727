/*
 * wakeup.c - lets a worker sleep: one epoll set holds its transports' descriptors and a signal.
 */
#include <ucp/worker/worker.h>

#include <ucp/base/watchdog.h>
#include <ucp/link/send.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A wait polls first, for about what a peer that sleeps needs to wake up and answer. */
#define UCP_WAKEUP_POLL_NS 50000UL

/* Polls between two looks at the clock, which costs several. */
#define UCP_WAKEUP_BLIND_POLLS 16

/* After n such polls in vain, 2^n - 1 waits sleep at once: the peer is slow, or needs this CPU. */
#define UCP_WAKEUP_MAX_MISSES 7

#define UCP_WAKEUP_TICK     ucs_time_from_sec(20)
#define UCP_WAKEUP_MIN_TICK ucs_time_from_msec(100)

static ucs_status_t ucp_wakeup_error(const char *what)
{
    int err = errno;

    ucs_error("cannot %s: %s%s", what, strerror(err), ucs_errno_hint(err));
    return ucs_errno_status(err);
}

/* Adds the worker's descriptors to its epoll set, or removes them. */
static ucs_status_t ucp_wakeup_control(ucp_worker_t *worker, int op, struct epoll_event *event)
{
    for (unsigned i = 0; i <= worker->num_ifaces; i++) {
        int fd =
            (i < worker->num_ifaces) ? ucp_iface_event_fd(worker->ifaces[i]) : worker->signal_fd;

        if ((fd >= 0) && (epoll_ctl(worker->wakeup.epoll_fd, op, fd, event) != 0) &&
            (op == EPOLL_CTL_ADD)) {
            return ucp_wakeup_error("watch a worker's descriptor");
        }
    }
    return UCS_OK;
}

static void ucp_wakeup_on_deadline(void *worker)
{
    ucp_signal_raise(worker);
}

static void ucp_wakeup_on_tick(void *arg)
{
    ucp_worker_t *worker = arg;

    /* Cleared before the signal, so the arm that takes the signal starts the next tick. */
    atomic_store(&worker->wakeup.is_ticking, false);
    ucp_signal_raise(worker);
}

/*
 * No event needs this. But UCX wakes a worker to send keepalives, and programs have come to depend
 * on it: UCXX's tests sleep before they look whether their request is already complete.
 */
static void ucp_wakeup_start_tick(ucp_worker_t *worker)
{
    ucs_time_t interval = worker->context->config.keepalive_interval;

    if (atomic_load(&worker->wakeup.is_ticking) || (worker->eps.count == 0)) {
        return;
    }
    interval =
        (interval == UCS_TIME_AUTO) ? UCP_WAKEUP_TICK : ucs_max(interval, UCP_WAKEUP_MIN_TICK);
    if (interval < UCS_TIME_INFINITY / 2) {
        atomic_store(&worker->wakeup.is_ticking, true);
        ucs_async_timer_set(worker->wakeup.tick, ucs_get_time() + interval);
    }
}

ucs_status_t ucp_wakeup_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    bool is_edge = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_EVENTS, events, 0) & UCP_WAKEUP_EDGE;
    struct epoll_event event = {
        .events   = EPOLLIN | (is_edge ? EPOLLET : 0),
        .data.ptr = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data, NULL)};

    if (!(worker->features & UCP_FEATURE_WAKEUP)) {
        return UCS_OK;
    }

    worker->signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->signal_fd < 0) {
        return ucp_wakeup_error("create a worker's signal descriptor");
    }
    worker->wakeup.is_users_epoll = params->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD;
    worker->wakeup.epoll_fd =
        worker->wakeup.is_users_epoll ? params->event_fd : epoll_create1(EPOLL_CLOEXEC);
    if ((worker->wakeup.epoll_fd < 0) && !worker->wakeup.is_users_epoll) {
        return ucp_wakeup_error("create a worker's epoll set");
    }

    ucs_status_t status = ucp_wakeup_control(worker, EPOLL_CTL_ADD, &event);
    if (status == UCS_OK) {
        status =
            ucs_async_timer_create(NULL, ucp_wakeup_on_deadline, worker, &worker->wakeup.timer);
    }
    return status ?: ucs_async_timer_create(NULL, ucp_wakeup_on_tick, worker, &worker->wakeup.tick);
}

void ucp_wakeup_cleanup(ucp_worker_t *worker)
{
    if (worker->wakeup.timer != NULL) {
        ucs_async_timer_destroy(worker->wakeup.timer);
    }
    if (worker->wakeup.tick != NULL) {
        ucs_async_timer_destroy(worker->wakeup.tick);
    }
    if (worker->wakeup.is_users_epoll) {
        ucp_wakeup_control(worker, EPOLL_CTL_DEL, NULL);
    } else if (worker->wakeup.epoll_fd >= 0) {
        close(worker->wakeup.epoll_fd);
    }
    if (worker->signal_fd >= 0) {
        close(worker->signal_fd);
    }
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    ucp_signal_raise(worker);
    return UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd)
{
    ucs_status_t status = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);

    if (status != UCS_OK) {
        return status;
    }
    if (worker->wakeup.is_users_epoll) {
        return UCS_ERR_UNSUPPORTED;
    }
    *fd = worker->wakeup.epoll_fd;
    return UCS_OK;
}

static ucs_status_t ucp_wakeup_arm(ucp_worker_t *worker)
{
    ucs_time_t deadline = ucp_schedule_next_deadline(worker);
    eventfd_t signals;

    ucp_signal_set_armed(worker, false);
    atomic_store_explicit(&worker->is_signalled, false, memory_order_relaxed);
    if ((eventfd_read(worker->signal_fd, &signals) == 0) || ucs_mailbox_has_mail(&worker->mail) ||
        ucp_lock_has_detour(&worker->lock, UCP_DETOUR_CHORES)) {
        return UCS_ERR_BUSY;
    }
    ucp_send_arm(worker);
    if (ucp_schedule_is_due(worker)) {
        return UCS_ERR_BUSY;
    }

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        ucs_status_t status =
            ucp_iface_arm(worker->ifaces[i], UCT_EVENT_RECV | UCT_EVENT_SEND_COMP);

        if (status != UCS_OK) {
            return status;
        }
    }
    if ((deadline != UCS_TIME_INFINITY) || worker->wakeup.has_deadline) {
        worker->wakeup.has_deadline = deadline != UCS_TIME_INFINITY;
        ucs_async_timer_set(worker->wakeup.timer, deadline);
    }
    ucp_wakeup_start_tick(worker);
    ucp_signal_set_armed(worker, true);
    return UCS_OK;
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    ucs_status_t status = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);

    if (status == UCS_OK) {
        ucp_worker_lock(worker);
        status = ucp_wakeup_arm(worker);
        ucp_worker_unlock(worker);
    }
    return status;
}

static bool ucp_wakeup_may_poll(const ucp_worker_t *worker)
{
    return !atomic_load_explicit(&worker->is_signalled, memory_order_relaxed) &&
           !ucp_lock_has_detour(&worker->lock, UCP_DETOUR_CHORES) &&
           !ucp_lock_is_wanted(&worker->lock) && !worker->progress.is_busy;
}

/* Returns whether anything happened. */
static bool ucp_wakeup_spin(ucp_worker_t *worker)
{
    ucp_worker_wakeup_t *wakeup = &worker->wakeup;
    ucs_time_t until            = 0;

    for (unsigned polls = 1; ucp_wakeup_may_poll(worker); polls++) {
        if (ucp_helper_progress(worker)) {
            wakeup->num_misses = 0;
            return true;
        }
        if (worker->progress.has_news) {
            /* Work was left to the user. If that finds the lane full, the next wait must sleep. */
            wakeup->num_skips = 1;
            return true;
        }
        if (polls == UCP_WAKEUP_BLIND_POLLS) {
            until = ucs_get_time() + UCP_WAKEUP_POLL_NS;
        } else if ((polls % UCP_WAKEUP_BLIND_POLLS == 0) && (ucs_get_time() >= until)) {
            wakeup->num_misses += wakeup->num_misses < UCP_WAKEUP_MAX_MISSES;
            wakeup->num_skips = UCS_BIT(wakeup->num_misses) - 1;
            break;
        }
    }
    return false;
}

/*
 * The same. A wait runs none of the user's code, so it polls as the helper does. It keeps the
 * worker until it has armed, so no other thread can take its event unseen.
 */
static bool ucp_wakeup_poll(ucp_worker_t *worker)
{
    if (worker->wakeup.num_skips > 0) {
        worker->wakeup.num_skips--;
        return false;
    }
    if (!ucp_wakeup_may_poll(worker)) {
        return false;
    }

    ucp_helper_begin(worker);
    bool has_news = ucp_wakeup_spin(worker);
    ucp_helper_end(worker);
    if (worker->watchdog.was_needed) {
        ucp_watchdog_need(worker); /* the helper's driver does not start it */
    }
    return has_news;
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    struct pollfd watched = {.fd = worker->wakeup.epoll_fd, .events = POLLIN};
    ucs_status_t status   = UCP_CHECK_FEATURE(worker->features, UCP_FEATURE_WAKEUP);

    if (status == UCS_OK) {
        ucp_worker_lock(worker);
        status = ucp_wakeup_poll(worker) ? UCS_ERR_BUSY : ucp_wakeup_arm(worker);
        ucp_worker_unlock(worker);
    }
    if (status != UCS_OK) {
        return (status == UCS_ERR_BUSY) ? UCS_OK : status;
    }
    while (poll(&watched, 1, -1) < 0) {
        if (errno != EINTR) {
            return ucp_wakeup_error("wait for a worker's events");
        }
    }
    return UCS_OK;
}

/* A peer's store raises no event, so the most that can be done is to spin politely. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    ucs_cpu_relax();
}
