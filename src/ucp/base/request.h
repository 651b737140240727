/*
 * request.h - the library's part of a request. The user's handle points just past it.
 *
 * A request that outlasts its call counts what it waits for in comp.count: its place in a send
 * queue, a reply, each zero-copy operation. When the last of these ends, comp.func finishes it with
 * the first error seen.
 */
#ifndef UCP_REQUEST_H
#define UCP_REQUEST_H

#include <ucp/base/dt.h>
#include <ucp/base/lock.h>
#include <ucs/profile/profile.h>

enum {
    UCP_REQUEST_IN_CALL  = UCS_BIT(0), /* the call that made it has not returned */
    UCP_REQUEST_RELEASED = UCS_BIT(1), /* the user has let go; recycle it when it finishes */
    UCP_REQUEST_EXTERNAL = UCS_BIT(2), /* the memory is the user's */
    UCP_REQUEST_SURVEYED = UCS_BIT(3), /* first_seen and last_report are set; see worker/survey.c */
    UCP_REQUEST_HAS_REGION = UCS_BIT(4),
    UCP_REQUEST_COLD       = UCS_BIT(5) /* its buffer is filled past the caches; see sweep.h */
};

/* The most ports that one payload is read through. */
#define UCP_MAX_STRIPES 4

/* Decides the callback's type, and what a cancel does. Receives come last. */
typedef enum {
    UCP_REQUEST_OTHER, /* RMA, a close, or the library's own */
    UCP_REQUEST_FLUSH,
    UCP_REQUEST_TAG_SEND,
    UCP_REQUEST_AM_SEND,
    UCP_REQUEST_STREAM_SEND,
    UCP_REQUEST_TAG_RECV,
    UCP_REQUEST_AM_RECV,
    UCP_REQUEST_STREAM_RECV
} ucp_request_kind_t;

/* Where an unfinished request is. It begins and ends in the first; request.c has the moves. */
typedef enum {
    UCP_STAGE_ACTIVE,    /* in no queue: being worked on, or waiting for the peer or the lane */
    UCP_STAGE_POSTED,    /* a receive that no message has matched */
    UCP_STAGE_DELAYED,   /* RMA behind a fence */
    UCP_STAGE_QUEUED,    /* it has to send, and has sent nothing */
    UCP_STAGE_SENDING,   /* it has sent some of its messages */
    UCP_STAGE_PUSHING,   /* it sends a payload that the peer has asked for */
    UCP_STAGE_POSTPONED, /* its comp.func waits for the user's next progress call */
    UCP_STAGE_LAST
} ucp_stage_t;

/* Which replies may name a request. */
typedef enum {
    UCP_WAIT_MATCH,   /* a synchronous send, or an eager one that was recalled: DONE */
    UCP_WAIT_OFFER,   /* an offered payload: PUSH, WRITE, DONE */
    UCP_WAIT_TRANSFER /* incoming bytes: DATA, WRITTEN, DONE */
} ucp_wait_t;

/*
 * Sends a request's next message. Returns UCS_OK after the last, UCS_INPROGRESS if more follow,
 * UCS_ERR_NO_RESOURCE if the lane is full, or UCS_ERR_NO_PROGRESS if the worker must poll first.
 * Any other status fails the endpoint.
 */
typedef ucs_status_t (*ucp_step_t)(ucp_request_t *req);

/* What the bytes of an incoming transfer are. */
typedef enum {
    UCP_ORIGIN_OFFER,
    UCP_ORIGIN_REGION,
    UCP_ORIGIN_ATOMIC /* the old value of a word */
} ucp_origin_t;

typedef struct {
    ucs_time_t start; /* 0 unless a tuner is timing the payload */
    uint8_t choice;   /* which one; see xfer/choice.c */
    uint8_t way;      /* by its number there, which a takeover does not change */
} ucp_timing_t;

/* A request that receives a payload from where it lies at the peer; see xfer/transfer.c. */
typedef struct {
    ucp_plan_t plan;
    uint8_t origin;    /* ucp_origin_t */
    uint8_t state;     /* ucp_transfer_state_t */
    bool is_running;   /* and counted by its endpoint */
    bool is_prompt;    /* its offer is being handled right now, so a head start may follow */
    bool is_scattered; /* its offer said so */
    uint64_t id;       /* the request's, which an orphan is still known by */
    uint64_t source;   /* the id of the offer, or of the region */
    uint64_t address;  /* of the payload; 0 if it cannot be read there */
    uint64_t witness;  /* the region's */
    uint64_t share;    /* the peer's that holds the payload and is mapped, or 0 */
    ucp_timing_t timing;
    ucp_request_t *reader; /* prepared for UCP_MOVER_RDMA */
} ucp_transfer_t;

/* A send whose payload stays here until the peer asks for it; see xfer/offer.c. */
typedef struct {
    uint64_t address; /* where the peer may read it, or 0 */
    uint64_t recv_id; /* the peer's request that it is pushed to */
    bool is_remote;   /* and counted by its worker */
    bool is_local;    /* and counted by its endpoint */
    bool is_hurried;  /* likewise */
    bool is_outside;  /* the sender's circle */
    uint8_t num_keys;
    uint64_t owed_serial; /* not 0 while it is in its endpoint's owed list */
    ucs_list_link_t owed_link;
    uint8_t md_indexes[UCP_MAX_STRIPES];
    uct_mem_h memhs[UCP_MAX_STRIPES];
} ucp_offer_t;

/* A put, a get, an atomic or a flush, at its origin. */
typedef struct {
    ucs_list_link_t link; /* among the endpoint's issued or delayed */
    uint8_t kind;         /* UCP_RMA_*, or 0 for mapped memory and for a flush */
    bool is_get;          /* its endpoint counts it, unless it reads mapped memory */
    bool after_fence;     /* while it is delayed */
    bool wants_direct;    /* the copy lane was chosen for it */
    uint8_t num_moves;    /* of the lane, when native_key was chosen */
    uint8_t md_index;     /* the domain of the request's memh */
    uint64_t address;
    uct_rkey_t native_key;
    union {
        ucp_rkey_t *mapped_key;
        struct {
            uint64_t region;
            uint64_t witness;
        };
    };
    union {
        ucs_time_t put_start; /* 0 unless a tuner is timing it */
        struct {
            uint64_t value;
            uint64_t compare;
            uint8_t opcode;
            uint8_t size;
        } atomic;
        struct {
            uint64_t ping; /* done once this has been answered */
            uint64_t owed; /* and so many held offers have been fetched; 0 if it waits for none */
            bool is_sent;
            bool is_users; /* it reports errors, and covers held offers */
            bool has_claimed;
            bool forgives_reset; /* the user has sent nothing that it could have lost */
        } flush;
    };
} ucp_rma_op_t;

struct ucp_request {
    _Atomic int8_t status; /* UCS_INPROGRESS until it finishes; other threads poll it */
    uint8_t wait;          /* ucp_wait_t, while id is not 0 */
    uint8_t flags;
    uint8_t kind;  /* ucp_request_kind_t */
    uint8_t stage; /* ucp_stage_t */
    uint8_t last_report;
    ucp_worker_t *worker;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t tag_recv;
        ucp_stream_recv_nbx_callback_t length_recv;
    } cb;
    void *user_data;
    ucp_dt_cursor_t cursor;
    ucp_tag_recv_info_t info; /* of a receive; streams and active messages use the length */
    ucs_list_link_t link;     /* in the list that its stage, or its transfer's state, names */
    uct_completion_t comp;

    /* How its payload moves. */
    union {
        ucp_tag_posted_t posted;
        ucp_transfer_t transfer;
        ucp_offer_t offer;
        struct {
            ucp_timing_t timing;
            size_t first_piece;
        } timed_eager;
        struct {
            uct_completion_t comp;
            uint64_t expected, found;
        } retried; /* an atomic that a card makes of compare-and-swap */
    };

    ucp_ep_t *ep;
    ucp_step_t step;
    uint64_t id; /* by which the peer's reply will name it, or 0 */
    ucs_list_link_t wait_link;
    ucp_request_t *parent;   /* waits for this one */
    ucp_recv_desc_t *desc;   /* holds the bytes of a request of the library's */
    uct_mem_h memh;          /* the buffer's registration, if this request made it */
    const ucp_mem_t *region; /* the user's handle for the buffer, with UCP_REQUEST_HAS_REGION */
    ucs_time_t first_seen;

    /* What its protocol keeps. */
    union {
        ucp_rma_op_t rma;
        struct {
            ucp_tag_t tag;
            uint64_t serial; /* of its UCP_MSG_TAG_FIRST, or 0 */
            bool is_sync;
            bool is_mapped;   /* the peer could map its buffer, and its length is an eager one */
            bool is_fast;     /* the user wants the buffer back soon */
            bool is_recalled; /* and counted by its endpoint */
            bool is_fetched;  /* likewise */
        } tag;
        uint64_t sync_id; /* of a synchronous send to be answered, or of an offer to be ended */
        struct {
            char *head; /* a ucp_am_hdr_t and the user's header, from malloc */
            size_t head_length;
            size_t head_sent;
        } am;
        ucp_am_hdr_t am_hdr; /* of a message being assembled */
        struct {
            size_t element;
            size_t incoming; /* the length of the offer that is filling it, or 0 */
            bool wait_all;
        } stream;
        struct {
            uint64_t region;
            uint64_t recv_id;
        } served; /* a peer's get */
        struct {
            uint8_t id;
            uint8_t length;
            char data[UCP_MAX_HEADER];
        } control;
        struct ucp_reading *reading; /* see xfer/rdma.c */
        size_t piece_offset;         /* of bytes that wait to be unpacked into the parent */
    };
};

_Static_assert(sizeof(ucp_request_t) % 8 == 0, "the user's area must be aligned");

ucs_status_t ucp_request_pools_init(ucp_worker_t *worker);
void ucp_request_pools_cleanup(ucp_worker_t *worker);

extern const char *const ucp_request_kind_names[];
extern const char *const ucp_stage_names[UCP_STAGE_LAST];

bool ucp_stage_may_follow(ucp_stage_t from, ucp_stage_t to);

static UCS_F_ALWAYS_INLINE void ucp_request_set_stage(ucp_request_t *req, ucp_stage_t stage)
{
    ucs_assert(ucp_stage_may_follow(req->stage, stage));
    req->stage = stage;
}

static inline bool ucp_request_is_recv(const ucp_request_t *req)
{
    return req->kind >= UCP_REQUEST_TAG_RECV;
}

static inline bool ucp_request_is_send(const ucp_request_t *req)
{
    return (req->kind >= UCP_REQUEST_TAG_SEND) && !ucp_request_is_recv(req);
}

static inline ucp_request_t *ucp_request_of_handle(void *request)
{
    return (ucp_request_t *)request - 1;
}

/* Has the user's next progress call run the request's comp.func, after those postponed before. */
void ucp_request_postpone(ucp_request_t *req);

/* Runs the postponed requests, and returns how many. */
unsigned ucp_request_run_postponed(ucp_worker_t *worker);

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
    req->stage     = UCP_STAGE_ACTIVE;
    req->worker    = worker;
    req->cb.send   = UCP_OP_PARAM(param, CALLBACK, cb.send, NULL);
    req->user_data = UCP_OP_PARAM(param, USER_DATA, user_data, NULL);
    req->comp      = (uct_completion_t){ucp_request_finish, 1, UCS_OK};
    UCS_PROFILE_REQUEST_BEGIN(req, ucp_request_is_recv(req) ? "receive" : "send");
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
    ucs_assert(req->stage == UCP_STAGE_ACTIVE);
    ucs_assert(!ucp_worker_is_on_helper(req->worker) || (req->cb.send == NULL));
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
    if (ucs_unlikely(param->op_attr_mask &
                     (UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH))) {
        if (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH) {
            req->flags |= UCP_REQUEST_HAS_REGION;
            req->region = param->memh;
        }
        if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE) &&
            (ucp_request_check_memory_type(param->memory_type) != UCS_OK)) {
            return UCS_ERR_UNSUPPORTED;
        }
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
    ucs_assert(req->comp.count > 0);
    ucp_request_set_error(req, status);
    if (--req->comp.count == 0) {
        req->comp.func(&req->comp);
    }
}

/* Call once for a receive of a known length, before its pieces come. */
static inline void ucp_request_judge_buffer(ucp_request_t *req)
{
    if ((req->cursor.length >= UCP_SWEEP_MIN_LENGTH) && (req->cursor.kind == UCP_DT_CONTIG) &&
        ucp_sweep_visit(&req->worker->sweep, (uintptr_t)req->cursor.buffer, req->cursor.length)) {
        req->flags |= UCP_REQUEST_COLD;
    }
}

void ucp_request_unpack_scattered(ucp_request_t *req, const void *data, size_t length);

/* Unpacks bytes that fit, and keeps an error of the datatype's for the request's end. */
static UCS_F_ALWAYS_INLINE void ucp_request_unpack(ucp_request_t *req, const void *data,
                                                   size_t length)
{
    if (ucs_unlikely(req->cursor.kind != UCP_DT_CONTIG)) {
        ucp_request_unpack_scattered(req, data, length);
    } else if (ucs_unlikely(req->flags & UCP_REQUEST_COLD)) {
        ucs_copy_to_memory(ucp_dt_position(&req->cursor), data, length);
        req->cursor.offset += length;
    } else {
        ucp_dt_unpack(&req->cursor, data, length);
    }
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
