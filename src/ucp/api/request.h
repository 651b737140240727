/*
 * request.h - the rules of non-blocking calls, and the requests that they return.
 *
 * A call that returns ucs_status_ptr_t has three outcomes:
 *
 *   NULL              It finished, successfully, inside the call. No callback runs.
 *   an error pointer  It failed: see UCS_PTR_IS_ERR() and UCS_PTR_STATUS(). No callback runs.
 *   a request         It goes on. Its buffers are UCP's until it completes, which a later call of
 *                     the same worker shows by running the callback. The caller frees the request.
 *
 * A full transport is never an error: operations queue inside UCP.
 */

#ifndef UCP_API_REQUEST_H
#define UCP_API_REQUEST_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/** Valid fields of ucp_request_param_t, and options that need no field. */
typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST         = UCS_BIT(0),  /**< request */
    UCP_OP_ATTR_FIELD_CALLBACK        = UCS_BIT(1),  /**< cb */
    UCP_OP_ATTR_FIELD_USER_DATA       = UCS_BIT(2),  /**< user_data */
    UCP_OP_ATTR_FIELD_DATATYPE        = UCS_BIT(3),  /**< datatype */
    UCP_OP_ATTR_FIELD_FLAGS           = UCS_BIT(4),  /**< flags */
    UCP_OP_ATTR_FIELD_REPLY_BUFFER    = UCS_BIT(5),  /**< reply_buffer */
    UCP_OP_ATTR_FIELD_MEMORY_TYPE     = UCS_BIT(6),  /**< memory_type */
    UCP_OP_ATTR_FIELD_RECV_INFO       = UCS_BIT(7),  /**< recv_info */
    UCP_OP_ATTR_FIELD_MEMH            = UCS_BIT(8),  /**< memh */
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = UCS_BIT(9),  /**< remote_datatype */
    UCP_OP_ATTR_FIELD_REMOTE          = UCS_BIT(10), /**< remote */
    UCP_OP_ATTR_FIELD_REMOTE_COUNT    = UCS_BIT(11), /**< remote_count */

    /** Return a request even if it finished at once; its callback has then already run */
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = UCS_BIT(16),

    /** Hint: getting the buffer back soon matters more than delivering soon */
    UCP_OP_ATTR_FLAG_FAST_CMPL = UCS_BIT(17),

    /** Finish inside the call, or start nothing and fail with UCS_ERR_NO_RESOURCE */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = UCS_BIT(18),

    /** Hint: many operations are in flight, so bandwidth matters more than latency */
    UCP_OP_ATTR_FLAG_MULTI_SEND = UCS_BIT(19)
} ucp_op_attr_t;

/** Options of every _nbx call. An op_attr_mask of 0 is valid. */
typedef struct {
    uint32_t op_attr_mask; /**< From ucp_op_attr_t */
    uint32_t flags;        /**< As each call describes */

    /**
     * Use the caller's memory as the request. This points just past
     * ucp_context_attr_t::request_size bytes, aligned to 8, which UCP uses until completion. Never
     * pass it to ucp_request_free().
     */
    void *request;

    union {
        ucp_send_nbx_callback_t send;               /**< For all that is not a receive */
        ucp_tag_recv_nbx_callback_t recv;           /**< For tagged receives */
        ucp_stream_recv_nbx_callback_t recv_stream; /**< For ucp_stream_recv_nbx() */
        ucp_am_recv_data_nbx_callback_t recv_am;    /**< For ucp_am_recv_data_nbx() */
    } cb; /**< Runs once, when a returned request completes */

    ucp_datatype_t datatype;       /**< What the count counts; bytes by default */
    void *user_data;               /**< Passed to the callback */
    void *reply_buffer;            /**< Makes an atomic fetch the old value */
    ucs_memory_type_t memory_type; /**< Only host memory is supported */

    union {
        size_t *length;                /**< For ucp_am_recv_data_nbx() */
        ucp_tag_recv_info_t *tag_info; /**< For tagged receives */
    } recv_info;                       /**< Filled if a receive finishes inside the call */

    ucp_mem_h memh;                 /**< Hint: a mapping that covers the buffer */
    ucp_datatype_t remote_datatype; /**< ucp_dt_make_sgl(), if datatype is */
    const void *remote;             /**< Then a ucp_dt_remote_sgl_t */
    size_t remote_count;            /**< And its number of pieces */
} ucp_request_param_t;

/** UCS_INPROGRESS, or how the request ended. Makes no progress. */
ucs_status_t ucp_request_check_status(void *request);

/**
 * Withdraw a tagged or stream receive that still waits for data: it completes with UCS_ERR_CANCELED
 * before this returns. So does a tagged, active or stream send that is still queued. A tagged send
 * that has begun to leave ends likewise, later, unless the peer has matched it. A cancelled message
 * is never delivered. Any other request goes on unchanged. Either way the caller still frees it.
 */
void ucp_request_cancel(ucp_worker_h worker, void *request);

/**
 * Give up a request, at any time, also from its own callback. An unfinished operation goes on and
 * still needs its buffers, but its callback will not run.
 */
void ucp_request_free(void *request);

/** What ucp_request_query() is asked for. */
typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING      = UCS_BIT(0), /**< debug_string */
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = UCS_BIT(1), /**< debug_string_size is given */
    UCP_REQUEST_ATTR_FIELD_STATUS           = UCS_BIT(2), /**< status */
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE         = UCS_BIT(3)  /**< mem_type */
} ucp_req_attr_field;

/** Facts about a request. */
typedef struct {
    uint64_t field_mask;        /**< From ucp_req_attr_field */
    char *debug_string;         /**< The caller's buffer, for a line that describes it */
    size_t debug_string_size;   /**< In: the size of that buffer */
    ucs_status_t status;        /**< As ucp_request_check_status() */
    ucs_memory_type_t mem_type; /**< Always host memory */
} ucp_request_attr_t;

/** Fill the fields that the mask names. UCS_ERR_INVALID_PARAM for a string with no size. */
ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

END_C_DECLS

#endif
