/*
 * uct_cm_int.h - what uct_cm.c and uct_cm_ep.c ask of each other. Back ends need none of it.
 */
#ifndef UCT_CM_INT_H
#define UCT_CM_INT_H

#include <uct/base/uct_cm.h>

/** UCS_OK for a whole IPv4 or IPv6 address; otherwise UCS_ERR_INVALID_PARAM (logged). */
ucs_status_t uct_cm_check_sockaddr(uct_cm_h cm, const struct sockaddr *saddr, socklen_t length);

/** Take a request off its listener's list, under the listener's lock. */
uct_cm_request_t *uct_cm_request_take(uct_conn_request_h conn_request);

/* The entries of a manager's uct_iface_ops_t. */
ucs_status_t uct_cm_ep_connect(uct_ep_h ep, const uct_ep_connect_params_t *params);
ucs_status_t uct_cm_ep_notify(uct_ep_h ep);
ucs_status_t uct_cm_ep_disconnect(uct_ep_h ep, unsigned flags);
void uct_cm_ep_destroy(uct_ep_h ep);

#endif
