/*
 * spinlock.h - locks for a few instructions, within one process. UCC inlines these layouts.
 *
 * To hold a recursive lock for longer, block an async context: its waiters sleep.
 */
#ifndef UCS_SPINLOCK_H
#define UCS_SPINLOCK_H

#include <ucs/sys/compiler.h>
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

void ucs_spinlock_init(ucs_spinlock_t *lock);
void ucs_spinlock_destroy(ucs_spinlock_t *lock);
void ucs_recursive_spinlock_init(ucs_recursive_spinlock_t *lock);
void ucs_recursive_spinlock_destroy(ucs_recursive_spinlock_t *lock);

static inline void ucs_spin_lock(ucs_spinlock_t *spin)
{
    pthread_spin_lock(&spin->lock);
}

static inline void ucs_spin_unlock(ucs_spinlock_t *spin)
{
    pthread_spin_unlock(&spin->lock);
}

static inline void ucs_recursive_spin_lock(ucs_recursive_spinlock_t *spin)
{
    /* Relaxed: a thread can find its own id here only if it stored it. */
    if (__atomic_load_n(&spin->owner, __ATOMIC_RELAXED) != pthread_self()) {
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
