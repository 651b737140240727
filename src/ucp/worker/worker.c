/*
 * worker.c - creating, destroying and querying a worker.
 */
#include <ucp/base/ep.h>

#include <ucp/am/am.h>
#include <ucp/wireup/wireup.h>
#include <ucs/debug/log.h>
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
    worker->is_shared    = worker->thread_mode == UCS_THREAD_MODE_MULTI;
    worker->client_id    = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, client_id, 0);
    worker->am.alignment = UCP_PARAM(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1);
    worker->report_leaks = !(flags & UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK);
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

/* All that cannot fail. */
static void ucp_worker_init(ucp_worker_t *worker, ucp_context_t *context)
{
    pthread_mutexattr_t attr;

    worker->context          = context;
    worker->features         = context->features;
    worker->uuid             = ucs_random_u64() | 1;
    worker->wakeup.epoll_fd  = -1;
    worker->wakeup.signal_fd = -1;
    ucs_list_head_init(&worker->active);
    ucs_list_head_init(&worker->readable);
    ucs_list_head_init(&worker->remains);
    ucs_list_head_init(&worker->kept);
    ucp_progress_init(worker);
    ucp_tag_match_init(worker);
    ucp_pairing_init(worker);

    pthread_mutexattr_init(&attr);
    pthread_mutexattr_settype(&attr, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&worker->lock, &attr);
    pthread_mutexattr_destroy(&attr);
}

static void ucp_worker_free(ucp_worker_t *worker)
{
    ucp_pairing_cleanup(worker);
    ucp_desc_put_all(&worker->descs, &worker->kept);
    ucp_desc_cache_cleanup(&worker->descs);
    ucs_handle_table_cleanup(&worker->eps);
    ucs_handle_table_cleanup(&worker->waiting);
    ucs_hash_cleanup(&worker->lanes);
    pthread_mutex_destroy(&worker->lock);
    free(worker->am.handlers);
    free(worker->bounce);
    free(worker);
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
    status = ucp_request_pool_init(worker);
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
    status = ucp_ifaces_open(worker, params);
    if (status != UCS_OK) {
        goto err_destroy_uct;
    }
    status = ucp_wakeup_init(worker, params);
    if (status == UCS_OK) {
        status = ucp_p2p_init(worker);
    }
    if (status != UCS_OK) {
        goto err_close_ifaces;
    }
    *worker_p = worker;
    return UCS_OK;

err_close_ifaces:
    ucp_wakeup_cleanup(worker);
    ucp_ifaces_close(worker);
err_destroy_uct:
    uct_worker_destroy(worker->uct);
err_cleanup_async:
    ucs_async_context_cleanup(&worker->async);
err_cleanup_pool:
    ucs_mpool_cleanup(&worker->requests, 0);
err_free:
    ucp_worker_free(worker);
    return status;
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    worker->is_ending = true;
    ucp_ep_destroy_all(worker);
    ucp_tag_match_cleanup(worker);
    if (worker->sockaddr != NULL) {
        ucp_sockaddr_cleanup(worker);
    }
    ucp_p2p_cleanup(worker);
    ucp_wakeup_cleanup(worker);
    ucp_ifaces_close(worker);
    uct_worker_destroy(worker->uct);
    ucs_async_context_cleanup(&worker->async);
    ucs_mpool_cleanup(&worker->requests, worker->report_leaks);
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

        ucp_worker_lock(worker);
        status = ucp_address_create(worker, ucp_worker_address_ifaces(worker, flags),
                                    &attr->address, &attr->address_length);
        ucp_worker_unlock(worker);
    }
    return status;
}
