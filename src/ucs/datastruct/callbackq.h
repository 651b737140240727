/*
 * callbackq.h - the functions that a worker calls on every progress.
 *
 * Programs inline the dispatch loop, so the array and its NULL terminator are part of the ABI.
 * The calls that change a queue are in callbackq_int.h.
 */
#ifndef UCS_CALLBACKQ_H
#define UCS_CALLBACKQ_H

#include <ucs/datastruct/list.h>
#include <ucs/type/status.h>

#include <stddef.h>

BEGIN_C_DECLS

/** How many callbacks the array can hold. */
#define UCS_CALLBACKQ_FAST_COUNT 7

/** An id that no callback has. */
#define UCS_CALLBACKQ_ID_NULL (-1)

/** Does some work, and returns the number of events that it handled. */
typedef unsigned (*ucs_callback_t)(void *arg);

/** The library's own part of a queue. */
typedef struct ucs_callbackq_priv ucs_callbackq_priv_t;

/** One call to make. */
typedef struct ucs_callbackq_elem {
    ucs_callback_t cb; /**< NULL ends the array. */
    void *arg;         /**< Passed to @a cb. */
} ucs_callbackq_elem_t;

/** A queue of callbacks. */
typedef struct ucs_callbackq {
    ucs_callbackq_elem_t fast_elems[UCS_CALLBACKQ_FAST_COUNT + 1]; /**< Called in order. */
    ucs_callbackq_priv_t *priv;                                    /**< Everything else. */
} ucs_callbackq_t;

/** Call the callbacks of @a cbq, from one thread at a time, and add up their results. */
static inline unsigned ucs_callbackq_dispatch(ucs_callbackq_t *cbq)
{
    unsigned events = 0;

    for (ucs_callbackq_elem_t *slot = cbq->fast_elems;; ++slot) {
        /* Function first, then argument. Pairs with the release in ucs_callbackq_publish(). */
        ucs_callback_t call = __atomic_load_n(&slot->cb, __ATOMIC_ACQUIRE);
        if (call == NULL) {
            return events;
        }
        events += call(slot->arg);
    }
}

END_C_DECLS

#endif
