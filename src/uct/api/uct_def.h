/* uct_def.h - the handles, limits and callback types that all of UCT shares. */

#ifndef UCT_API_UCT_DEF_H
#define UCT_API_UCT_DEF_H

#include <ucs/config/types.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

BEGIN_C_DECLS

#define UCT_COMPONENT_NAME_MAX   16  /**< Bytes in a component's name, with the terminator */
#define UCT_MD_NAME_MAX          16  /**< The same, for a memory domain */
#define UCT_TL_NAME_MAX          10  /**< The same, for a transport */
#define UCT_DEVICE_NAME_MAX      32  /**< The same, for a device */
#define UCT_MD_GLOBAL_ID_MAX     256 /**< Bytes in a memory domain's global id */
#define UCT_PENDING_REQ_PRIV_LEN 40  /**< The transport's share of a pending request */
#define UCT_TAG_PRIV_LEN         32  /**< The transport's share of a tag context */
#define UCT_AM_ID_BITS           5   /**< Width of an active message id */

#define UCT_AM_ID_MAX         (1UL << UCT_AM_ID_BITS) /**< Active message ids are below this */
#define UCT_MEM_HANDLE_NULL   NULL                    /**< No registration */
#define UCT_INVALID_RKEY      UINTPTR_MAX             /**< No remote key */
#define UCT_DMABUF_FD_INVALID (-1)                    /**< No dma-buf descriptor */

typedef struct uct_component *uct_component_h; /**< A family of transports */
typedef struct uct_md uct_md_t;                /**< A memory domain: it registers memory */
typedef struct uct_md *uct_md_h;               /**< An open memory domain */
typedef struct uct_md_ops uct_md_ops_t;        /**< A memory domain's methods */
typedef struct uct_worker *uct_worker_h;       /**< What one thread progresses */
typedef struct uct_iface *uct_iface_h;         /**< One transport on one device */
typedef struct uct_ep *uct_ep_h;               /**< The sending side of a connection */
typedef struct uct_cm uct_cm_t;                /**< A connection manager */
typedef uct_cm_t *uct_cm_h;                    /**< An open connection manager */
typedef struct uct_listener *uct_listener_h;   /**< A listening socket address */

typedef void *uct_mem_h;          /**< A registration of local memory */
typedef uintptr_t uct_rkey_t;     /**< Grants access to a peer's registered memory */
typedef void *uct_rkey_ctx_h;     /**< A transport's state behind a remote key */
typedef void *uct_conn_request_h; /**< A client that waits to be accepted or rejected */
typedef uint64_t uct_tag_t;       /**< A tag for matching in hardware */
typedef int uct_worker_cb_id_t;   /**< Names a registered progress callback */

typedef struct uct_device_addr uct_device_addr_t; /**< Opaque bytes that locate a device */
typedef struct uct_iface_addr uct_iface_addr_t;   /**< Opaque bytes: an interface on it */
typedef struct uct_ep_addr uct_ep_addr_t;         /**< Opaque bytes: an endpoint on it */

typedef struct uct_md_config uct_md_config_t;       /**< From uct_md_config_read() */
typedef struct uct_iface_config uct_iface_config_t; /**< From uct_md_iface_config_read() */
typedef struct uct_cm_config uct_cm_config_t;       /**< From uct_cm_config_read() */

typedef struct uct_md_attr uct_md_attr_t;                     /**< Defined in md.h */
typedef struct uct_iface_attr uct_iface_attr_t;               /**< Defined in iface.h */
typedef struct uct_iface_params uct_iface_params_t;           /**< Defined in iface.h */
typedef struct uct_ep_attr uct_ep_attr_t;                     /**< Reserved */
typedef struct uct_ep_params uct_ep_params_t;                 /**< Defined in ep.h */
typedef struct uct_completion uct_completion_t;               /**< Defined in ep.h */
typedef struct uct_pending_req uct_pending_req_t;             /**< Defined in ep.h */
typedef struct uct_ep_connect_params uct_ep_connect_params_t; /**< Defined in cm.h */
typedef struct uct_cm_attr uct_cm_attr_t;                     /**< Defined in cm.h */
typedef struct uct_listener_attr uct_listener_attr_t;         /**< Defined in cm.h */
typedef struct uct_listener_params uct_listener_params_t;     /**< Defined in cm.h */
typedef struct uct_tag_context uct_tag_context_t;             /**< Defined in tag.h */

/** One piece of a scattered buffer. Weft has no strides: set @a stride to 0 and @a count to 1. */
typedef struct uct_iov {
    void *buffer;   /**< First byte */
    size_t length;  /**< Bytes in an element */
    uct_mem_h memh; /**< Its registration, where the domain has UCT_MD_FLAG_NEED_MEMH */
    size_t stride;  /**< Distance between elements */
    unsigned count; /**< Number of elements */
} uct_iov_t;

/** What happened to the message that a tracer is shown. */
enum uct_am_trace_type {
    UCT_AM_TRACE_TYPE_SEND,      /**< It was sent */
    UCT_AM_TRACE_TYPE_RECV,      /**< It was received */
    UCT_AM_TRACE_TYPE_SEND_DROP, /**< The sender dropped it */
    UCT_AM_TRACE_TYPE_RECV_DROP, /**< The receiver dropped it */
    UCT_AM_TRACE_TYPE_LAST       /**< Number of kinds */
};

typedef enum uct_am_trace_type uct_am_trace_type_t; /**< The same, without the keyword */

/** Flags that a receive callback gets. */
enum uct_cb_param_flags {
    UCT_CB_PARAM_FLAG_DESC  = UCS_BIT(0), /**< The callback may keep the data */
    UCT_CB_PARAM_FLAG_FIRST = UCS_BIT(1), /**< Tag offload: a message's first fragment */
    UCT_CB_PARAM_FLAG_MORE  = UCS_BIT(2)  /**< Tag offload: not its last */
};

/**
 * Handle an active message. It may send, but must not progress the worker.
 *
 * @return UCS_OK when done with @a data. Only with UCT_CB_PARAM_FLAG_DESC in @a flags may it return
 *         UCS_INPROGRESS instead: it then owns the data and the rx_headroom bytes before it, until
 *         it passes the start of that headroom to uct_iface_release_desc().
 */
typedef ucs_status_t (*uct_am_callback_t)(void *arg, void *data, size_t length, unsigned flags);

/** Describe a message for the log, as a string of at most @a max bytes in @a buffer. */
typedef void (*uct_am_tracer_t)(void *arg, uct_am_trace_type_t type, uint8_t id, const void *data,
                                size_t length, char *buffer, size_t max);

/** Runs when the count of @a self reaches zero. It may free or reuse @a self. */
typedef void (*uct_completion_callback_t)(uct_completion_t *self);

/**
 * Retry the send that @a self stands for.
 *
 * @return UCS_OK to leave the queue, after which the transport does not touch @a self;
 *         UCS_INPROGRESS if part went out and more follows; UCS_ERR_NO_RESOURCE to wait again.
 */
typedef ucs_status_t (*uct_pending_callback_t)(uct_pending_req_t *self);

/** Take back a pending request that will never be retried. */
typedef void (*uct_pending_purge_callback_t)(uct_pending_req_t *self, void *arg);

/**
 * Learn that @a ep has failed. The endpoint stays allocated until uct_ep_destroy().
 *
 * @return UCS_OK if the failure is dealt with; anything else has the transport log it.
 */
typedef ucs_status_t (*uct_error_handler_t)(void *arg, uct_ep_h ep, ucs_status_t status);

/** Write a payload of at most max_bcopy bytes to @a dest, and return its length. */
typedef size_t (*uct_pack_callback_t)(void *dest, void *arg);

/** Consume what a get fetched. @a data is valid only during the call. */
typedef void (*uct_unpack_callback_t)(void *arg, const void *data, size_t length);

/** Announces an event on an armed interface that has UCT_IFACE_FLAG_EVENT_ASYNC_CB. */
typedef void (*uct_async_event_cb_t)(void *arg, unsigned flags);

/** For an unexpected eager message under tag offload. Weft never calls it. */
typedef ucs_status_t (*uct_tag_unexp_eager_cb_t)(void *arg, void *data, size_t length,
                                                 unsigned flags, uct_tag_t stag, uint64_t imm,
                                                 void **context);

/** For an unexpected rendezvous under tag offload. Weft never calls it. */
typedef ucs_status_t (*uct_tag_unexp_rndv_cb_t)(void *arg, unsigned flags, uint64_t stag,
                                                const void *header, unsigned header_length,
                                                uint64_t remote_addr, size_t length,
                                                const void *rkey_buf);

/** For a client of an interface in sockaddr mode. Weft never calls it; use a listener. */
typedef void (*uct_sockaddr_conn_request_callback_t)(uct_iface_h iface, void *arg,
                                                     uct_conn_request_h conn_request,
                                                     const void *conn_priv_data, size_t length);

/*
 * Connection manager callbacks. They may run on the async thread, and their argument structures,
 * with all that those point to, are valid only during the call.
 */

/** Valid fields of uct_cm_ep_priv_data_pack_args_t. */
enum uct_cm_ep_priv_data_pack_args_field {
    UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME = UCS_BIT(0) /**< dev_name */
};

/** What is known when private data is packed. */
typedef struct uct_cm_ep_priv_data_pack_args {
    uint64_t field_mask;                /**< From uct_cm_ep_priv_data_pack_args_field */
    char dev_name[UCT_DEVICE_NAME_MAX]; /**< Local device of the connection */
} uct_cm_ep_priv_data_pack_args_t;

/** Write up to max_conn_priv bytes for the peer. Return their number, or an error to give up. */
typedef ssize_t (*uct_cm_ep_priv_data_pack_callback_t)(
    void *arg, const uct_cm_ep_priv_data_pack_args_t *pack_args, void *priv_data);

/** Valid fields of uct_cm_ep_resolve_args_t. */
enum uct_cm_ep_resolve_args_field {
    UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME = UCS_BIT(0), /**< dev_name */
    UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS   = UCS_BIT(1)  /**< status */
};

/** The outcome of finding a route to the server. */
typedef struct uct_cm_ep_resolve_args {
    uint64_t field_mask;                /**< From uct_cm_ep_resolve_args_field */
    char dev_name[UCT_DEVICE_NAME_MAX]; /**< Local device that leads there */
    ucs_status_t status;                /**< UCS_OK, or why there is no route */
} uct_cm_ep_resolve_args_t;

/** Tells a client that it may now call uct_ep_connect(). Returning an error gives up. */
typedef ucs_status_t (*uct_cm_ep_resolve_callback_t)(void *user_data,
                                                     const uct_cm_ep_resolve_args_t *resolve_args);

/** Valid fields of uct_cm_remote_data_t. */
enum uct_cm_remote_data_field {
    UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR              = UCS_BIT(0), /**< dev_addr */
    UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR_LENGTH       = UCS_BIT(1), /**< dev_addr_length */
    UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA        = UCS_BIT(2), /**< conn_priv_data */
    UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH = UCS_BIT(3)  /**< conn_priv_data_length */
};

/** What the other side said about itself. */
typedef struct uct_cm_remote_data {
    uint64_t field_mask;               /**< From uct_cm_remote_data_field */
    const uct_device_addr_t *dev_addr; /**< Its device */
    size_t dev_addr_length;            /**< Bytes at dev_addr */
    const void *conn_priv_data;        /**< Its user's private data */
    size_t conn_priv_data_length;      /**< Bytes at conn_priv_data */
} uct_cm_remote_data_t;

/** Valid fields of uct_cm_listener_conn_request_args_t. */
enum uct_cm_listener_conn_request_args_field {
    UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_DEV_NAME     = UCS_BIT(0), /**< dev_name */
    UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CONN_REQUEST = UCS_BIT(1), /**< conn_request */
    UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_REMOTE_DATA  = UCS_BIT(2), /**< remote_data */
    UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CLIENT_ADDR  = UCS_BIT(3)  /**< client_address */
};

/** A client, as its server first sees it. */
typedef struct uct_cm_listener_conn_request_args {
    uint64_t field_mask;                     /**< Which fields are valid */
    char dev_name[UCT_DEVICE_NAME_MAX];      /**< Local device that it reached */
    uct_conn_request_h conn_request;         /**< Valid until accepted or rejected */
    const uct_cm_remote_data_t *remote_data; /**< What it sent */
    ucs_sock_addr_t client_address;          /**< Where it connects from */
} uct_cm_listener_conn_request_args_t;

/** Presents a client. Answer once, now or later, with uct_ep_create() or uct_listener_reject(). */
typedef void (*uct_cm_listener_conn_request_callback_t)(
    uct_listener_h listener, void *arg, const uct_cm_listener_conn_request_args_t *conn_req_args);

/** Valid fields of uct_cm_ep_client_connect_args_t. */
enum uct_cm_ep_client_connect_args_field {
    UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA = UCS_BIT(0), /**< remote_data */
    UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS      = UCS_BIT(1)  /**< status */
};

/** The server's answer. */
typedef struct uct_cm_ep_client_connect_args {
    uint64_t field_mask;                     /**< Which fields are valid */
    const uct_cm_remote_data_t *remote_data; /**< What it sent, if it accepted */
    ucs_status_t status;                     /**< UCS_OK, UCS_ERR_REJECTED, or a network error */
} uct_cm_ep_client_connect_args_t;

/** Tells a client how connecting ended. On success it calls uct_cm_client_ep_conn_notify(). */
typedef void (*uct_cm_ep_client_connect_callback_t)(
    uct_ep_h ep, void *arg, const uct_cm_ep_client_connect_args_t *connect_args);

/** Valid fields of uct_cm_ep_server_conn_notify_args_t. */
enum uct_cm_ep_server_conn_notify_args_field {
    UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS = UCS_BIT(0) /**< status */
};

/** The last step of connecting. */
typedef struct uct_cm_ep_server_conn_notify_args {
    uint64_t field_mask; /**< Which fields are valid */
    ucs_status_t status; /**< UCS_OK, or why the client never confirmed */
} uct_cm_ep_server_conn_notify_args_t;

/** Tells a server that the client it accepted has confirmed, or has gone. */
typedef void (*uct_cm_ep_server_conn_notify_callback_t)(
    uct_ep_h ep, void *arg, const uct_cm_ep_server_conn_notify_args_t *connect_args);

/** The peer has disconnected. Call uct_ep_disconnect() if not yet done, then destroy @a ep. */
typedef void (*uct_ep_disconnect_cb_t)(uct_ep_h ep, void *arg);

END_C_DECLS

#endif
