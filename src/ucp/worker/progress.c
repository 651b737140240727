/*
 * progress.c - the progress call: poll the transports, serve endpoints, and share the CPU.
 */
#include <ucp/base/ep.h>

#include <ucs/debug/log.h>

#include <sched.h>
#include <sys/resource.h>

/*
 * A worker that has polled in vain for a while yields, and learns from what happened. If nobody
 * else ran, the CPU is its own, and it waits longer next time. If it was gone briefly, it shares
 * the CPU with others that poll, probably its peers, and from then on it yields early. If it was
 * gone for a time slice, its neighbour computes, and would take a slice for every message if
 * offered one.
 */
#define UCP_YIELD_SWITCH_NS       1500 /* less is too short for another thread to have run */
#define UCP_YIELD_SLICE_NS        900000
#define UCP_YIELD_MIN_PATIENCE_NS 20000UL
#define UCP_YIELD_MAX_PATIENCE_NS 640000UL
#define UCP_YIELD_MIN_POLLS       32U
#define UCP_YIELD_MAX_POLLS       512U /* between looks at the clock */

void ucp_progress_init(ucp_worker_t *worker)
{
    worker->send_credit    = UCP_SEND_CREDIT;
    worker->yield_polls    = UCP_YIELD_MAX_POLLS;
    worker->yield_patience = UCP_YIELD_MIN_PATIENCE_NS;
    ucs_list_head_init(&worker->scheduled);
}

/* Whether this thread has lost its CPU since the last call. A slow system call is no proof. */
static bool ucp_progress_was_switched(ucp_worker_t *worker)
{
    long before = worker->num_switches;
    struct rusage usage;

    if (getrusage(RUSAGE_THREAD, &usage) != 0) {
        return true;
    }
    worker->num_switches = usage.ru_nivcsw;
    return worker->num_switches != before;
}

static UCS_F_NOINLINE void ucp_progress_yield(ucp_worker_t *worker)
{
    ucs_time_t start = ucs_get_time();
    bool is_patient  = worker->yield_polls == UCP_YIELD_MAX_POLLS;

    if (worker->idle_polls == worker->yield_polls) {
        worker->idle_since = start;
    }
    if (!worker->context->config.yield ||
        (is_patient && (start - worker->idle_since < worker->yield_patience))) {
        return;
    }

    ucp_worker_unlock(worker);
    sched_yield();
    ucs_time_t away = ucs_get_time() - start;
    ucp_worker_lock(worker);

    worker->idle_polls = 0;
    if ((away >= UCP_YIELD_SWITCH_NS) && ucp_progress_was_switched(worker)) {
        worker->yield_polls =
            (away < UCP_YIELD_SLICE_NS) ? UCP_YIELD_MIN_POLLS : UCP_YIELD_MAX_POLLS;
        worker->yield_patience = UCP_YIELD_MIN_PATIENCE_NS;
    } else if (is_patient) {
        worker->yield_patience = ucs_min(worker->yield_patience * 2, UCP_YIELD_MAX_PATIENCE_NS);
    } else {
        worker->yield_polls *= 2;
    }
}

/* An endpoint that asks for more goes to the back, and waits for the next call. */
static UCS_F_NOINLINE unsigned ucp_progress_serve(ucp_worker_t *worker)
{
    unsigned count = 0;

    worker->service_due = false;
    for (unsigned left = worker->num_scheduled; (left > 0) && (worker->num_scheduled > 0); left--) {
        ucp_ep_t *ep = ucs_list_head(&worker->scheduled, ucp_ep_t, service_link);

        ucp_ep_unschedule(ep);
        count += ucp_ep_service(ep);
    }
    return count;
}

static UCS_F_ALWAYS_INLINE unsigned ucp_progress(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->is_busy)) {
        return 0; /* called from a callback */
    }

    worker->is_busy     = true;
    worker->send_credit = UCP_SEND_CREDIT;
    unsigned count      = uct_worker_progress(worker->uct);
    if (worker->service_delay > 0) {
        worker->service_delay--;
    } else if (worker->num_scheduled > 0) {
        count += ucp_progress_serve(worker);
    }
    worker->is_busy = false;

    if (count > 0) {
        worker->idle_polls  = 0;
        worker->send_credit = UCP_SEND_CREDIT; /* what it used is not the user's next send's */
    } else if (ucs_unlikely((++worker->idle_polls & (worker->yield_polls - 1)) == 0)) {
        ucp_progress_yield(worker);
    }
    return count;
}

void ucp_worker_lock_shared(ucp_worker_t *worker)
{
    if (pthread_mutex_trylock(&worker->lock) != 0) {
        /* Only a hint to the threads that poll; the mutex does the ordering. */
        atomic_fetch_add_explicit(&worker->lock_waiters, 1, memory_order_relaxed);
        pthread_mutex_lock(&worker->lock);
        atomic_fetch_sub_explicit(&worker->lock_waiters, 1, memory_order_relaxed);
    }
}

/* A thread that polls gives way to those that have work, or it would win the lock every time. */
static UCS_F_NOINLINE unsigned ucp_progress_shared(ucp_worker_t *worker)
{
    bool has_waiters = atomic_load_explicit(&worker->lock_waiters, memory_order_relaxed) > 0;

    if (has_waiters) {
        sched_yield();
    }
    if (pthread_mutex_trylock(&worker->lock) != 0) {
        sched_yield();
        return 0;
    }

    unsigned count = ucp_progress(worker);
    pthread_mutex_unlock(&worker->lock);
    return count;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    return ucs_unlikely(worker->is_shared) ? ucp_progress_shared(worker) : ucp_progress(worker);
}

ucs_status_t ucp_worker_await(ucp_worker_t *worker, ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_ERR_NO_PROGRESS;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    ucp_worker_lock(worker);
    bool is_in_callback = worker->is_busy;
    ucp_worker_unlock(worker);

    if (is_in_callback) {
        ucs_error("a blocking call cannot wait inside a callback; its operation goes on");
    } else {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            ucp_worker_progress(worker);
        }
    }
    ucp_request_free(request);
    return status;
}
