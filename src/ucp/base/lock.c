/*
 * lock.c - the slow paths of a worker's lock; see lock.h.
 */
#include <ucp/base/lock.h>

#include <ucp/base/favour.h>
#include <ucp/base/watchdog.h>
#include <ucs/sys/barrier.h>

#include <sched.h>
#include <stdlib.h>

void ucp_lock_init(ucp_lock_t *lock, bool has_mutex, bool has_barrier)
{
    pthread_mutexattr_t attr;

    lock->has_mutex = has_mutex;
    lock->favour    = (has_mutex && has_barrier) ? ucp_favour_create() : NULL;
    atomic_init(&lock->detours, has_mutex ? UCP_DETOUR_MUTEX : 0);
    pthread_mutexattr_init(&attr);
    pthread_mutexattr_settype(&attr, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&lock->mutex, &attr);
    pthread_mutexattr_destroy(&attr);
}

void ucp_lock_cleanup(ucp_lock_t *lock)
{
    pthread_mutex_destroy(&lock->mutex);
    free(lock->favour);
}

static void ucp_lock_take_mutex(ucp_lock_t *lock)
{
    if (pthread_mutex_trylock(&lock->mutex) != 0) {
        atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
        pthread_mutex_lock(&lock->mutex);
        atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
    }
}

/* This call may not be one that polls, so the watchdog brings the helper back if none follows. */
static void ucp_lock_dismiss_helper(ucp_worker_t *worker)
{
    if (ucs_unlikely(ucp_lock_has_detour(&worker->lock, UCP_DETOUR_HELPER))) {
        ucp_lock_clear_detour(&worker->lock, UCP_DETOUR_HELPER);
        ucp_watchdog_start(worker);
    }
}

/* With the mutex: whether nobody holds the worker by favour either. */
static bool ucp_lock_end_favour(ucp_lock_t *lock)
{
    return (lock->favour == NULL) || ucp_favour_end(lock->favour);
}

static void ucp_lock_await_favourite(ucp_lock_t *lock)
{
    atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
    do {
        ucp_favour_await(lock->favour);
    } while (!ucp_favour_end(lock->favour));
    atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

/* A call has got the worker by its mutex. The favour comes last: it must find no helper to dismiss.
 */
static void ucp_lock_begin_call(ucp_worker_t *worker)
{
    ucp_lock_dismiss_helper(worker);
    if (worker->lock.favour != NULL) {
        ucp_favour_count_call(worker->lock.favour);
    }
}

static UCS_F_NOINLINE void ucp_lock_enter_by_mutex(ucp_worker_t *worker)
{
    ucp_lock_take_mutex(&worker->lock);
    if (!ucp_lock_end_favour(&worker->lock)) {
        ucp_lock_await_favourite(&worker->lock);
    }
    ucp_lock_begin_call(worker);
}

static UCS_F_ALWAYS_INLINE bool ucp_lock_enter_by_favour(ucp_lock_t *lock)
{
    return (lock->favour != NULL) && ucp_favour_enter(lock->favour);
}

bool ucp_lock_has_one_user(const ucp_lock_t *lock)
{
    return (lock->favour != NULL) && (ucp_favour_own_seat(lock->favour) != NULL) &&
           !lock->favour->is_shared;
}

void ucp_lock_leave(ucp_lock_t *lock)
{
    if ((lock->favour == NULL) || !ucp_favour_leave(lock->favour)) {
        pthread_mutex_unlock(&lock->mutex);
    }
}

void ucp_lock_detour(ucp_worker_t *worker)
{
    ucp_lock_t *lock = &worker->lock;

    if (lock->has_mutex) {
        if (!ucp_lock_enter_by_favour(lock)) {
            ucp_lock_enter_by_mutex(worker);
        }
    } else if (ucp_lock_has_detour(lock, UCP_DETOUR_HELPER)) {
        ucp_lock_take_mutex(lock);
        ucp_lock_dismiss_helper(worker);
        pthread_mutex_unlock(&lock->mutex);
    }
}

bool ucp_lock_detour_to_poll(ucp_worker_t *worker)
{
    ucp_lock_t *lock = &worker->lock;

    if (ucp_lock_enter_by_favour(lock)) {
        return true;
    }
    if (!lock->has_mutex || ucp_lock_has_detour(lock, UCP_DETOUR_HELPER)) {
        ucp_lock_detour(worker);
        return true;
    }

    /* A thread that polls gives way to those that have work, or it would win every time. */
    if (ucp_lock_is_wanted(lock)) {
        sched_yield();
    }
    if (pthread_mutex_trylock(&lock->mutex) == 0) {
        if (ucp_lock_end_favour(lock)) {
            ucp_lock_begin_call(worker);
            return true;
        }
        pthread_mutex_unlock(&lock->mutex);
    }
    ucp_lock_count_out(lock);
    sched_yield();
    return false;
}

ucs_status_t ucp_lock_take_for_helper(ucp_worker_t *worker)
{
    ucp_lock_t *lock    = &worker->lock;
    ucs_status_t status = UCS_OK;

    ucp_lock_take_mutex(lock);
    if (!ucp_lock_end_favour(lock)) {
        /* The helper tries again while this is set. The favourite's next call clears it. */
        ucp_lock_set_detour(lock, UCP_DETOUR_HELPER);
        status = UCS_ERR_BUSY;
    } else if (!ucp_lock_has_detour(lock, UCP_DETOUR_HELPER)) {
        ucp_lock_set_detour(lock, UCP_DETOUR_HELPER);
        /* The detour first, then the count. Pairs with the fence in ucp_lock_count_in(). */
        if (!lock->has_mutex && !ucs_barrier_threads()) {
            ucp_lock_clear_detour(lock, UCP_DETOUR_HELPER);
            status = UCS_ERR_UNSUPPORTED;
        }
    }
    /* The last call's work first. Pairs with the release in ucp_lock_count_out(). */
    if ((status == UCS_OK) && !lock->has_mutex &&
        (__atomic_load_n(&lock->depth, __ATOMIC_ACQUIRE) != 0)) {
        status = UCS_ERR_BUSY;
    }

    if (status != UCS_OK) {
        pthread_mutex_unlock(&lock->mutex);
    }
    return status;
}

void ucp_lock_release_from_helper(ucp_worker_t *worker)
{
    pthread_mutex_unlock(&worker->lock.mutex);
}
