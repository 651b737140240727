/*
 * uct_worker.h - a progress queue, and the async context that guards what hangs from it.
 */
#ifndef UCT_WORKER_H
#define UCT_WORKER_H

#include <ucs/async/async.h>
#include <ucs/datastruct/callbackq_int.h>
#include <uct/api/uct_ext.h>

BEGIN_C_DECLS

typedef struct uct_base_worker {
    uct_worker_t super;
    ucs_async_context_t *async; /**< Never NULL. */
    bool owns_async;            /**< The user gave none. */
} uct_base_worker_t;

static inline ucs_async_context_t *uct_worker_async(uct_worker_h worker)
{
    return ((uct_base_worker_t *)worker)->async;
}

END_C_DECLS

#endif
