/*
 * lock.h - who holds a worker: one of the user's calls, or the helper.
 *
 * A call counts itself in and looks at one byte, with no atomic instruction. The helper pays for
 * both sides: it sets that byte, has the kernel run a barrier on every thread, and holds the worker
 * if it then finds no call counted. A call that finds the byte set waits on the mutex, which the
 * helper has for as long as it works, and clears the byte.
 *
 * In UCS_THREAD_MODE_MULTI, and where the kernel has no such barrier, every call takes the mutex,
 * except for those of a thread that has a shared worker to itself (favour.h).
 * Either way the lock is recursive, since the user's callbacks call back in.
 */
#ifndef UCP_LOCK_H
#define UCP_LOCK_H

#include <ucp/base/worker.h>

/* Why a call cannot simply go ahead. */
enum {
    UCP_DETOUR_MUTEX  = UCS_BIT(0),
    UCP_DETOUR_HELPER = UCS_BIT(1), /* the helper has asked for the worker since the last call */
    UCP_DETOUR_CHORES = UCS_BIT(2)  /* the helper or the async thread has left work for progress */
};

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)

/* The same as the portable pair below, in four instructions where compilers take nine. */
static UCS_F_ALWAYS_INLINE bool ucp_lock_count_in(ucp_lock_t *lock)
{
    bool is_clear;

    __asm__ volatile("incl %1\n\tcmpb $0, %2"
                     : "=@cce"(is_clear), "+m"(lock->depth)
                     : "m"(*(const unsigned char *)&lock->detours)
                     : "memory");
    return ucs_likely(is_clear);
}

static UCS_F_ALWAYS_INLINE void ucp_lock_count_out(ucp_lock_t *lock)
{
    __asm__ volatile("decl %0" : "+m"(lock->depth) : : "memory", "cc");
}

#else

/* Begins a call. False if there is a detour, which the caller must take before it goes on. */
static UCS_F_ALWAYS_INLINE bool ucp_lock_count_in(ucp_lock_t *lock)
{
    __atomic_store_n(&lock->depth, __atomic_load_n(&lock->depth, __ATOMIC_RELAXED) + 1,
                     __ATOMIC_RELAXED);
    /* The count first, then the detours. Pairs with the barrier in ucp_lock_take_for_helper(). */
    atomic_signal_fence(memory_order_seq_cst);
    return ucs_likely(atomic_load_explicit(&lock->detours, memory_order_relaxed) == 0);
}

static UCS_F_ALWAYS_INLINE void ucp_lock_count_out(ucp_lock_t *lock)
{
    /* The call's work first. Pairs with the acquire in ucp_lock_take_for_helper(). */
    __atomic_store_n(&lock->depth, __atomic_load_n(&lock->depth, __ATOMIC_RELAXED) - 1,
                     __ATOMIC_RELEASE);
}

#endif

void ucp_lock_init(ucp_lock_t *lock, bool has_mutex, bool has_barrier);
void ucp_lock_cleanup(ucp_lock_t *lock);

/* After ucp_lock_count_in() has said no: waits until this thread holds the worker. */
void ucp_lock_detour(ucp_worker_t *worker);

/* Whether the caller is the favourite, and no other thread has ever made a call. */
bool ucp_lock_has_one_user(const ucp_lock_t *lock);

/* Ends a call's hold on a worker that has a mutex. */
void ucp_lock_leave(ucp_lock_t *lock);

/* As ucp_lock_detour(), for a thread that only polls. False, and counted out, if another one has
 * the worker. */
bool ucp_lock_detour_to_poll(ucp_worker_t *worker);

/*
 * UCS_OK if the helper now holds the worker, UCS_ERR_BUSY while a call of the user's does, and
 * UCS_ERR_UNSUPPORTED if the kernel has begun to refuse the barrier.
 */
ucs_status_t ucp_lock_take_for_helper(ucp_worker_t *worker);
void ucp_lock_release_from_helper(ucp_worker_t *worker);

static inline bool ucp_lock_has_detour(const ucp_lock_t *lock, unsigned detour)
{
    /* Relaxed: the mutex, or the mailbox's, orders whatever the detour leads to. */
    return atomic_load_explicit(&lock->detours, memory_order_relaxed) & detour;
}

/* Any thread may set a detour. */
static inline void ucp_lock_set_detour(ucp_lock_t *lock, unsigned detour)
{
    atomic_fetch_or(&lock->detours, detour);
}

static inline void ucp_lock_clear_detour(ucp_lock_t *lock, unsigned detour)
{
    atomic_fetch_and(&lock->detours, ~detour);
}

/* Whether another thread waits for the worker. Only a hint; the mutex does the ordering. */
static inline bool ucp_lock_is_wanted(const ucp_lock_t *lock)
{
    return atomic_load_explicit(&lock->waiters, memory_order_relaxed) > 0;
}

static UCS_F_ALWAYS_INLINE void ucp_worker_lock(ucp_worker_t *worker)
{
    if (!ucp_lock_count_in(&worker->lock)) {
        ucp_lock_detour(worker);
    }
}

static UCS_F_ALWAYS_INLINE void ucp_worker_unlock(ucp_worker_t *worker)
{
    ucp_lock_count_out(&worker->lock);
    if (ucs_unlikely(worker->lock.has_mutex)) {
        ucp_lock_leave(&worker->lock);
    }
}

#endif
