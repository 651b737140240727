/*
 * p2p.c - the handshake of transports that join endpoint to endpoint.
 */
#include "wireup.h"

ucs_status_t ucp_p2p_connect(ucp_ep_t *ep, ucp_iface_t *iface, const ucp_address_entry_t *entry,
                             const ucp_unpacked_address_t *address, const char **reason_p)
{
    *reason_p = "it needs a handshake, which is not supported";
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_p2p_init(ucp_worker_t *worker)
{
    return UCS_OK;
}

void ucp_p2p_cleanup(ucp_worker_t *worker)
{
}
