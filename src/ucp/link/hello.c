/*
 * hello.c - the first message on every lane. It names its endpoint, and carries the worker's
 * address, so that a peer which never calls ucp_ep_create() can still answer.
 */
#include <ucp/base/address.h>
#include <ucp/link/send.h>

static ucs_status_t ucp_hello_step(ucp_request_t *req)
{
    ucp_ep_t *ep        = req->ep;
    ucp_hello_hdr_t hdr = {ep->id, ep->link.peer_id, ep->wireup.pair.number, ep->worker->process};
    char address[UCP_ADDRESS_MAX];
    size_t length;

    ucs_status_t status = ucp_address_pack(ep->worker, ep->wireup.reachable, address, &length);
    if (status != UCS_OK) {
        return status;
    }
    if (sizeof(hdr) + length > ep->link.iface->max_message) {
        ucs_error("an address of %zu bytes does not fit in a message of %s; set UCX_NET_DEVICES, "
                  "or raise the transport's SEG_SIZE",
                  length, ep->link.iface->resource->desc.tl_name);
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    return ucp_send_message(ep, UCP_MSG_HELLO, &hdr, sizeof(hdr), address, length);
}

void ucp_link_greet(ucp_ep_t *ep)
{
    ucp_request_t *req = ucp_request_get_internal(ep->worker);

    ucs_assert(!ep->link.has_greeted);
    ep->link.has_greeted = true;
    if (req == NULL) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
        return;
    }
    ucp_link_activate(ep);
    ucp_send_enqueue(ep, req, ucp_hello_step, UCP_QUEUE_CONTROL);
    ucp_link_update(ep);
}
