/*
 * uct_cm.h - the base classes of connection managers, their listeners and their endpoints.
 *
 * The base classes check parameters, take the lock, keep the private data and call the user. A back
 * end derives from all three, and only carries the notes of uct_cm_handshake.h. The worker's async
 * lock guards everything, and the user's callbacks run with it held.
 */
#ifndef UCT_CM_H
#define UCT_CM_H

#include <ucs/type/class.h>
#include <uct/base/uct_cm_handshake.h>
#include <uct/base/uct_iface.h>

BEGIN_C_DECLS

/** The most private data in a request or an accept. */
#define UCT_CM_MAX_PRIVATE 4096

/** Settings that all connection managers have. */
struct uct_cm_config {
    int reuse_addr;
};

extern ucs_config_field_t uct_cm_config_table[];

typedef struct uct_cm_listener {
    uct_listener_t super;
    uct_cm_listener_conn_request_callback_t conn_request_cb;
    void *user_data;
    int backlog;
    ucs_list_link_t requests; /**< Those that the user has yet to accept or reject. */
} uct_cm_listener_t;

/** A client that waits for an answer: what a uct_conn_request_h points to. */
typedef struct uct_cm_request {
    uct_cm_h cm; /**< The listener's. A manager of another worker may accept the request. */
    ucs_list_link_t link;
    char dev_name[UCT_DEVICE_NAME_MAX];
} uct_cm_request_t;

typedef struct uct_cm_ep {
    uct_ep_t super;
    uct_cm_handshake_t handshake;
    char dev_name[UCT_DEVICE_NAME_MAX]; /**< A client's back end sets it when it finds the route. */

    /* What the request or the accept will carry. */
    void *private_data;
    size_t private_length;
    bool has_private_data; /**< It came with uct_ep_create(), so no callback is asked for it. */

    /* The user's. Any callback may be NULL. */
    void *user_data;
    uct_cm_ep_priv_data_pack_callback_t pack_cb;
    uct_cm_ep_resolve_callback_t resolve_cb;
    uct_cm_ep_client_connect_callback_t connect_cb;
    uct_cm_ep_server_conn_notify_callback_t notify_cb;
    uct_ep_disconnect_cb_t disconnect_cb;
} uct_cm_ep_t;

/** Socket addresses have been checked, and listeners and endpoints come and go under the lock. */
typedef struct uct_cm_ops {
    void (*close)(uct_cm_h cm);

    ucs_status_t (*listener_new)(uct_cm_h cm, const struct sockaddr *saddr,
                                 const uct_listener_params_t *params,
                                 uct_cm_listener_t **listener_p);
    void (*listener_delete)(uct_cm_listener_t *listener);
    void (*listener_get_address)(uct_cm_listener_t *listener, struct sockaddr_storage *saddr);

    /** Make the client see UCS_ERR_REJECTED, and free @a request, which is in no list. */
    void (*reject)(uct_cm_request_t *request);

    /** With no @a request, start to resolve. With one, take it over, unless this fails. */
    ucs_status_t (*ep_new)(const uct_ep_params_t *params, uct_cm_request_t *request,
                           uct_cm_ep_t **ep_p);
    void (*ep_delete)(uct_cm_ep_t *ep);
    /** See uct_cm_ep_get_sockaddrs(). */
    void (*ep_get_sockaddrs)(uct_cm_ep_t *ep, struct sockaddr_storage *local,
                             struct sockaddr_storage *remote);

    uct_cm_wire_ops_t wire;
} uct_cm_ops_t;

struct uct_cm {
    uct_iface_t iface; /**< For its endpoints, whose calls go through ep->iface->ops. */
    const uct_cm_ops_t *ops;
    uct_component_h component;
    ucs_async_context_t *async;
    bool reuse_addr;
};

UCS_CLASS_DECLARE(uct_cm_t, const uct_cm_ops_t *ops, uct_component_h component, uct_worker_h worker,
                  const uct_cm_config_t *config);

/** Its destructor rejects the requests that are unanswered. */
UCS_CLASS_DECLARE(uct_cm_listener_t, uct_cm_h cm, const uct_listener_params_t *params);

UCS_CLASS_DECLARE(uct_cm_ep_t, const uct_ep_params_t *params, const uct_cm_request_t *request);

/** For a client, or for a server, whose conn_request is used up even on failure. */
ucs_status_t uct_cm_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);

/** Give the user a request whose dev_name is set. It, and the listener, may be gone on return. */
void uct_cm_listener_present(uct_cm_listener_t *listener, uct_cm_request_t *request,
                             const uct_cm_remote_data_t *remote, const struct sockaddr *client);

static inline uct_cm_h uct_cm_ep_cm(const uct_cm_ep_t *ep)
{
    return (uct_cm_h)ep->super.iface;
}

END_C_DECLS

#endif
