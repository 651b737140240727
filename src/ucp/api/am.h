/*
 * am.h - active messages, which run a handler at the receiver. Requires UCP_FEATURE_AM.
 *
 * The handlers for one endpoint's messages start in the order sent, across all ids and sizes.
 * request.h describes what the _nbx calls return.
 */

#ifndef UCP_API_AM_H
#define UCP_API_AM_H

#include <ucp/api/request.h>

BEGIN_C_DECLS

/** What a handler asks for. */
enum ucp_am_cb_flags {
    UCP_AM_FLAG_WHOLE_MSG       = UCS_BIT(0), /**< One call per message, as Weft always makes */
    UCP_AM_FLAG_PERSISTENT_DATA = UCS_BIT(1)  /**< Eager data that it can always keep */
};

/** Valid fields of ucp_am_handler_param_t. */
enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID    = UCS_BIT(0), /**< id */
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = UCS_BIT(1), /**< flags */
    UCP_AM_HANDLER_PARAM_FIELD_CB    = UCS_BIT(2), /**< cb */
    UCP_AM_HANDLER_PARAM_FIELD_ARG   = UCS_BIT(3)  /**< arg */
};

/** A handler. id and cb are required. */
typedef struct ucp_am_handler_param {
    uint64_t field_mask;       /**< From ucp_am_handler_param_field */
    unsigned id;               /**< Which messages it gets; up to 65535 */
    uint32_t flags;            /**< From ucp_am_cb_flags */
    ucp_am_recv_callback_t cb; /**< The function, or NULL to remove it */
    void *arg;                 /**< Its first argument */
} ucp_am_handler_param_t;

/**
 * Set, replace or remove the handler of an id. A message with no handler is dropped.
 *
 * @return UCS_OK, UCS_ERR_INVALID_PARAM, or UCS_ERR_NO_MEMORY.
 */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);

/** Bits of ucp_am_recv_param_t::recv_attr. DATA and RNDV never come together. */
typedef enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = UCS_BIT(0),  /**< reply_ep is valid */
    UCP_AM_RECV_ATTR_FLAG_DATA      = UCS_BIT(16), /**< The handler may keep the data */
    UCP_AM_RECV_ATTR_FLAG_RNDV      = UCS_BIT(17)  /**< The data has yet to be fetched */
} ucp_am_recv_attr_t;

/** What a handler is told about its message. */
struct ucp_am_recv_param {
    uint64_t recv_attr; /**< From ucp_am_recv_attr_t */
    ucp_ep_h reply_ep;  /**< Leads back to the sender; not the handler's to close */
};

/** Flags of a ucp_am_callback_t. */
enum ucp_cb_param_flags {
    UCP_CB_PARAM_FLAG_DATA = UCS_BIT(0) /**< It may keep the data */
};

/** Flags of ucp_am_send_nbx(). */
enum ucp_send_am_flags {
    UCP_AM_SEND_FLAG_REPLY = UCS_BIT(0), /**< Give the handler a reply endpoint */
    UCP_AM_SEND_FLAG_EAGER = UCS_BIT(1), /**< Send the data along, however large */
    UCP_AM_SEND_FLAG_RNDV  = UCS_BIT(2), /**< Have the receiver fetch it, unless it is empty */
    UCP_AM_SEND_FLAG_COPY_HEADER = UCS_BIT(3), /**< The header is free once the call returns */
    UCP_AM_SEND_REPLY            = UCP_AM_SEND_FLAG_REPLY /**< An older name */
};

/**
 * Send a header of up to max_am_header bytes, and data, to the peer's handler for @a id. Either may
 * be empty. Both stay in use until completion, which does not mean that the handler has run.
 */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count,
                                 const ucp_request_param_t *param);

/**
 * Move a message's data into @a buffer, from its handler or after that has kept it. Uses up
 * @a data_desc. A rendezvous never finishes inside this call.
 */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param);

/** Give back data that a handler kept. For a rendezvous, this drops it and ends the send. */
void ucp_am_data_release(ucp_worker_h worker, void *data);

END_C_DECLS

#endif
