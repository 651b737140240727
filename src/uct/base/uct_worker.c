/*
 * uct_worker.c - creating a worker, and adding the user's own callbacks to its progress.
 */
#include <uct/base/uct_worker.h>

#include <ucs/debug/log.h>

#include <stdlib.h>

ucs_status_t uct_worker_create(ucs_async_context_t *async, ucs_thread_mode_t thread_mode,
                               uct_worker_h *worker_p)
{
    uct_base_worker_t *worker = malloc(sizeof(*worker));
    if (worker == NULL) {
        ucs_error("cannot allocate a worker");
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = ucs_callbackq_init(&worker->super.progress_q);
    if (status != UCS_OK) {
        goto err_free;
    }

    worker->async      = async;
    worker->owns_async = (async == NULL);
    if (worker->owns_async) {
        status = ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &worker->async);
        if (status != UCS_OK) {
            goto err_cleanup_queue;
        }
    }

    *worker_p = &worker->super;
    return UCS_OK;

err_cleanup_queue:
    ucs_callbackq_cleanup(&worker->super.progress_q);
err_free:
    free(worker);
    return status;
}

void uct_worker_destroy(uct_worker_h tl_worker)
{
    uct_base_worker_t *worker = (uct_base_worker_t *)tl_worker;

    if (worker->owns_async) {
        ucs_async_context_destroy(worker->async);
    }
    ucs_callbackq_cleanup(&worker->super.progress_q);
    free(worker);
}

void uct_worker_progress_register_safe(uct_worker_h worker, ucs_callback_t func, void *arg,
                                       unsigned flags, uct_worker_cb_id_t *id_p)
{
    UCS_ASYNC_BLOCK(uct_worker_async(worker));
    if (*id_p == UCS_CALLBACKQ_ID_NULL) {
        *id_p = (flags & UCS_CALLBACKQ_FLAG_ONESHOT)
                    ? ucs_callbackq_add_once(&worker->progress_q, func, arg)
                    : ucs_callbackq_add(&worker->progress_q, func, arg);
    }
    UCS_ASYNC_UNBLOCK(uct_worker_async(worker));
}

void uct_worker_progress_unregister_safe(uct_worker_h worker, uct_worker_cb_id_t *id_p)
{
    UCS_ASYNC_BLOCK(uct_worker_async(worker));
    if (*id_p != UCS_CALLBACKQ_ID_NULL) {
        ucs_callbackq_remove(&worker->progress_q, *id_p);
        *id_p = UCS_CALLBACKQ_ID_NULL;
    }
    UCS_ASYNC_UNBLOCK(uct_worker_async(worker));
}
