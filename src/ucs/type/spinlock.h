/*
 * spinlock.h - locks for a few instructions. UCC inlines these layouts.
 *
 * It needs POSIX.1-2001, which strict ISO C hides.
 * To hold a recursive lock for longer, block an async context: its waiters sleep.
 */
#ifndef UCS_SPINLOCK_H
#define UCS_SPINLOCK_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <pthread.h>

BEGIN_C_DECLS

typedef struct ucs_spinlock {
    pthread_spinlock_t lock;
} ucs_spinlock_t;

typedef struct ucs_recursive_spinlock {
    ucs_spinlock_t super;
    int count;
    pthread_t owner;
} ucs_recursive_spinlock_t;

#define UCS_NO_THREAD ((pthread_t)-1)

/** Flags for a new lock. */
enum {
    UCS_SPINLOCK_FLAG_SHARED = UCS_BIT(0) /**< It lies in memory that processes share. */
};

static inline ucs_status_t ucs_spinlock_init(ucs_spinlock_t *spin, int flags)
{
    int scope =
        (flags & UCS_SPINLOCK_FLAG_SHARED) ? PTHREAD_PROCESS_SHARED : PTHREAD_PROCESS_PRIVATE;

    return (pthread_spin_init(&spin->lock, scope) == 0) ? UCS_OK : UCS_ERR_IO_ERROR;
}

static inline ucs_status_t ucs_recursive_spinlock_init(ucs_recursive_spinlock_t *spin, int flags)
{
    spin->owner = UCS_NO_THREAD;
    spin->count = 0;
    return ucs_spinlock_init(&spin->super, flags);
}

void ucs_spinlock_destroy(ucs_spinlock_t *lock);
void ucs_recursive_spinlock_destroy(ucs_recursive_spinlock_t *lock);

/** Returns whether it took the lock. */
static inline int ucs_spin_try_lock(ucs_spinlock_t *spin)
{
    return pthread_spin_trylock(&spin->lock) == 0;
}

static inline void ucs_spin_lock(ucs_spinlock_t *spin)
{
    pthread_spin_lock(&spin->lock);
}

static inline void ucs_spin_unlock(ucs_spinlock_t *spin)
{
    pthread_spin_unlock(&spin->lock);
}

/** Whether @a self, which is the calling thread, holds the lock. */
static inline int ucs_recursive_spin_is_owner(const ucs_recursive_spinlock_t *spin, pthread_t self)
{
    /* Relaxed: a thread can find its own id here only if it stored it. */
    return __atomic_load_n(&spin->owner, __ATOMIC_RELAXED) == self;
}

/** Returns whether it took the lock. */
static inline int ucs_recursive_spin_trylock(ucs_recursive_spinlock_t *spin)
{
    if (!ucs_recursive_spin_is_owner(spin, pthread_self()) && !ucs_spin_try_lock(&spin->super)) {
        return 0;
    }
    __atomic_store_n(&spin->owner, pthread_self(), __ATOMIC_RELAXED);
    ++spin->count;
    return 1;
}

static inline void ucs_recursive_spin_lock(ucs_recursive_spinlock_t *spin)
{
    if (!ucs_recursive_spin_is_owner(spin, pthread_self())) {
        ucs_spin_lock(&spin->super);
        __atomic_store_n(&spin->owner, pthread_self(), __ATOMIC_RELAXED);
    }
    ++spin->count;
}

static inline void ucs_recursive_spin_unlock(ucs_recursive_spinlock_t *spin)
{
    if (--spin->count == 0) {
        __atomic_store_n(&spin->owner, UCS_NO_THREAD, __ATOMIC_RELAXED);
        ucs_spin_unlock(&spin->super);
    }
}

END_C_DECLS

#endif
