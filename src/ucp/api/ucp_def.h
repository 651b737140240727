/* ucp_def.h - the handles, callback types and small structures that all of UCP shares. */

#ifndef UCP_API_UCP_DEF_H
#define UCP_API_UCP_DEF_H

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

#define UCP_ENTITY_NAME_MAX     32         /**< Bytes in an object's name, with the terminator */
#define UCP_REMOTE_ADDR_INVALID UINT64_MAX /**< No remote address */
#define UCP_RKEY_INVALID        NULL       /**< No remote key */

typedef struct ucp_config ucp_config_t;               /**< Settings, from ucp_config_read() */
typedef struct ucp_context *ucp_context_h;            /**< Devices and mapped memory */
typedef struct ucp_worker *ucp_worker_h;              /**< Queues and progress */
typedef struct ucp_address ucp_address_t;             /**< Opaque bytes that lead to a worker */
typedef struct ucp_ep *ucp_ep_h;                      /**< A connection to another worker */
typedef struct ucp_listener *ucp_listener_h;          /**< A listening socket address */
typedef struct ucp_conn_request *ucp_conn_request_h;  /**< A client that awaits an answer */
typedef struct ucp_mem *ucp_mem_h;                    /**< Local memory that peers may access */
typedef struct ucp_rkey *ucp_rkey_h;                  /**< Access to a peer's mapped memory */
typedef struct ucp_recv_desc *ucp_tag_message_h;      /**< A message that a probe found */
typedef struct ucp_tag_recv_info ucp_tag_recv_info_t; /**< Defined in tag.h */
typedef struct ucp_am_recv_param ucp_am_recv_param_t; /**< Defined in am.h */

typedef uint64_t ucp_tag_t;      /**< Labels a message; all 64 bits are the user's */
typedef uint64_t ucp_datatype_t; /**< How a buffer is laid out; see dt.h */

/** Prepares the user's area of a request: once, when it is allocated, and not at each reuse. */
typedef void (*ucp_request_init_callback_t)(void *request);

/** Undoes that, just before the request's memory is freed. */
typedef void (*ucp_request_cleanup_callback_t)(void *request);

/** A send, remote access, flush or close has ended with @a status. Its buffer is free again. */
typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);

/** The same, for the older calls. */
typedef void (*ucp_send_callback_t)(void *request, ucs_status_t status);

/** A tagged receive has ended. @a tag_info holds on UCS_OK and UCS_ERR_MESSAGE_TRUNCATED. */
typedef void (*ucp_tag_recv_nbx_callback_t)(void *request, ucs_status_t status,
                                            const ucp_tag_recv_info_t *tag_info, void *user_data);

/** The same, for the older calls. */
typedef void (*ucp_tag_recv_callback_t)(void *request, ucs_status_t status,
                                        ucp_tag_recv_info_t *info);

/** A stream receive has ended; on UCS_OK, with @a length bytes in its buffer. */
typedef void (*ucp_stream_recv_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                               void *user_data);

/** The same, for the older call. */
typedef void (*ucp_stream_recv_callback_t)(void *request, ucs_status_t status, size_t length);

/** ucp_am_recv_data_nbx() has ended; on UCS_OK, with @a length bytes in its buffer. */
typedef void (*ucp_am_recv_data_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                                void *user_data);

/**
 * Handle an active message. @a header and @a param are valid only during the call.
 *
 * With UCP_AM_RECV_ATTR_FLAG_RNDV the @a length bytes are still at the sender, and @a data is a
 * descriptor for ucp_am_recv_data_nbx(). Otherwise @a data is the payload.
 *
 * @return UCS_OK when done with @a data; an unclaimed rendezvous is then dropped. UCS_INPROGRESS,
 *         allowed with the DATA or RNDV flag, keeps it until ucp_am_recv_data_nbx() or
 *         ucp_am_data_release(). An error drops a rendezvous and becomes the send's status.
 */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg, const void *header, size_t header_length,
                                               void *data, size_t length,
                                               const ucp_am_recv_param_t *param);

/**
 * Handle an active message, for ucp_worker_set_am_handler(). @a reply_ep is NULL unless the sender
 * asked for it.
 *
 * @return UCS_OK, or with UCP_CB_PARAM_FLAG_DATA in @a flags, UCS_INPROGRESS to keep @a data until
 *         ucp_am_data_release().
 */
typedef ucs_status_t (*ucp_am_callback_t)(void *arg, void *data, size_t length, ucp_ep_h reply_ep,
                                          unsigned flags);

/** @a ep has failed for good. Runs once, from progress. The endpoint must still be closed. */
typedef void (*ucp_err_handler_cb_t)(void *arg, ucp_ep_h ep, ucs_status_t status);

/** Whom to tell that an endpoint has failed. */
typedef struct ucp_err_handler {
    ucp_err_handler_cb_t cb; /**< The function */
    void *arg;               /**< Its first argument */
} ucp_err_handler_t;

/** Presents a client. Answer once, now or later, with ucp_ep_create() or ucp_listener_reject(). */
typedef void (*ucp_listener_conn_callback_t)(ucp_conn_request_h conn_request, void *arg);

/** Whom to ask about each client. */
typedef struct ucp_listener_conn_handler {
    ucp_listener_conn_callback_t cb; /**< The function */
    void *arg;                       /**< Its last argument */
} ucp_listener_conn_handler_t;

/** Hands over the endpoint of a client that was accepted unasked. The user must close it. */
typedef void (*ucp_listener_accept_callback_t)(ucp_ep_h ep, void *arg);

/** What an endpoint promises if its peer dies. */
typedef enum {
    UCP_ERR_HANDLING_MODE_NONE,    /**< Nothing; the job is expected to end */
    UCP_ERR_HANDLING_MODE_PEER,    /**< Its requests fail and its handler runs, even when idle */
    UCP_ERR_HANDLING_MODE_FAILOVER /**< As the last, once no other path is left */
} ucp_err_handling_mode_t;

/** Options of ucp_ep_create(). Give exactly one of address, sockaddr and conn_request. */
typedef struct ucp_ep_params {
    uint64_t field_mask;              /**< From ucp_ep_params_field */
    const ucp_address_t *address;     /**< The peer worker's address, at any alignment */
    ucp_err_handling_mode_t err_mode; /**< NONE by default */
    ucp_err_handler_t err_handler;    /**< Told if the endpoint fails */
    void *user_data;                  /**< For queries and stream polls; replaces err_handler.arg */
    unsigned flags;                   /**< From ucp_ep_params_flags_field */
    ucs_sock_addr_t sockaddr;         /**< Where a server listens; set the CLIENT_SERVER flag */
    ucp_conn_request_h conn_request;  /**< A client to accept; the call uses it up */
    const char *name;                 /**< For the log */
    ucs_sock_addr_t local_sockaddr;   /**< With sockaddr: the address to connect from */
} ucp_ep_params_t;

/** One path that an endpoint uses. The strings belong to the context. */
typedef struct {
    const char *transport_name; /**< Such as "tcp" */
    const char *device_name;    /**< Such as "eth0" */
} ucp_transport_entry_t;

/** The paths that an endpoint uses. */
typedef struct {
    ucp_transport_entry_t *entries; /**< The caller's array */
    unsigned num_entries;           /**< In: its capacity. Out: how many were filled */
    size_t entry_size;              /**< In: sizeof(ucp_transport_entry_t) */
} ucp_transports_t;

/** What ucp_mem_query() is asked for. */
enum ucp_mem_attr_field {
    UCP_MEM_ATTR_FIELD_ADDRESS  = UCS_BIT(0), /**< address */
    UCP_MEM_ATTR_FIELD_LENGTH   = UCS_BIT(1), /**< length */
    UCP_MEM_ATTR_FIELD_MEM_TYPE = UCS_BIT(2)  /**< mem_type */
};

/** Facts about mapped memory. */
typedef struct ucp_mem_attr {
    uint64_t field_mask;        /**< From ucp_mem_attr_field */
    void *address;              /**< First byte; NULL for an empty mapping */
    size_t length;              /**< At least what was asked for */
    ucs_memory_type_t mem_type; /**< Always host memory */
} ucp_mem_attr_t;

/** A GPU's list of local buffers. Weft makes none. */
typedef struct ucp_device_local_mem_list *ucp_device_local_mem_list_h;

/** A GPU's list of peers' buffers. Weft makes none. */
typedef struct ucp_device_remote_mem_list *ucp_device_remote_mem_list_h;

/** What must wake a sleeping worker. Other events may wake it too. */
typedef enum ucp_wakeup_event_types {
    UCP_WAKEUP_RMA      = UCS_BIT(0),  /**< A put or get completes */
    UCP_WAKEUP_AMO      = UCS_BIT(1),  /**< An atomic completes */
    UCP_WAKEUP_TAG_SEND = UCS_BIT(2),  /**< A tagged send completes */
    UCP_WAKEUP_TAG_RECV = UCS_BIT(3),  /**< A tagged message arrives */
    UCP_WAKEUP_TX       = UCS_BIT(10), /**< Anything outgoing completes */
    UCP_WAKEUP_RX       = UCS_BIT(11), /**< Any message arrives */
    UCP_WAKEUP_EDGE     = UCS_BIT(16)  /**< Report only new events, as EPOLLET does */
} ucp_wakeup_event_t;

END_C_DECLS

#endif
