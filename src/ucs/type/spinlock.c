/*
 * spinlock.c - creating and destroying spinlocks.
 */
#include <ucs/type/spinlock.h>

#include <ucs/debug/log.h>

void ucs_spinlock_init(ucs_spinlock_t *lock)
{
    pthread_spin_init(&lock->lock, PTHREAD_PROCESS_PRIVATE);
}

void ucs_spinlock_destroy(ucs_spinlock_t *lock)
{
    pthread_spin_destroy(&lock->lock);
}

void ucs_recursive_spinlock_init(ucs_recursive_spinlock_t *lock)
{
    *lock = (ucs_recursive_spinlock_t){.owner = UCS_NO_THREAD};
    ucs_spinlock_init(&lock->super);
}

void ucs_recursive_spinlock_destroy(ucs_recursive_spinlock_t *lock)
{
    if (lock->count != 0) {
        ucs_warn("lock %p is destroyed while it is held", lock);
    }
    ucs_spinlock_destroy(&lock->super);
}
