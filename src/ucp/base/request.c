/*
 * request.c - the pool of requests, their callbacks, and the calls that take a request.
 */
#include <ucp/base/request.h>

#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>
#include <ucs/debug/log.h>

static ucp_request_t *ucp_request_of_handle(void *request)
{
    return (ucp_request_t *)request - 1;
}

static const ucp_context_t *ucp_request_pool_context(ucs_mpool_t *pool)
{
    return ucs_container_of(pool, ucp_worker_t, requests)->context;
}

static void ucp_request_obj_init(ucs_mpool_t *pool, void *obj, void *chunk)
{
    const ucp_context_t *context = ucp_request_pool_context(pool);

    if (context->request.init != NULL) {
        context->request.init((ucp_request_t *)obj + 1);
    }
}

static void ucp_request_obj_cleanup(ucs_mpool_t *pool, void *obj)
{
    const ucp_context_t *context = ucp_request_pool_context(pool);

    if (context->request.cleanup != NULL) {
        context->request.cleanup((ucp_request_t *)obj + 1);
    }
}

ucs_status_t ucp_request_pool_init(ucp_worker_t *worker)
{
    static const ucs_mpool_ops_t ops = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                        .chunk_release = ucs_mpool_chunk_free,
                                        .obj_init      = ucp_request_obj_init,
                                        .obj_cleanup   = ucp_request_obj_cleanup};
    ucs_mpool_params_t params;

    ucs_mpool_params_reset(&params);
    params.elem_size       = sizeof(ucp_request_t) + worker->context->request.size;
    params.elems_per_chunk = 64;
    params.grow_factor     = 2;
    params.max_chunk_size  = 4 * UCS_MBYTE;
    params.ops             = &ops;
    params.name            = "ucp_requests";
    return ucs_mpool_init(&params, &worker->requests);
}

ucp_request_t *ucp_request_get_internal(ucp_worker_t *worker)
{
    static const ucp_request_param_t none;
    ucp_request_t *req = ucp_request_get(worker, &none, UCP_REQUEST_SEND);

    if (req != NULL) {
        req->flags = UCP_REQUEST_RELEASED;
        ucp_dt_open_contig(&req->cursor, NULL, 0);
    }
    return req;
}

void ucp_request_notify(ucp_request_t *req, ucs_status_t status)
{
    /* Copies, since the callback or another thread may dispose of the request. */
    bool is_released         = req->flags & UCP_REQUEST_RELEASED;
    ucp_request_kind_t kind  = req->kind;
    __typeof__(req->cb) cb   = req->cb;
    void *user_data          = req->user_data;
    ucp_tag_recv_info_t info = req->info;

    ucp_request_publish(req, status);
    if (cb.send != NULL) {
        if (kind == UCP_REQUEST_SEND) {
            cb.send(req + 1, status, user_data);
        } else if (kind == UCP_REQUEST_TAG_RECV) {
            cb.tag_recv(req + 1, status, &info, user_data);
        } else {
            cb.length_recv(req + 1, status, info.length, user_data);
        }
    }
    if (is_released) {
        ucp_request_put(req);
    }
}

void ucp_request_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    /* Open MPI frees the state of its datatypes before it destroys the worker. */
    if (ucs_unlikely(req->worker->is_ending)) {
        ucp_dt_abandon(&req->cursor);
    }
    ucp_dt_close(&req->cursor);
    ucp_request_complete(req, comp->status);
}

ucs_status_ptr_t ucp_request_return_finished(ucp_request_t *req, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_request_status(req);

    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) {
        ucp_request_notify(req, status);
        return req + 1;
    }

    if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO) && (req->kind != UCP_REQUEST_SEND)) {
        if (req->kind == UCP_REQUEST_TAG_RECV) {
            *param->recv_info.tag_info = req->info;
        } else {
            *param->recv_info.length = req->info.length;
        }
    }
    ucp_request_put(req);
    return UCS_STATUS_PTR(status);
}

ucs_status_ptr_t ucp_request_refuse(ucp_request_t *req, ucs_status_t status)
{
    UCS_PROFILE_REQUEST_END(req);
    req->info = (ucp_tag_recv_info_t){0};
    ucp_request_publish(req, status);
    ucp_request_put(req);
    return UCS_STATUS_PTR(status);
}

ucs_status_t ucp_request_check_memory_type(ucs_memory_type_t type)
{
    if ((type != UCS_MEMORY_TYPE_HOST) && (type != UCS_MEMORY_TYPE_UNKNOWN)) {
        ucs_error("only host memory is supported, and a buffer has memory type %d", type);
        return UCS_ERR_UNSUPPORTED;
    }
    return UCS_OK;
}

ucs_status_t ucp_request_check_status(void *request)
{
    return ucp_request_status(ucp_request_of_handle(request));
}

ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info)
{
    const ucp_request_t *req = ucp_request_of_handle(request);
    ucs_status_t status      = ucp_request_status(req);

    if ((status != UCS_INPROGRESS) && (req->kind == UCP_REQUEST_TAG_RECV) && (info != NULL)) {
        *info = req->info;
    }
    return status;
}

ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info)
{
    return ucp_tag_recv_request_test(request, info);
}

ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p)
{
    const ucp_request_t *req = ucp_request_of_handle(request);
    ucs_status_t status      = ucp_request_status(req);

    if (status != UCS_INPROGRESS) {
        *length_p = req->info.length;
    }
    return status;
}

static UCS_F_ALWAYS_INLINE void ucp_request_let_go(ucp_request_t *req, bool keep_callback)
{
    ucp_worker_t *worker = req->worker;

    ucp_worker_lock(worker);
    if (!keep_callback) {
        req->cb.send = NULL;
    }
    if (ucp_request_status(req) == UCS_INPROGRESS) {
        req->flags |= UCP_REQUEST_RELEASED;
    } else if (!(req->flags & UCP_REQUEST_RELEASED)) {
        ucp_request_put(req);
    }
    ucp_worker_unlock(worker);
}

void ucp_request_free(void *request)
{
    ucp_request_let_go(ucp_request_of_handle(request), false);
}

void ucp_request_release(void *request)
{
    ucp_request_let_go(ucp_request_of_handle(request), true);
}

void *ucp_request_alloc(ucp_worker_h worker)
{
    ucp_worker_lock(worker);
    ucp_request_t *req = ucp_request_get_internal(worker);
    if (req != NULL) {
        req->flags = 0;
        ucp_request_complete(req, UCS_OK);
    }
    ucp_worker_unlock(worker);
    return (req != NULL) ? req + 1 : NULL;
}

void ucp_request_cancel(ucp_worker_h worker, void *request)
{
    ucp_request_t *req = ucp_request_of_handle(request);

    ucp_worker_lock(worker);
    if ((ucp_request_status(req) == UCS_INPROGRESS) && (req->flags & UCP_REQUEST_POSTED)) {
        if (req->kind == UCP_REQUEST_TAG_RECV) {
            ucp_tag_recv_cancel(req);
        } else {
            ucp_stream_recv_cancel(req);
        }
    }
    ucp_worker_unlock(worker);
}

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr)
{
    static const char *const kinds[] = {[UCP_REQUEST_SEND]        = "send",
                                        [UCP_REQUEST_TAG_RECV]    = "tag receive",
                                        [UCP_REQUEST_STREAM_RECV] = "stream receive",
                                        [UCP_REQUEST_AM_RECV]     = "active message receive"};
    const ucp_request_t *req         = ucp_request_of_handle(request);

    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
        if (!(attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE)) {
            return UCS_ERR_INVALID_PARAM;
        }
        ucp_worker_lock(req->worker);
        snprintf(attr->debug_string, attr->debug_string_size, "%s%s, %zu of %zu bytes: %s",
                 kinds[req->kind], (req->flags & UCP_REQUEST_POSTED) ? " (unmatched)" : "",
                 req->cursor.offset, req->cursor.length,
                 ucs_status_string(ucp_request_status(req)));
        ucp_worker_unlock(req->worker);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS) {
        attr->status = ucp_request_status(req);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE) {
        attr->mem_type = UCS_MEMORY_TYPE_HOST;
    }
    return UCS_OK;
}
