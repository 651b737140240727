/*
 * barrier.h - memory barriers that one thread makes other threads execute.
 *
 * Two threads that each store one word and then load the other's need a full fence on both sides.
 * If one side runs rarely, it can pay for both with a call from here. The frequent side then needs
 * only atomic_signal_fence() between its store and its load.
 */
#ifndef UCS_BARRIER_H
#define UCS_BARRIER_H

#include <ucs/sys/compiler.h>

#include <stdbool.h>

BEGIN_C_DECLS

/**
 * Prepare this process for ucs_barrier_threads(). False if the kernel refuses.
 *
 * The first call in a process that has several threads sleeps for some milliseconds. A later call
 * is one short system call, and gives the right answer in a forked child too.
 */
bool ucs_barrier_init(void);

/**
 * Make every running thread of this process execute a full barrier before this call returns. False
 * if the kernel refuses, as it does until ucs_barrier_init() has succeeded.
 */
bool ucs_barrier_threads(void);

END_C_DECLS

#endif
