/*
 * request.c - the pool of requests, their callbacks, and the calls that take a request.
 */
#include <ucp/base/request.h>

#include <ucs/debug/log.h>

const char *const ucp_request_kind_names[] = {[UCP_REQUEST_OTHER]       = "send",
                                              [UCP_REQUEST_FLUSH]       = "flush",
                                              [UCP_REQUEST_TAG_SEND]    = "tag send",
                                              [UCP_REQUEST_AM_SEND]     = "active message send",
                                              [UCP_REQUEST_STREAM_SEND] = "stream send",
                                              [UCP_REQUEST_TAG_RECV]    = "tag receive",
                                              [UCP_REQUEST_AM_RECV]     = "active message receive",
                                              [UCP_REQUEST_STREAM_RECV] = "stream receive"};

const char *const ucp_stage_names[UCP_STAGE_LAST] = {[UCP_STAGE_ACTIVE]  = "under way",
                                                     [UCP_STAGE_POSTED]  = "unmatched",
                                                     [UCP_STAGE_DELAYED] = "behind a fence",
                                                     [UCP_STAGE_QUEUED]  = "queued",
                                                     [UCP_STAGE_SENDING] = "sending",
                                                     [UCP_STAGE_PUSHING] = "pushing",
                                                     [UCP_STAGE_POSTPONED] =
                                                         "waiting for progress"};

bool ucp_stage_may_follow(ucp_stage_t from, ucp_stage_t to)
{
    if (to == UCP_STAGE_SENDING) {
        return (from == UCP_STAGE_QUEUED) || (from == UCP_STAGE_SENDING);
    }
    /* A request is in one queue at most, so it leaves one before it enters the next. */
    return (from == UCP_STAGE_ACTIVE) != (to == UCP_STAGE_ACTIVE);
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

static ucs_status_t ucp_request_pool_init(ucs_mpool_t *pool, const char *name, size_t extra,
                                          const ucs_mpool_ops_t *ops)
{
    ucs_mpool_params_t params;

    ucs_mpool_params_reset(&params);
    params.elem_size       = sizeof(ucp_request_t) + extra;
    params.elems_per_chunk = 64;
    params.grow_factor     = 2;
    params.max_chunk_size  = 4 * UCS_MBYTE;
    params.ops             = ops;
    params.name            = name;
    return ucs_mpool_init(&params, pool);
}

ucs_status_t ucp_request_pools_init(ucp_worker_t *worker)
{
    static const ucs_mpool_ops_t own_ops   = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                              .chunk_release = ucs_mpool_chunk_free};
    static const ucs_mpool_ops_t users_ops = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                              .chunk_release = ucs_mpool_chunk_free,
                                              .obj_init      = ucp_request_obj_init,
                                              .obj_cleanup   = ucp_request_obj_cleanup};

    ucs_status_t status = ucp_request_pool_init(&worker->requests, "ucp_requests",
                                                worker->context->request.size, &users_ops);
    if ((status == UCS_OK) &&
        ((status = ucp_request_pool_init(&worker->own_requests, "ucp_own_requests", 0, &own_ops)) !=
         UCS_OK)) {
        ucs_mpool_cleanup(&worker->requests, 0);
    }
    return status;
}

void ucp_request_pools_cleanup(ucp_worker_t *worker)
{
    ucs_mpool_cleanup(&worker->own_requests, worker->report_leaks);
    ucs_mpool_cleanup(&worker->requests, worker->report_leaks);
}

static ucp_request_t *ucp_request_get_blank(ucp_worker_t *worker, ucs_mpool_t *pool)
{
    ucp_request_t *req = ucs_mpool_get_inline(pool);

    if (req != NULL) {
        ucp_request_get(
            worker,
            &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = req + 1},
            UCP_REQUEST_OTHER);
        req->flags = UCP_REQUEST_RELEASED;
        req->id    = 0;
        req->memh  = UCT_MEM_HANDLE_NULL;
        ucp_dt_open_contig(&req->cursor, NULL, 0);
    }
    return req;
}

ucp_request_t *ucp_request_get_internal(ucp_worker_t *worker)
{
    return ucp_request_get_blank(worker, &worker->own_requests);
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
        if (kind < UCP_REQUEST_TAG_RECV) {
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

void ucp_request_postpone(ucp_request_t *req)
{
    ucp_worker_t *worker = req->worker;

    ucp_request_set_stage(req, UCP_STAGE_POSTPONED);
    ucs_list_add_tail(&worker->postponed, &req->link);
    ucp_lock_set_detour(&worker->lock, UCP_DETOUR_CHORES);
}

unsigned ucp_request_run_postponed(ucp_worker_t *worker)
{
    unsigned count = 0;

    ucs_assert(!ucp_worker_is_on_helper(worker));
    for (; !ucs_list_is_empty(&worker->postponed); count++) {
        ucp_request_t *req = ucp_request_first(&worker->postponed);

        ucs_list_del(&req->link);
        ucp_request_set_stage(req, UCP_STAGE_ACTIVE);
        if ((worker->driver == UCP_DRIVER_DESTRUCTOR) && (req->kind == UCP_REQUEST_TAG_RECV)) {
            req->cb.send = NULL; /* to the user it is still posted, and may be long forgotten */
        }
        req->comp.func(&req->comp);
    }
    return count;
}

/* Whether nobody is there to hear of the request's end. */
static bool ucp_request_is_unheard(const ucp_request_t *req)
{
    return (req->flags & UCP_REQUEST_RELEASED) && (req->cb.send == NULL) &&
           !ucp_dt_is_generic(&req->cursor);
}

void ucp_request_finish(uct_completion_t *comp)
{
    ucp_request_t *req = ucp_request_of_comp(comp);

    if (ucs_unlikely(req->worker->driver != UCP_DRIVER_USER)) {
        if (req->worker->driver == UCP_DRIVER_DESTRUCTOR) {
            /* Open MPI frees the state of its datatypes before it destroys the worker. */
            ucp_dt_abandon(&req->cursor);
        } else if (!ucp_request_is_unheard(req)) {
            comp->func = ucp_request_finish;
            ucp_request_postpone(req);
            return;
        }
    }
    ucp_dt_close(&req->cursor);
    ucp_request_complete(req, comp->status);
}

static void ucp_request_unpack_piece(uct_completion_t *comp)
{
    ucp_request_t *piece = ucp_request_of_comp(comp);
    ucp_request_t *req   = piece->parent;
    ucs_status_t status  = UCS_ERR_CANCELED;

    if (req->worker->driver != UCP_DRIVER_DESTRUCTOR) {
        status = ucp_dt_unpack_generic(&req->cursor, piece->piece_offset, piece->desc->data,
                                       piece->desc->length);
    }
    ucp_desc_put(&req->worker->descs, piece->desc);
    ucp_request_complete(piece, UCS_OK);
    ucp_request_unref(req, status);
}

/* Keeps a copy of bytes that only the user's code can unpack. */
static ucs_status_t ucp_request_set_piece_aside(ucp_request_t *req, const void *data, size_t length)
{
    ucp_worker_t *worker  = req->worker;
    ucp_recv_desc_t *desc = ucp_desc_get(&worker->descs, length);
    ucp_request_t *piece  = (desc != NULL) ? ucp_request_get_internal(worker) : NULL;

    if (piece == NULL) {
        ucs_error("cannot keep %zu bytes for a generic datatype: out of memory", length);
        if (desc != NULL) {
            ucp_desc_put(&worker->descs, desc);
        }
        ucp_dt_discard(&req->cursor);
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(desc->data, data, length);
    desc->length        = length;
    piece->desc         = desc;
    piece->parent       = req;
    piece->piece_offset = req->cursor.offset;
    piece->comp.func    = ucp_request_unpack_piece;
    ucp_request_ref(req);
    ucp_request_postpone(piece);
    ucp_worker_set_aside(worker, sizeof(*piece) + length);
    return UCS_OK;
}

UCS_F_NOINLINE void ucp_request_unpack_scattered(ucp_request_t *req, const void *data,
                                                 size_t length)
{
    if (ucp_worker_is_on_helper(req->worker) && (req->cursor.kind == UCP_DT_GENERIC)) {
        ucp_request_set_error(req, ucp_request_set_piece_aside(req, data, length));
        req->cursor.offset += length;
    } else {
        ucp_request_set_error(req, ucp_dt_unpack_scattered(&req->cursor, data, length));
    }
}

ucs_status_ptr_t ucp_request_return_finished(ucp_request_t *req, const ucp_request_param_t *param)
{
    ucs_status_t status = ucp_request_status(req);

    /* What the helper finished is older, and the user must hear of it first. */
    if (ucs_unlikely(!ucs_list_is_empty(&req->worker->postponed)) &&
        (ucp_request_is_recv(req) || (req->kind == UCP_REQUEST_FLUSH)) &&
        !(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        req->comp = (uct_completion_t){ucp_request_finish, 0, status};
        UCS_PROFILE_REQUEST_BEGIN(req, ucp_request_is_recv(req) ? "receive" : "send");
        ucp_request_publish(req, UCS_INPROGRESS);
        ucp_request_postpone(req);
        return req + 1;
    }

    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) {
        ucp_request_notify(req, status);
        return req + 1;
    }

    if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO) && ucp_request_is_recv(req)) {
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
    switch (type) {
    case UCS_MEMORY_TYPE_HOST:
    case UCS_MEMORY_TYPE_UNKNOWN:
    /* UNKNOWN ends the enum, so it has these values in programs built for UCX 1.13 and 1.20. */
    case UCS_MEMORY_TYPE_RDMA:
    case UCS_MEMORY_TYPE_GAUDI:
    /* This was its value in between, and is host memory in any case. */
    case UCS_MEMORY_TYPE_ZE_HOST:
        return UCS_OK;
    default:
        ucs_error("only host memory is supported, and a buffer has memory type %d", type);
        return UCS_ERR_UNSUPPORTED;
    }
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
    ucp_request_t *req = ucp_request_get_blank(worker, &worker->requests);
    if (req != NULL) {
        req->flags = 0;
        ucp_request_complete(req, UCS_OK);
    }
    ucp_worker_unlock(worker);
    return (req != NULL) ? req + 1 : NULL;
}

/*
 * Reads a request that another thread may be working on, since that thread may be in a callback
 * which waits for this one. Each word is read once, so the text is at worst a moment old.
 */
static __attribute__((no_sanitize("thread"))) void
ucp_request_describe(const volatile ucp_request_t *req, ucs_status_t status, char *text, size_t max)
{
    /* UCXX looks for "length N", for the kind of memory, and for a stream's "no debug info". */
    snprintf(text, max, "%s (%s), length %zu in host memory, %zu done: %s%s",
             ucp_request_kind_names[req->kind],
             (status == UCS_INPROGRESS) ? ucp_stage_names[req->stage] : "finished",
             req->cursor.length, req->cursor.offset, ucs_status_string(status),
             (req->kind == UCP_REQUEST_STREAM_RECV) ? "; no debug info on the sends that fill it"
                                                    : "");
}

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr)
{
    const ucp_request_t *req = ucp_request_of_handle(request);
    ucs_status_t status      = ucp_request_status(req);

    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
        if (!(attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE)) {
            return UCS_ERR_INVALID_PARAM;
        }
        ucp_request_describe(req, status, attr->debug_string, attr->debug_string_size);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS) {
        attr->status = status;
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE) {
        attr->mem_type = UCS_MEMORY_TYPE_HOST;
    }
    return UCS_OK;
}
