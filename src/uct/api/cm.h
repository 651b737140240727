/*
 * cm.h - connecting a client to a server by socket address.
 *
 * A connection manager carries one block of private data each way, typically transport addresses,
 * and then only tells each side when the other leaves. The steps:
 *
 *   client                                        server
 *   uct_ep_create(cm, sockaddr)                   uct_listener_create()
 *   cm_resolve_cb: uct_ep_connect()          -->  conn_request_cb: uct_ep_create(cm, conn_request)
 *   sockaddr_cb_client                       <--
 *   uct_cm_client_ep_conn_notify()           -->  sockaddr_cb_server
 *   uct_ep_disconnect(), from either side    <->  disconnect_cb: uct_ep_disconnect()
 */

#ifndef UCT_API_CM_H
#define UCT_API_CM_H

#include <uct/api/uct_def.h>

#include <sys/socket.h>

BEGIN_C_DECLS

/** Like uct_md_config_read(), for the connection manager of @a component. */
ucs_status_t uct_cm_config_read(uct_component_h component, const char *env_prefix,
                                const char *filename, uct_cm_config_t **config_p);

/**
 * Open a connection manager, whose events come through the async context of @a worker.
 *
 * @return UCS_OK and a manager to close with uct_cm_close(), UCS_ERR_UNSUPPORTED without
 *         UCT_COMPONENT_FLAG_CM, or the device's error.
 */
ucs_status_t uct_cm_open(uct_component_h component, uct_worker_h worker,
                         const uct_cm_config_t *config, uct_cm_h *cm_p);

/** Close a manager, once its listeners and endpoints are destroyed. */
void uct_cm_close(uct_cm_h cm);

/** What uct_cm_query() is asked for. */
enum uct_cm_attr_field {
    UCT_CM_ATTR_FIELD_MAX_CONN_PRIV = UCS_BIT(0) /**< max_conn_priv */
};

/** Facts about a connection manager. */
struct uct_cm_attr {
    uint64_t field_mask;  /**< From uct_cm_attr_field */
    size_t max_conn_priv; /**< Most bytes of private data */
};

/** Fill the fields that the mask names. Returns UCS_OK. */
ucs_status_t uct_cm_query(uct_cm_h cm, uct_cm_attr_t *cm_attr);

/** Valid fields of uct_listener_params_t. */
enum uct_listener_params_field {
    UCT_LISTENER_PARAM_FIELD_BACKLOG         = UCS_BIT(0), /**< backlog */
    UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB = UCS_BIT(1), /**< conn_request_cb */
    UCT_LISTENER_PARAM_FIELD_USER_DATA       = UCS_BIT(2)  /**< user_data */
};

/** Options of uct_listener_create(). */
struct uct_listener_params {
    uint64_t field_mask;                                     /**< Which fields are valid */
    int backlog;                                             /**< As for listen(2) */
    uct_cm_listener_conn_request_callback_t conn_request_cb; /**< Gets each client; required */
    void *user_data;                                         /**< Passed to it */
};

/**
 * Listen on @a saddr. Port 0 picks a free port, which uct_listener_query() reveals.
 *
 * @return UCS_OK and a listener to destroy with uct_listener_destroy(), UCS_ERR_BUSY if the address
 *         is taken, or another error.
 */
ucs_status_t uct_listener_create(uct_cm_h cm, const struct sockaddr *saddr, socklen_t socklen,
                                 const uct_listener_params_t *params, uct_listener_h *listener_p);

/** Stop listening. Answer its requests first; accepted connections live on. */
void uct_listener_destroy(uct_listener_h listener);

/** Refuse a client, which sees UCS_ERR_REJECTED. The request is gone whatever this returns. */
ucs_status_t uct_listener_reject(uct_listener_h listener, uct_conn_request_h conn_request);

/** What uct_listener_query() is asked for. */
enum uct_listener_attr_field {
    UCT_LISTENER_ATTR_FIELD_SOCKADDR = UCS_BIT(0) /**< sockaddr */
};

/** Facts about a listener. */
struct uct_listener_attr {
    uint64_t field_mask;              /**< From uct_listener_attr_field */
    struct sockaddr_storage sockaddr; /**< Where it listens */
};

/** Fill the fields that the mask names. Returns UCS_OK, or the system's error. */
ucs_status_t uct_listener_query(uct_listener_h listener, uct_listener_attr_t *listener_attr);

/** Valid fields of uct_ep_connect_params_t. */
enum uct_ep_connect_params_field {
    UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA        = UCS_BIT(0), /**< private_data */
    UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH = UCS_BIT(1)  /**< private_data_length */
};

/** Options of uct_ep_connect(). */
struct uct_ep_connect_params {
    uint64_t field_mask;        /**< From uct_ep_connect_params_field */
    const void *private_data;   /**< Bytes for the server; copied */
    size_t private_data_length; /**< Their number, up to max_conn_priv */
};

/**
 * Send a client's request, during or after its cm_resolve_cb.
 *
 * @return UCS_OK, and the answer comes to sockaddr_cb_client; or an error, and none comes.
 */
ucs_status_t uct_ep_connect(uct_ep_h ep, const uct_ep_connect_params_t *params);

/** Tell the server that its accepted client is ready. Returns UCS_OK, or the network's error. */
ucs_status_t uct_cm_client_ep_conn_notify(uct_ep_h ep);

/**
 * Start or answer a disconnect; @a flags must be 0. Destroy @a ep after its disconnect_cb.
 *
 * @return UCS_OK; UCS_INPROGRESS if this side has already asked and the peer has not answered;
 *         UCS_ERR_NOT_CONNECTED if both have; UCS_ERR_BUSY while still connecting; or an error.
 */
ucs_status_t uct_ep_disconnect(uct_ep_h ep, unsigned flags);

END_C_DECLS

#endif
