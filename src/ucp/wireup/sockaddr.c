/*
 * sockaddr.c - endpoints that are made from a socket address or a connection request.
 */
#include "wireup.h"

ucs_status_t ucp_sockaddr_create_ep(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                    ucp_ep_t **ep_p)
{
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_sockaddr_query_ep(const ucp_ep_t *ep, ucp_ep_attr_t *attr)
{
    return UCS_ERR_UNSUPPORTED;
}

void ucp_sockaddr_disconnect_ep(ucp_ep_t *ep)
{
}

void ucp_sockaddr_free_ep(ucp_ep_t *ep)
{
}

void ucp_sockaddr_cleanup(ucp_worker_t *worker)
{
}
