/* ep.h - endpoints: connecting by worker address or by socket address, and closing. */

#ifndef UCP_API_EP_H
#define UCP_API_EP_H

#include <ucp/api/request.h>

#include <stdio.h>
#include <sys/socket.h>

BEGIN_C_DECLS

/** Valid fields of ucp_ep_params_t. */
enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS    = UCS_BIT(0), /**< address */
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = UCS_BIT(1), /**< err_mode */
    UCP_EP_PARAM_FIELD_ERR_HANDLER       = UCS_BIT(2), /**< err_handler */
    UCP_EP_PARAM_FIELD_USER_DATA         = UCS_BIT(3), /**< user_data */
    UCP_EP_PARAM_FIELD_SOCK_ADDR         = UCS_BIT(4), /**< sockaddr */
    UCP_EP_PARAM_FIELD_FLAGS             = UCS_BIT(5), /**< flags */
    UCP_EP_PARAM_FIELD_CONN_REQUEST      = UCS_BIT(6), /**< conn_request */
    UCP_EP_PARAM_FIELD_NAME              = UCS_BIT(7), /**< name */
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR   = UCS_BIT(8)  /**< local_sockaddr */
};

/** Bits of ucp_ep_params_t::flags. */
enum ucp_ep_params_flags_field {
    /** Connect to the listener at sockaddr */
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = UCS_BIT(0),

    /** To the worker's own address: pair with the next such endpoint, not with itself */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = UCS_BIT(1),

    /** Show the worker's client_id to the server */
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = UCS_BIT(2)
};

/**
 * Create an endpoint. It needs no call by the peer, and takes sends at once. The peer need not
 * create one back. If connecting fails later, that shows in requests and in the error handler.
 *
 * @return UCS_OK and an endpoint to close with ucp_ep_close_nbx(); UCS_ERR_UNREACHABLE if no
 *         transport leads there, and the log says why for each; or an error for bad parameters or a
 *         damaged address.
 */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p);

/** Flags of ucp_ep_close_nbx(). */
typedef enum {
    UCP_EP_CLOSE_FLAG_FORCE = UCS_BIT(0) /**< Cancel what is outstanding instead of finishing it */
} ucp_ep_close_flags_t;

/**
 * Flush and close @a ep, which must not be used again whatever the outcome. Close a failed endpoint
 * too. The peer may be gone. It need not post a receive or close its own endpoint, but sends that
 * are queued or held back wait for it to take them.
 *
 * @return As request.h describes.
 */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/** What ucp_ep_query() is asked for. */
enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME            = UCS_BIT(0), /**< name */
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR  = UCS_BIT(1), /**< local_sockaddr */
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = UCS_BIT(2), /**< remote_sockaddr */
    UCP_EP_ATTR_FIELD_TRANSPORTS      = UCS_BIT(3), /**< transports */
    UCP_EP_ATTR_FIELD_USER_DATA       = UCS_BIT(4)  /**< user_data */
};

/** Facts about an endpoint. */
typedef struct ucp_ep_attr {
    uint64_t field_mask;                     /**< From ucp_ep_attr_field */
    char name[UCP_ENTITY_NAME_MAX];          /**< As given, or made up */
    struct sockaddr_storage local_sockaddr;  /**< This end of a client-server connection */
    struct sockaddr_storage remote_sockaddr; /**< Its other end */
    ucp_transports_t transports;             /**< The paths chosen so far */
    void *user_data;                         /**< As given */
} ucp_ep_attr_t;

/**
 * Fill the fields that the mask names. A client that is still connecting may have local port 0.
 *
 * @return UCS_OK, or UCS_ERR_NOT_CONNECTED if asked for socket addresses that @a ep does not have.
 */
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

/** Describe the endpoint's transports and protocols, for a person. */
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);

/** Valid fields of ucp_ep_evaluate_perf_param_t. */
typedef enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = UCS_BIT(0) /**< message_size */
} ucp_ep_perf_param_field_t;

/** A transfer to estimate. */
typedef struct {
    uint64_t field_mask; /**< From ucp_ep_perf_param_field */
    size_t message_size; /**< In bytes; required */
} ucp_ep_evaluate_perf_param_t;

/** What ucp_ep_evaluate_perf() is asked for. */
typedef enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = UCS_BIT(0) /**< estimated_time */
} ucp_ep_perf_attr_field_t;

/** An estimate. */
typedef struct {
    uint64_t field_mask;   /**< From ucp_ep_perf_attr_field */
    double estimated_time; /**< In seconds */
} ucp_ep_evaluate_perf_attr_t;

/**
 * Estimate a transfer from the transports' nominal figures; nothing is sent.
 *
 * @return UCS_OK, UCS_ERR_INVALID_PARAM if a mask lacks its field, or UCS_ERR_NOT_CONNECTED while
 *         no transport has been chosen.
 */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);

/** Whom to give the endpoint of each client. */
typedef struct ucp_listener_accept_handler {
    ucp_listener_accept_callback_t cb; /**< The function */
    void *arg;                         /**< Its last argument */
} ucp_listener_accept_handler_t;

/** Valid fields of ucp_listener_params_t. */
enum ucp_listener_params_field {
    UCP_LISTENER_PARAM_FIELD_SOCK_ADDR      = UCS_BIT(0), /**< sockaddr */
    UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = UCS_BIT(1), /**< accept_handler */
    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER   = UCS_BIT(2)  /**< conn_handler */
};

/** Options of ucp_listener_create(). Give sockaddr and exactly one handler. */
typedef struct ucp_listener_params {
    uint64_t field_mask;                          /**< From ucp_listener_params_field */
    ucs_sock_addr_t sockaddr;                     /**< IPv4 or IPv6; port 0 picks a free one */
    ucp_listener_accept_handler_t accept_handler; /**< Accept every client */
    ucp_listener_conn_handler_t conn_handler;     /**< Decide about each */
} ucp_listener_params_t;

/**
 * Listen for clients. The handler runs from the progress of @a worker.
 *
 * @return UCS_OK and a listener to destroy with ucp_listener_destroy(), UCS_ERR_BUSY if the address
 *         is taken, or another error.
 */
ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p);

/** Stop listening. Endpoints that it accepted live on. */
void ucp_listener_destroy(ucp_listener_h listener);

/** Refuse a client, whose endpoint fails with UCS_ERR_REJECTED. Uses up @a conn_request. */
ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request);

/** What ucp_listener_query() is asked for. */
enum ucp_listener_attr_field {
    UCP_LISTENER_ATTR_FIELD_SOCKADDR = UCS_BIT(0) /**< sockaddr */
};

/** Facts about a listener. */
typedef struct ucp_listener_attr {
    uint64_t field_mask;              /**< From ucp_listener_attr_field */
    struct sockaddr_storage sockaddr; /**< Where it listens, with the real port */
} ucp_listener_attr_t;

/** Fill the fields that the mask names. Returns UCS_OK, or the system's error. */
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr);

/** What ucp_conn_request_query() is asked for. */
enum ucp_conn_request_attr_field {
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = UCS_BIT(0), /**< client_address */
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID   = UCS_BIT(1)  /**< client_id */
};

/** Facts about a client. */
typedef struct ucp_conn_request_attr {
    uint64_t field_mask;                    /**< From ucp_conn_request_attr_field */
    struct sockaddr_storage client_address; /**< Where it connects from */
    uint64_t client_id;                     /**< Its worker's, if it chose to send that */
} ucp_conn_request_attr_t;

/** Fill the fields that the mask names, before the client is answered. UCS_OK or an error. */
ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr);

END_C_DECLS

#endif
