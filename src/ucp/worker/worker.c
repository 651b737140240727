/*
 * worker.c - creating, destroying and querying a worker.
 */
#include <ucp/worker/worker.h>

#include <ucp/am/am.h>
#include <ucp/base/watchdog.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucp/wireup/wireup.h>
#include <ucp/xfer/xfer.h>
#include <ucs/sys/sys.h>

#include <stdlib.h>
#include <unistd.h>

#define UCP_WORKER_MAX_DEBUG_STRING 256

static ucs_status_t ucp_worker_take_params(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    const char *name = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_NAME, name, NULL);
    uint64_t flags   = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_FLAGS, flags, 0);

    worker->thread_mode =
        UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, thread_mode, UCS_THREAD_MODE_SINGLE);
    worker->client_id    = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, client_id, 0);
    worker->report_leaks = !(flags & UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK);
    ucp_am_init_worker(worker,
                       UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1));
    if (name != NULL) {
        ucs_strncpy_safe(worker->name, name, sizeof(worker->name));
    } else {
        snprintf(worker->name, sizeof(worker->name), "%.20s:%d", ucs_get_host_name(), getpid());
    }

    if (((unsigned)worker->thread_mode >= UCS_THREAD_MODE_LAST) ||
        !ucs_is_pow2(worker->am.alignment)) {
        ucs_error("a worker needs a valid thread mode, and an am_alignment that is a power of two");
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

static void ucp_worker_on_mail(void *arg)
{
    ucp_worker_t *worker = arg;

    ucp_signal_raise(worker);
    /* The mail first, then the detour. Pairs with the helper, which sets that and then polls. */
    atomic_thread_fence(memory_order_seq_cst);
    if (ucp_lock_has_detour(&worker->lock, UCP_DETOUR_HELPER)) {
        ucp_watchdog_call(&worker->watchdog);
    }
}

static void ucp_worker_on_user_mail(void *arg)
{
    ucp_worker_t *worker = arg;

    ucp_lock_set_detour(&worker->lock, UCP_DETOUR_CHORES);
    ucp_signal_raise(worker);
}

/* All that cannot fail. */
static void ucp_worker_init(ucp_worker_t *worker, ucp_context_t *context)
{
    worker->context         = context;
    worker->features        = context->features;
    worker->messages        = ucp_messages;
    worker->uuid            = ucs_random_u64() | 1;
    worker->wakeup.epoll_fd = -1;
    worker->signal_fd       = -1;
    worker->watchdog.fd     = -1;
    worker->process.pid     = getpid();
    ucs_strncpy_safe(worker->process.host, ucs_get_host_name(), sizeof(worker->process.host));
    ucs_list_head_init(&worker->kept);
    ucs_list_head_init(&worker->listeners);
    ucs_list_head_init(&worker->postponed);
    ucp_link_init_worker(worker);
    ucp_tag_init_worker(worker);
    ucp_stream_init_worker(worker);
    ucp_rma_init_worker(worker);
    ucp_progress_init(worker);
}

static void ucp_worker_free(ucp_worker_t *worker)
{
    ucp_am_cleanup_worker(worker);
    ucp_xfer_cleanup_worker(worker);
    ucp_link_cleanup_worker(worker);
    ucp_desc_put_all(&worker->descs, &worker->kept);
    ucp_desc_cache_cleanup(&worker->descs);
    ucp_ep_store_cleanup(worker);
    ucs_handle_table_cleanup(&worker->eps);
    free(worker);
}

/* Undoes ucp_worker_open(), however far that came. The helper has stopped. */
static void ucp_worker_close(ucp_worker_t *worker)
{
    ucp_region_guard_detach(&worker->context->regions, &worker->guard);
    ucp_wireup_cleanup_worker(worker);
    ucp_watchdog_cleanup(worker);
    ucp_wakeup_cleanup(worker);
    ucp_ifaces_close(worker);
    ucs_mailbox_cleanup(&worker->user_mail);
    ucs_mailbox_cleanup(&worker->mail);
    ucp_lock_cleanup(&worker->lock);
}

static ucs_status_t ucp_worker_open(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucp_context_t *context = worker->context;

    ucp_lock_init(&worker->lock,
                  (worker->thread_mode == UCS_THREAD_MODE_MULTI) ||
                      (context->config.helper && !context->regions.has_barrier),
                  context->regions.has_barrier);
    ucs_mailbox_init(&worker->mail, &worker->uct->progress_q, ucp_worker_on_mail, worker);
    ucs_mailbox_init(&worker->user_mail, NULL, ucp_worker_on_user_mail, worker);

    ucs_status_t status = ucp_ifaces_open(worker, params);
    if (status == UCS_OK) {
        status = ucp_wakeup_init(worker, params);
    }
    if (status == UCS_OK) {
        status = ucp_p2p_init(worker);
    }
    if (status == UCS_OK) {
        status = ucp_helper_start(worker);
    }
    if (status == UCS_OK) {
        status = ucp_status_start(worker);
    }
    ucp_region_guard_attach(&context->regions, &worker->guard);
    if (status != UCS_OK) {
        ucp_helper_stop(worker);
        ucp_worker_close(worker);
    }
    return status;
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p)
{
    ucp_worker_t *worker = calloc(1, sizeof(*worker));

    if (worker == NULL) {
        ucs_error("cannot create a worker: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    ucp_worker_init(worker, context);

    ucs_status_t status = ucp_worker_take_params(worker, params);
    if (status != UCS_OK) {
        goto err_free;
    }
    status = ucp_request_pools_init(worker);
    if (status != UCS_OK) {
        goto err_free;
    }
    status = ucs_async_context_init(&worker->async, UCS_ASYNC_MODE_THREAD);
    if (status != UCS_OK) {
        goto err_cleanup_pool;
    }
    status = uct_worker_create(&worker->async, UCS_THREAD_MODE_SERIALIZED, &worker->uct);
    if (status != UCS_OK) {
        goto err_cleanup_async;
    }
    status = ucp_worker_open(worker, params);
    if (status != UCS_OK) {
        goto err_destroy_uct;
    }
    *worker_p = worker;
    return UCS_OK;

err_destroy_uct:
    uct_worker_destroy(worker->uct);
err_cleanup_async:
    ucs_async_context_cleanup(&worker->async);
err_cleanup_pool:
    ucp_request_pools_cleanup(worker);
err_free:
    ucp_worker_free(worker);
    return status;
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    ucp_helper_stop(worker);
    ucp_status_stop(worker);
    worker->driver           = UCP_DRIVER_DESTRUCTOR;
    worker->progress.is_busy = true;
    ucp_link_update_shortcut(worker);

    ucp_request_run_postponed(worker);
    ucp_close_all(worker);
    ucp_explain_use(worker);
    ucp_listeners_destroy(worker);
    ucp_tag_cleanup_worker(worker);
    ucp_worker_close(worker);
    uct_worker_destroy(worker->uct);
    ucs_async_context_cleanup(&worker->async);
    ucp_request_pools_cleanup(worker);
    ucp_worker_free(worker);
}

static uint64_t ucp_worker_address_ifaces(const ucp_worker_t *worker, uint32_t flags)
{
    uint64_t ifaces = 0;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if (!(flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY) ||
            (worker->ifaces[i]->resource->desc.dev_type == UCT_DEVICE_TYPE_NET)) {
            ifaces |= UCS_BIT(i);
        }
    }
    return ifaces;
}

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr)
{
    ucs_status_t status = UCS_OK;

    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_THREAD_MODE) {
        attr->thread_mode = worker->thread_mode;
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER) {
        attr->max_am_header = (worker->features & UCP_FEATURE_AM) ? UCP_AM_MAX_HEADER : 0;
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_NAME) {
        ucs_strncpy_safe(attr->name, worker->name, sizeof(attr->name));
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING) {
        attr->max_debug_string = UCP_WORKER_MAX_DEBUG_STRING;
    }
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS) {
        uint32_t flags = UCP_PARAM(attr, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS, address_flags, 0);

        /* With no lock, as programs ask from any thread: the interfaces never change. */
        status = ucp_address_create(worker, ucp_worker_address_ifaces(worker, flags),
                                    &attr->address, &attr->address_length);
    }
    return status;
}
