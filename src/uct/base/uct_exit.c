/*
 * uct_exit.c - see uct_exit.h.
 */
#include <uct/base/uct_exit.h>

#include <ucs/debug/log.h>

#include <pthread.h>
#include <unistd.h>

#define UCT_EXIT_POLL_USEC 1000
#define UCT_EXIT_LOCK_USEC 50
#define UCT_EXIT_LOCK_WAIT ucs_time_from_sec(1)

static pthread_mutex_t uct_exit_mutex  = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_link_t uct_exit_guards = {&uct_exit_guards, &uct_exit_guards};

static void uct_exit_lock(void)
{
    pthread_mutex_lock(&uct_exit_mutex);
}

static void uct_exit_unlock(void)
{
    pthread_mutex_unlock(&uct_exit_mutex);
}

void uct_exit_guard_add(uct_exit_guard_t *guard)
{
    guard->pid = getpid();
    uct_exit_lock();
    ucs_list_add_tail(&uct_exit_guards, &guard->link);
    uct_exit_unlock();
}

void uct_exit_guard_remove(uct_exit_guard_t *guard)
{
    uct_exit_lock();
    ucs_list_del(&guard->link);
    uct_exit_unlock();
}

static bool uct_exit_is_delayed(uct_exit_guard_t *guard)
{
    /* This thread has the lock if it exits from a handler, with the interface in any state. */
    if ((guard->pid != getpid()) || ucs_async_is_blocked(guard->async)) {
        return false;
    }
    /* Another thread may be stuck in a callback, and never let go. */
    for (ucs_time_t end = ucs_get_time() + UCT_EXIT_LOCK_WAIT; !ucs_async_try_block(guard->async);
         usleep(UCT_EXIT_LOCK_USEC)) {
        if (ucs_get_time() >= end) {
            return false;
        }
    }

    bool delays = guard->delays(guard);
    ucs_async_unblock(guard->async);
    return delays;
}

/* The async thread is still there to write and to dial, since its library is unloaded later. */
__attribute__((destructor)) static void uct_exit_wait(void)
{
    ucs_time_t start = ucs_get_time();
    struct timespec deadline;
    uct_exit_guard_t *guard;

    /* This thread has the lock if it exits from a signal handler. */
    clock_gettime(CLOCK_REALTIME, &deadline);
    ++deadline.tv_sec;
    if (pthread_mutex_timedlock(&uct_exit_mutex, &deadline) != 0) {
        return;
    }
    ucs_list_for_each (guard, &uct_exit_guards, link) {
        while (uct_exit_is_delayed(guard)) {
            if (ucs_time_to_sec(ucs_get_time() - start) >= guard->patience) {
                ucs_diag("exiting although a peer has not taken everything in %g s (%s)",
                         guard->patience, guard->limit_name);
                break;
            }
            usleep(UCT_EXIT_POLL_USEC);
        }
    }
    uct_exit_unlock();
}

__attribute__((constructor)) static void uct_exit_init(void)
{
    pthread_atfork(uct_exit_lock, uct_exit_unlock, uct_exit_unlock);
}
