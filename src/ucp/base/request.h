/*
 * request.h - the library's part of a request. The user's handle points just past it.
 *
 * A request that outlasts its call counts what it waits for in comp.count: its place in a send
 * queue, a reply, each zero-copy operation. When the last of these ends, comp.func finishes it with
 * the first error seen.
 */
#ifndef UCP_REQUEST_H
#define UCP_REQUEST_H

#include <ucp/base/worker.h>
#include <ucp/base/dt.h>
#include <ucs/profile/profile.h>

enum {
    UCP_REQUEST_IN_CALL  = UCS_BIT(0), /* the call that made it has not returned */
    UCP_REQUEST_RELEASED = UCS_BIT(1), /* the user has let go; recycle it when it finishes */
    UCP_REQUEST_EXTERNAL = UCS_BIT(2), /* the memory is the user's */
    UCP_REQUEST_QUEUED   = UCS_BIT(3), /* in its endpoint's send queue */
    UCP_REQUEST_POSTED   = UCS_BIT(4)  /* a receive that has nothing yet, and can be cancelled */
};

/* Decides the callback's type, and where a cancel looks. */
typedef enum {
    UCP_REQUEST_SEND,
    UCP_REQUEST_TAG_RECV,
    UCP_REQUEST_STREAM_RECV,
    UCP_REQUEST_AM_RECV
} ucp_request_kind_t;

/* Which replies may name a request. */
typedef enum {
    UCP_WAIT_MATCH,   /* a synchronous send: DONE */
    UCP_WAIT_OFFER,   /* an offered payload: PUSH, WRITE, DONE */
    UCP_WAIT_TRANSFER /* incoming bytes: DATA, WRITTEN, DONE */
} ucp_wait_t;

/*
 * Sends a request's next message. Returns UCS_OK after the last, UCS_INPROGRESS if more follow,
 * UCS_ERR_NO_RESOURCE if the lane is full, or UCS_ERR_NO_PROGRESS if the worker must poll first.
 * Any other status fails the endpoint.
 */
typedef ucs_status_t (*ucp_step_t)(ucp_request_t *req);

/* Where the bytes of an incoming transfer are; see transfer.c. */
typedef enum {
    UCP_ORIGIN_OFFER,
    UCP_ORIGIN_REGION,
    UCP_ORIGIN_ATOMIC
} ucp_origin_t;

typedef struct {
    ucp_proto_t proto;
    ucp_origin_t origin;
    bool is_running;  /* and counted by its endpoint */
    size_t split;     /* the sender's half starts here */
    size_t limit;     /* bytes from here on are written by the sender, or being written */
    size_t writing;   /* how many of those it has not confirmed */
    ucs_time_t start; /* 0 unless the tuner is timing it */
} ucp_transfer_t;

struct ucp_request {
    _Atomic int8_t status; /* UCS_INPROGRESS until it finishes; other threads poll it */
    uint8_t flags;
    uint8_t kind;     /* ucp_request_kind_t */
    uint8_t wait;     /* ucp_wait_t, while id is not 0 */
    uint8_t rma_kind; /* UCP_RMA_*, or 0 for mapped memory and for a flush */
    bool is_get;      /* counted by its endpoint */
    bool after_fence; /* while RMA is held back */
    ucp_worker_t *worker;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t tag_recv;
        ucp_stream_recv_nbx_callback_t length_recv;
    } cb;
    void *user_data;
    ucp_dt_cursor_t cursor;
    ucp_tag_recv_info_t info; /* of a receive; streams and active messages use the length */
    ucs_list_link_t link;     /* in one queue: to send, to push, to pull, or of receives */
    uct_completion_t comp;

    ucp_ep_t *ep;
    ucp_step_t step;
    uint64_t id;
    ucs_list_link_t wait_link;
    ucs_list_link_t rma_link;
    union {
        ucp_request_t *parent; /* waits for this one */
        ucp_recv_desc_t *desc; /* is being filled by this one */
        ucp_rkey_t *rkey;      /* of an operation on mapped memory that is held back */
        uct_mem_h memh;        /* the buffer's registration, if this request made it */
    };

    struct {
        uint64_t id; /* of a request or a region */
        uint64_t address;
        uint64_t key; /* a region's witness, or a uct_rkey_t */
    } remote;

    union {
        ucp_tag_posted_t posted;
        ucp_transfer_t transfer;
        struct {
            ucp_tag_t tag;
            bool is_sync;
            bool is_fast; /* the user wants the buffer back soon */
        } tag;
        struct {
            char *head; /* a ucp_am_hdr_t and the user's header, from malloc */
            size_t head_length;
            size_t head_sent;
        } am;
        ucp_am_hdr_t am_hdr; /* of a message being assembled */
        struct {
            size_t element;
            bool wait_all;
        } stream;
        struct {
            uint64_t region;
        } served;
        struct {
            ucp_transfer_t transfer; /* of the old value */
            uint64_t value;
            uint64_t compare;
            uint8_t opcode;
            uint8_t size;
        } atomic;
        struct {
            uint64_t ping; /* done once this has been answered */
            bool is_sent;
            bool reports_errors; /* it is the user's */
        } flush;
        struct {
            uint8_t id;
            uint8_t length;
            char data[sizeof(ucp_get_hdr_t)];
        } control;
        uct_rkey_bundle_t rdma_key;
    };
};

_Static_assert(sizeof(ucp_request_t) % 8 == 0, "the user's area must be aligned");

ucs_status_t ucp_request_pool_init(ucp_worker_t *worker);

/* The default comp.func: closes the cursor and completes the request. */
void ucp_request_finish(uct_completion_t *comp);

/* Runs the callback of a finished request, and recycles it if the user has let go. */
void ucp_request_notify(ucp_request_t *req, ucs_status_t status);

ucs_status_ptr_t ucp_request_return_finished(ucp_request_t *req, const ucp_request_param_t *param);

/* A request that the user never sees, or NULL without memory. */
ucp_request_t *ucp_request_get_internal(ucp_worker_t *worker);

#define UCP_OP_PARAM(_param, _name, _field, _default) \
    (((_param)->op_attr_mask & UCP_OP_ATTR_FIELD_##_name) ? (_param)->_field : (_default))

static UCS_F_ALWAYS_INLINE ucp_datatype_t ucp_param_datatype(const ucp_request_param_t *param)
{
    return UCP_OP_PARAM(param, DATATYPE, datatype, UCP_DT_BYTES);
}

/* Whether a call may finish with no request, on this many contiguous bytes. */
static UCS_F_ALWAYS_INLINE bool ucp_param_is_plain(const ucp_request_param_t *param, size_t count,
                                                   size_t *length_p)
{
    const uint32_t unusual =
        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMORY_TYPE;

    if (ucs_likely(!(param->op_attr_mask & unusual))) {
        *length_p = count;
        return true;
    }

    ucp_datatype_t datatype = ucp_param_datatype(param);
    *length_p               = ucp_dt_contig_length(datatype, count);
    return ucp_dt_is_contig(datatype) && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
           (UCP_OP_PARAM(param, MEMORY_TYPE, memory_type, 0) == UCS_MEMORY_TYPE_HOST);
}

static UCS_F_ALWAYS_INLINE ucp_request_t *ucp_request_of_comp(uct_completion_t *comp)
{
    return ucs_container_of(comp, ucp_request_t, comp);
}

static UCS_F_ALWAYS_INLINE ucs_status_t ucp_request_status(const ucp_request_t *req)
{
    /* The status first, then the data. Pairs with the release in ucp_request_publish(). */
    return (ucs_status_t)atomic_load_explicit(&req->status, memory_order_acquire);
}

static UCS_F_ALWAYS_INLINE void ucp_request_publish(ucp_request_t *req, ucs_status_t status)
{
    /* The data first, then the status. Pairs with the acquire in ucp_request_status(). */
    atomic_store_explicit(&req->status, status, memory_order_release);
}

/* A request for a user's call, with no cursor yet; NULL without memory. */
static UCS_F_ALWAYS_INLINE ucp_request_t *
ucp_request_get(ucp_worker_t *worker, const ucp_request_param_t *param, ucp_request_kind_t kind)
{
    ucp_request_t *req;

    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST) {
        req        = (ucp_request_t *)param->request - 1;
        req->flags = UCP_REQUEST_IN_CALL | UCP_REQUEST_EXTERNAL;
    } else {
        req = ucs_mpool_get_inline(&worker->requests);
        if (ucs_unlikely(req == NULL)) {
            return NULL;
        }
        req->flags = UCP_REQUEST_IN_CALL;
    }

    atomic_store_explicit(&req->status, UCS_INPROGRESS, memory_order_relaxed);
    req->kind      = kind;
    req->worker    = worker;
    req->cb.send   = UCP_OP_PARAM(param, CALLBACK, cb.send, NULL);
    req->user_data = UCP_OP_PARAM(param, USER_DATA, user_data, NULL);
    req->comp      = (uct_completion_t){ucp_request_finish, 1, UCS_OK};
    UCS_PROFILE_REQUEST_BEGIN(req, (kind == UCP_REQUEST_SEND) ? "send" : "receive");
    return req;
}

static UCS_F_ALWAYS_INLINE void ucp_request_put(ucp_request_t *req)
{
    if (!(req->flags & UCP_REQUEST_EXTERNAL)) {
        req->flags = UCP_REQUEST_RELEASED; /* so that a second release does nothing */
        ucs_mpool_put_inline(req);
    }
}

/* Once the status is out, a request that is the user's memory may be gone. */
static UCS_F_ALWAYS_INLINE void ucp_request_complete(ucp_request_t *req, ucs_status_t status)
{
    UCS_PROFILE_REQUEST_END(req);
    if ((req->flags & UCP_REQUEST_IN_CALL) ||
        ((req->cb.send == NULL) && !(req->flags & UCP_REQUEST_RELEASED))) {
        ucp_request_publish(req, status);
    } else {
        ucp_request_notify(req, status);
    }
}

/* Ends the call that made a request, and gives what that call returns. */
static UCS_F_ALWAYS_INLINE ucs_status_ptr_t ucp_request_return(ucp_request_t *req,
                                                               const ucp_request_param_t *param)
{
    req->flags &= ~UCP_REQUEST_IN_CALL;
    return (ucp_request_status(req) == UCS_INPROGRESS) ? req + 1
                                                       : ucp_request_return_finished(req, param);
}

/* Ends a call that could not start its request. */
ucs_status_ptr_t ucp_request_refuse(ucp_request_t *req, ucs_status_t status);

ucs_status_t ucp_request_check_memory_type(ucs_memory_type_t type);

/* Points the cursor at the user's buffer. */
static UCS_F_ALWAYS_INLINE ucs_status_t ucp_request_open(ucp_request_t *req, const void *buffer,
                                                         size_t count,
                                                         const ucp_request_param_t *param,
                                                         ucp_dt_direction_t direction)
{
    if (ucs_unlikely(param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE) &&
        (ucp_request_check_memory_type(param->memory_type) != UCS_OK)) {
        return UCS_ERR_UNSUPPORTED;
    }
    return ucp_dt_open(&req->cursor, buffer, count, ucp_param_datatype(param), direction);
}

static inline void ucp_request_set_error(ucp_request_t *req, ucs_status_t status)
{
    uct_completion_update_status(&req->comp, status);
}

static inline void ucp_request_ref(ucp_request_t *req)
{
    req->comp.count++;
}

static inline void ucp_request_unref(ucp_request_t *req, ucs_status_t status)
{
    ucp_request_set_error(req, status);
    if (--req->comp.count == 0) {
        req->comp.func(&req->comp);
    }
}

/* Unpacks bytes that fit, and keeps an error of the datatype's for the request's end. */
static UCS_F_ALWAYS_INLINE void ucp_request_unpack(ucp_request_t *req, const void *data,
                                                   size_t length)
{
    ucp_request_set_error(req, ucp_dt_unpack(&req->cursor, data, length));
}

/* Sizes a receive to its message. One that is too long will be read and dropped. */
static UCS_F_ALWAYS_INLINE void ucp_request_expect(ucp_request_t *req, size_t length)
{
    if (ucs_unlikely(length > req->cursor.length)) {
        ucp_request_set_error(req, UCS_ERR_MESSAGE_TRUNCATED);
        ucp_dt_discard(&req->cursor);
    }
    req->info.length   = length;
    req->cursor.length = length;
}

static inline ucp_request_t *ucp_request_first(const ucs_list_link_t *queue)
{
    return ucs_list_head(queue, ucp_request_t, link);
}

#endif
