/*
 * signal.h - waking a user who sleeps on a worker's descriptor.
 */
#ifndef UCP_SIGNAL_H
#define UCP_SIGNAL_H

#include <ucp/base/worker.h>

#include <sys/eventfd.h>

/* Wakes the worker if it can sleep at all. Any thread may call it. */
static inline void ucp_signal_raise(ucp_worker_t *worker)
{
    if (worker->signal_fd >= 0) {
        /* Relaxed: only a hint for a wait that polls. The descriptor is what counts. */
        atomic_store_explicit(&worker->is_signalled, true, memory_order_relaxed);
        eventfd_write(worker->signal_fd, 1); /* fails only if it is signalled already */
    }
}

static inline bool ucp_signal_is_armed(const ucp_worker_t *worker)
{
    /* Relaxed: it is written only with the worker held. */
    return atomic_load_explicit(&worker->is_armed, memory_order_relaxed);
}

static inline void ucp_signal_set_armed(ucp_worker_t *worker, bool is_armed)
{
    atomic_store_explicit(&worker->is_armed, is_armed, memory_order_relaxed);
}

/* There is something new to wait for, so a thread that has armed the worker must do so again. */
static inline void ucp_signal_disarm(ucp_worker_t *worker)
{
    if (ucs_unlikely(ucp_signal_is_armed(worker))) {
        ucp_signal_set_armed(worker, false);
        ucp_signal_raise(worker);
    }
}

#endif
