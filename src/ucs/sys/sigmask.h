/*
 * sigmask.h - the signal mask of the library's own threads.
 */
#ifndef UCS_SIGMASK_H
#define UCS_SIGMASK_H

#include <pthread.h>
#include <signal.h>

/**
 * Block the program's signals, so that a thread made now takes none of them. Faults stay open: a
 * blocked one kills the process without running any handler, and so without a backtrace.
 */
static inline void ucs_sigmask_for_new_thread(sigset_t *saved)
{
    sigset_t blocked;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, saved);
}

#endif
