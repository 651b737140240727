/*
 * uct_cm.h - the base of connection managers, their listeners and their endpoints.
 *
 * The calls on an endpoint go through ep->iface->ops, so a manager begins with an ops table of its
 * own and its endpoints point to that. Callbacks run on the async thread, with the lock held.
 */
#ifndef UCT_CM_H
#define UCT_CM_H

#include <uct/base/uct_iface.h>

BEGIN_C_DECLS

/** Settings that all connection managers have. */
struct uct_cm_config {
    int reuse_addr;
};

extern ucs_config_field_t uct_cm_config_table[];

/** The base class has checked the parameters that each call must have. */
typedef struct uct_cm_ops {
    void (*close)(uct_cm_h cm);
    ucs_status_t (*listener_create)(uct_cm_h cm, const struct sockaddr *saddr, socklen_t socklen,
                                    const uct_listener_params_t *params,
                                    uct_listener_h *listener_p);
    ucs_status_t (*listener_reject)(uct_listener_h listener, uct_conn_request_h conn_request);
    ucs_status_t (*listener_get_address)(uct_listener_h listener, struct sockaddr_storage *saddr);
    void (*listener_destroy)(uct_listener_h listener);
    /** @a params has a sockaddr (a client) or a conn_request (a server). */
    ucs_status_t (*ep_create)(const uct_ep_params_t *params, uct_ep_h *ep_p);
    ucs_status_t (*ep_connect)(uct_ep_h ep, const uct_ep_connect_params_t *params);
    ucs_status_t (*ep_conn_notify)(uct_ep_h ep);
    ucs_status_t (*ep_disconnect)(uct_ep_h ep, unsigned flags);
    void (*ep_destroy)(uct_ep_h ep);
    /** See uct_cm_ep_get_sockaddrs(). */
    void (*ep_get_sockaddrs)(uct_ep_h ep, struct sockaddr_storage *local,
                             struct sockaddr_storage *remote);
} uct_cm_ops_t;

struct uct_cm {
    uct_iface_t iface;
    const uct_cm_ops_t *ops;
    uct_component_h component;
    uct_worker_h worker;
    ucs_async_context_t *async;
    size_t max_conn_priv;
    bool reuse_addr;
};

typedef struct uct_base_listener {
    uct_listener_t super;
    uct_cm_listener_conn_request_callback_t conn_request_cb;
    void *user_data;
    int backlog;
} uct_base_listener_t;

/** Any of the callbacks may be NULL. */
typedef struct uct_cm_ep {
    uct_ep_t super;
    void *user_data;
    uct_cm_ep_priv_data_pack_callback_t pack_cb;
    uct_cm_ep_resolve_callback_t resolve_cb;
    uct_cm_ep_client_connect_callback_t connect_cb;
    uct_cm_ep_server_conn_notify_callback_t notify_cb;
    uct_ep_disconnect_cb_t disconnect_cb;
} uct_cm_ep_t;

static inline uct_cm_h uct_cm_ep_cm(const uct_cm_ep_t *ep)
{
    return (uct_cm_h)ep->super.iface;
}

/* None of these three needs undoing. */
void uct_cm_init(uct_cm_t *cm, const uct_cm_ops_t *ops, uct_component_h component,
                 uct_worker_h worker, const uct_cm_config_t *config, size_t max_conn_priv);
void uct_base_listener_init(uct_base_listener_t *listener, uct_cm_h cm,
                            const uct_listener_params_t *params);
void uct_cm_ep_init(uct_cm_ep_t *ep, const uct_ep_params_t *params);

/* Each of the rest calls the user's callback of that name, if there is one. */

void uct_listener_invoke_conn_request(uct_base_listener_t *listener, const char *dev_name,
                                      uct_conn_request_h conn_request,
                                      const uct_cm_remote_data_t *remote_data,
                                      const struct sockaddr *client, socklen_t client_length);

/** @a buffer has room for max_conn_priv bytes. Returns the length, or an error. */
ssize_t uct_cm_ep_invoke_pack(uct_cm_ep_t *ep, const char *dev_name, void *buffer);

/** Returns the callback's answer, or @a status if there is no callback. */
ucs_status_t uct_cm_ep_invoke_resolve(uct_cm_ep_t *ep, const char *dev_name, ucs_status_t status);

/** @a remote_data is NULL if the server sent nothing. */
void uct_cm_ep_invoke_connect(uct_cm_ep_t *ep, const uct_cm_remote_data_t *remote_data,
                              ucs_status_t status);

void uct_cm_ep_invoke_notify(uct_cm_ep_t *ep, ucs_status_t status);

void uct_cm_ep_invoke_disconnect(uct_cm_ep_t *ep);

END_C_DECLS

#endif
