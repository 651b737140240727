/*
 * helper.c - the thread that stands in for a user who makes no call.
 *
 * It sleeps until a peer on this host nudges it, the watchdog expires, or a first message comes
 * from the network. Then it takes the worker and runs the same progress as the user would, except
 * that whatever needs the user's code is postponed. It stays until the user's next call.
 */
#include <ucp/worker/worker.h>

#include <ucp/base/watchdog.h>
#include <ucp/link/send.h>
#include <ucp/tag/tag.h>
#include <ucs/sys/sigmask.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* A peer's next operation usually follows within this, and then costs no wakeup. */
#define UCP_HELPER_SPIN_NS 50000UL

/* A user who sleeps is woken by the same events, and gets this long to take them. */
#define UCP_HELPER_DEFERENCE_USEC 200

/* While no event will tell it when to go on, it looks again at intervals that double. */
#define UCP_HELPER_MIN_RETRY_NS 100000UL
#define UCP_HELPER_MAX_RETRY_NS 1000000000UL

#define UCP_HELPER_NS_PER_SEC    1000000000UL
#define UCP_HELPER_MIN_SET_ASIDE UCS_MBYTE
#define UCP_HELPER_STACK_SIZE    UCS_MBYTE

typedef struct ucp_helper {
    ucp_worker_t *worker;
    pthread_t thread;
    pid_t pid;
    atomic_bool is_stopping;

    /* What its last visit left it to wait for. Void once the user has made a call. */
    uint64_t armed;      /* interfaces */
    ucs_time_t deadline; /* or UCS_TIME_INFINITY */
    ucs_time_t retry;    /* the last such interval, or 0 */
} ucp_helper_t;

static bool ucp_helper_is_stopping(const ucp_helper_t *helper)
{
    /* Relaxed: the watchdog's system call follows it, and the join orders the rest. */
    return atomic_load_explicit(&helper->is_stopping, memory_order_relaxed);
}

static bool ucp_helper_stands_in(const ucp_helper_t *helper)
{
    return ucp_lock_has_detour(&helper->worker->lock, UCP_DETOUR_HELPER);
}

static void ucp_helper_retry_later(ucp_helper_t *helper)
{
    helper->retry =
        ucs_min(ucs_max(2 * helper->retry, UCP_HELPER_MIN_RETRY_NS), UCP_HELPER_MAX_RETRY_NS);
    helper->deadline = ucs_min(helper->deadline, ucs_get_time() + helper->retry);
}

static bool ucp_helper_is_full(const ucp_worker_t *worker)
{
    return worker->bytes_set_aside >=
           ucs_max(ucp_tag_budget_configured(worker), UCP_HELPER_MIN_SET_ASIDE);
}

/* Arms the interfaces that it has to hear from. False if there is more to do first. */
static bool ucp_helper_arm(ucp_helper_t *helper)
{
    ucp_worker_t *worker = helper->worker;
    bool is_backlogged   = worker->link.num_backlogged > 0;

    ucp_send_arm(worker);
    bool is_armed    = !ucp_schedule_is_due(worker) && !ucs_mailbox_has_mail(&worker->mail);
    helper->deadline = ucp_schedule_next_deadline(worker);
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        const ucp_iface_t *iface = worker->ifaces[i];

        if (iface->is_net ? (is_backlogged || ucp_watchdog_expects_requests(worker))
                          : (is_backlogged && iface->is_shm)) {
            /* Arming clears the descriptor, which a sleeping user relies on too. */
            bool hears =
                iface->is_net || (worker->link.num_parked > 0) || ucp_signal_is_armed(worker);
            unsigned events = UCT_EVENT_SEND_COMP | (hears ? UCT_EVENT_RECV : 0);

            helper->armed |= UCS_BIT(i);
            is_armed &= ucp_iface_arm(iface, events) == UCS_OK;
        }
    }
    return is_armed;
}

bool ucp_helper_progress(ucp_worker_t *worker)
{
    if (ucp_progress_once(worker) == 0) {
        return false;
    }
    worker->progress.has_news = true;
    ucp_signal_disarm(worker); /* it may have taken the event that the user waits for */
    return true;
}

/* Polls until nothing has happened for a while. */
static void ucp_helper_serve(ucp_helper_t *helper)
{
    ucp_worker_t *worker = helper->worker;
    ucs_time_t until     = ucs_get_time() + UCP_HELPER_SPIN_NS;
    bool was_refused     = false;

    while (!ucp_lock_is_wanted(&worker->lock) && !ucp_helper_is_stopping(helper) &&
           !ucp_helper_is_full(worker)) {
        if (ucp_helper_progress(worker)) {
            until         = ucs_get_time() + UCP_HELPER_SPIN_NS;
            was_refused   = false;
            helper->retry = 0;
        } else if (ucs_get_time() < until) {
            ucs_cpu_relax();
        } else if (ucp_helper_arm(helper)) {
            return;
        } else if (was_refused) {
            ucp_helper_retry_later(helper);
            return;
        } else {
            was_refused = true;
        }
    }
    helper->armed    = 0;
    helper->deadline = UCS_TIME_INFINITY;
}

static void ucp_helper_set_driver(ucp_worker_t *worker, ucp_driver_t driver)
{
    ucs_assert(worker->driver != driver);
    worker->driver = driver;
    ucp_link_update_shortcut(worker);
}

void ucp_helper_begin(ucp_worker_t *worker)
{
    ucp_helper_set_driver(worker, UCP_DRIVER_HELPER);
}

void ucp_helper_end(ucp_worker_t *worker)
{
    /* Only the worker's holder clears the detour, so one that is set already will stay. */
    if ((worker->progress.has_news || (worker->bytes_set_aside > 0)) &&
        !ucp_lock_has_detour(&worker->lock, UCP_DETOUR_CHORES)) {
        ucp_lock_set_detour(&worker->lock, UCP_DETOUR_CHORES);
    }
    if (!ucs_list_is_empty(&worker->postponed)) {
        ucp_signal_disarm(worker);
    }
    ucp_helper_set_driver(worker, UCP_DRIVER_USER);
}

/* Returns false if it can never take the worker again. */
static bool ucp_helper_visit(ucp_helper_t *helper)
{
    ucp_worker_t *worker = helper->worker;
    ucs_status_t status  = ucp_lock_take_for_helper(worker);

    helper->armed    = 0;
    helper->deadline = UCS_TIME_INFINITY;
    if (status != UCS_OK) {
        ucp_helper_retry_later(helper); /* the call under way may be the user's last */
        return status == UCS_ERR_BUSY;
    }

    ucp_helper_begin(worker);
    ucp_watchdog_stop(worker);
    ucp_helper_serve(helper);
    if (ucp_helper_is_full(worker)) {
        ucp_status_answer_now(worker);
    }
    ucp_helper_end(worker);
    ucp_lock_release_from_helper(worker);
    return true;
}

/* The interfaces whose events call for a visit. */
static uint64_t ucp_helper_watched(const ucp_helper_t *helper)
{
    const ucp_worker_t *worker = helper->worker;
    uint64_t watched           = 0;

    if (ucp_helper_stands_in(helper)) {
        return helper->armed;
    }
    if (ucp_watchdog_is_running(&worker->watchdog) ||
        !ucp_region_table_is_used(&worker->context->regions)) {
        return 0;
    }
    /* The watchdog armed these before it stopped, having no peer on the network to watch for. */
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        watched |= worker->ifaces[i]->is_net ? UCS_BIT(i) : 0;
    }
    return watched;
}

/* Sleeps until something happens, and returns whether that calls for a visit. */
static bool ucp_helper_sleep(ucp_helper_t *helper)
{
    ucp_worker_t *worker = helper->worker;
    uint64_t watched     = ucp_helper_watched(helper);
    ucs_time_t deadline  = ucp_helper_stands_in(helper) ? helper->deadline : UCS_TIME_INFINITY;
    ucs_time_t timeout   = deadline - ucs_min(ucs_get_time(), deadline);
    struct timespec span = {timeout / UCP_HELPER_NS_PER_SEC, timeout % UCP_HELPER_NS_PER_SEC};
    struct pollfd fds[1 + (2 * UCP_MAX_IFACES)] = {{worker->watchdog.fd, POLLIN, 0}};
    struct pollfd *nudges = fds + 1, *events = nudges + worker->num_ifaces;
    bool is_called = false, has_event = false;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        const ucp_iface_t *iface = worker->ifaces[i];

        nudges[i] = (struct pollfd){uct_ext_iface(iface->uct)->nudge_fd, POLLIN, 0};
        events[i] =
            (struct pollfd){(watched & UCS_BIT(i)) ? ucp_iface_event_fd(iface) : -1, POLLIN, 0};
    }
    if (ppoll(fds, 1 + (2 * worker->num_ifaces), (deadline != UCS_TIME_INFINITY) ? &span : NULL,
              NULL) == 0) {
        return ucp_helper_stands_in(helper);
    }

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if (nudges[i].revents != 0) {
            uct_iface_nudge_drain(worker->ifaces[i]->uct);
            is_called = true;
        }
        has_event |= events[i].revents != 0;
    }
    if ((fds[0].revents != 0) && ucp_watchdog_take_expiry(&worker->watchdog)) {
        is_called = true;
    }
    if (!is_called && has_event && ucp_signal_is_armed(worker)) {
        usleep(UCP_HELPER_DEFERENCE_USEC);
    }
    return is_called || (has_event && (ucp_helper_watched(helper) != 0));
}

static void *ucp_helper_main(void *arg)
{
    ucp_helper_t *helper = arg;

    while (!ucp_helper_is_stopping(helper)) {
        if (!ucp_helper_stands_in(helper)) {
            helper->retry = 0;
        }
        if (ucp_helper_sleep(helper) && !ucp_helper_is_stopping(helper) &&
            !ucp_helper_visit(helper)) {
            ucs_diag(
                "membarrier() has begun to fail, so peers of worker %s will wait for its calls",
                helper->worker->name);
            break;
        }
    }
    return NULL;
}

static int ucp_helper_create_thread(ucp_helper_t *helper)
{
    sigset_t before;
    pthread_attr_t attr;

    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, UCP_HELPER_STACK_SIZE);
    ucs_sigmask_for_new_thread(&before);
    int err = pthread_create(&helper->thread, &attr, ucp_helper_main, helper);
    if (err == EINVAL) {
        /* The program's thread-local data does not fit in so small a stack. */
        err = pthread_create(&helper->thread, NULL, ucp_helper_main, helper);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attr);
    return err;
}

static void ucp_helper_on_context_cleanup(ucp_region_guard_t *guard)
{
    ucp_helper_stop(ucs_container_of(guard, ucp_worker_t, guard));
}

static bool ucp_helper_is_wanted(const ucp_worker_t *worker)
{
    bool has_peers = false;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        has_peers |= worker->ifaces[i]->is_net || worker->ifaces[i]->is_shm;
    }
    return has_peers && worker->context->config.helper;
}

ucs_status_t ucp_helper_start(ucp_worker_t *worker)
{
    if (!ucp_helper_is_wanted(worker)) {
        return UCS_OK;
    }

    ucp_helper_t *helper = malloc(sizeof(*helper));
    if (helper == NULL) {
        ucs_error("cannot create a worker: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    *helper = (ucp_helper_t){.worker = worker, .pid = getpid(), .deadline = UCS_TIME_INFINITY};

    ucs_status_t status = ucp_watchdog_init(worker);
    int err             = (status == UCS_OK) ? ucp_helper_create_thread(helper) : 0;
    if (err != 0) {
        ucs_warn("cannot start a helper thread (%s), so peers will wait while this process makes "
                 "no call; UCX_HELPER=n silences this",
                 strerror(err));
    }
    if ((status != UCS_OK) || (err != 0)) {
        ucp_watchdog_cleanup(worker);
        free(helper);
        return status;
    }
    pthread_setname_np(helper->thread, "weft-helper");
    worker->helper           = helper;
    worker->guard.on_cleanup = ucp_helper_on_context_cleanup;
    return UCS_OK;
}

void ucp_helper_stop(ucp_worker_t *worker)
{
    ucp_helper_t *helper = worker->helper;

    /* A forked child has no such thread, and shares the timer with its parent. */
    if ((helper != NULL) && (helper->pid == getpid())) {
        atomic_store_explicit(&helper->is_stopping, true, memory_order_relaxed);
        ucp_watchdog_call(&worker->watchdog);
        pthread_join(helper->thread, NULL);
    }
    ucp_lock_clear_detour(&worker->lock, UCP_DETOUR_HELPER);
    worker->helper = NULL;
    free(helper);
}
