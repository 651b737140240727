/*
 * progress.c - the progress call: poll the transports, serve endpoints, and share the CPU.
 */
#include <ucp/worker/worker.h>

#include <ucp/link/send.h>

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
    worker->progress.yield_polls    = UCP_YIELD_MAX_POLLS;
    worker->progress.yield_patience = UCP_YIELD_MIN_PATIENCE_NS;
}

/* Whether this thread has lost its CPU since the last call. A slow system call is no proof. */
static bool ucp_progress_was_switched(ucp_worker_t *worker)
{
    long before = worker->progress.num_switches;
    struct rusage usage;

    if (getrusage(RUSAGE_THREAD, &usage) != 0) {
        return true;
    }
    worker->progress.num_switches = usage.ru_nivcsw;
    return worker->progress.num_switches != before;
}

static UCS_F_NOINLINE void ucp_progress_yield(ucp_worker_t *worker)
{
    ucs_time_t start = ucs_get_time();
    bool is_patient  = worker->progress.yield_polls == UCP_YIELD_MAX_POLLS;

    ucp_status_on_idle(worker, start);
    if (worker->progress.idle_polls == worker->progress.yield_polls) {
        worker->progress.idle_since = start;
    }
    if (!worker->context->config.yield ||
        (is_patient && (start - worker->progress.idle_since < worker->progress.yield_patience))) {
        return;
    }

    ucp_worker_unlock(worker);
    sched_yield();
    ucs_time_t away = ucs_get_time() - start;
    ucp_worker_lock(worker);

    worker->progress.idle_polls = 0;
    if ((away >= UCP_YIELD_SWITCH_NS) && ucp_progress_was_switched(worker)) {
        worker->progress.yield_polls =
            (away < UCP_YIELD_SLICE_NS) ? UCP_YIELD_MIN_POLLS : UCP_YIELD_MAX_POLLS;
        worker->progress.yield_patience = UCP_YIELD_MIN_PATIENCE_NS;
    } else if (is_patient) {
        worker->progress.yield_patience =
            ucs_min(worker->progress.yield_patience * 2, UCP_YIELD_MAX_PATIENCE_NS);
    } else {
        worker->progress.yield_polls *= 2;
    }
}

static UCS_F_ALWAYS_INLINE unsigned ucp_progress_poll(ucp_worker_t *worker)
{
    worker->progress.is_busy = true;
    ucp_send_refill_credit(worker);
    unsigned count = uct_worker_progress(worker->uct);
    if (ucp_schedule_tick(worker)) {
        count += ucp_service_round(worker);
    }
    worker->progress.is_busy = false;
    return count;
}

unsigned ucp_progress_once(ucp_worker_t *worker)
{
    return ucp_progress_poll(worker);
}

static UCS_F_ALWAYS_INLINE unsigned ucp_progress(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->progress.is_busy)) {
        return 0; /* called from a callback */
    }

    unsigned count = ucp_progress_poll(worker);
    if (count > 0) {
        worker->progress.idle_polls = 0;
        ucp_send_refill_credit(worker); /* what it used is not the user's next send's */
    } else if (ucs_unlikely((++worker->progress.idle_polls & (worker->progress.yield_polls - 1)) ==
                            0)) {
        ucp_progress_yield(worker);
    }
    return count;
}

/* What only the user's thread may do. It is older than anything that polling will find. */
static unsigned ucp_progress_do_chores(ucp_worker_t *worker)
{
    if (!ucp_lock_has_detour(&worker->lock, UCP_DETOUR_CHORES) || worker->progress.is_busy) {
        return 0;
    }

    /* It counts as an event, or a user who looked just before it would go to sleep. */
    unsigned count = worker->progress.has_news;

    ucp_lock_clear_detour(&worker->lock, UCP_DETOUR_CHORES);
    worker->progress.has_news = false;
    worker->bytes_set_aside   = 0;
    worker->progress.is_busy  = true;
    count += ucp_request_run_postponed(worker);
    count += ucs_mailbox_run(&worker->user_mail);
    worker->progress.is_busy = false;

    if (ucs_mailbox_has_mail(&worker->user_mail)) {
        ucp_lock_set_detour(&worker->lock, UCP_DETOUR_CHORES);
    }
    return count;
}

static UCS_F_FLATTEN UCS_F_NOINLINE unsigned ucp_progress_detour(ucp_worker_t *worker)
{
    if (!ucp_lock_detour_to_poll(worker)) {
        return 0;
    }

    unsigned count = ucp_progress_do_chores(worker);
    count += ucp_progress(worker);
    ucp_worker_unlock(worker);
    return count;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    if (!ucp_lock_count_in(&worker->lock)) {
        return ucp_progress_detour(worker);
    }

    unsigned count = ucp_progress(worker);
    ucp_lock_count_out(&worker->lock);
    return count;
}

ucs_status_t ucp_progress_await(ucp_worker_t *worker, ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_ERR_NO_PROGRESS;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    ucp_worker_lock(worker);
    bool is_in_callback = worker->progress.is_busy;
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
