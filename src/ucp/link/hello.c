/*
 * hello.c - the first message on every lane. It names its endpoint, and carries the worker's
 * address, so that a peer which never calls ucp_ep_create() can still answer.
 */
#include <ucp/base/address.h>
#include <ucp/link/send.h>

/* Leaves out the least preferred port of a card, but never the lane's. False if there is none. */
static bool ucp_hello_drop_port(const ucp_ep_t *ep, uint64_t *ifaces_p)
{
    const ucp_worker_t *worker = ep->worker;
    const ucp_iface_t *last    = NULL;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if ((*ifaces_p & UCS_BIT(i)) && uct_iface_can_salvage(worker->ifaces[i]->uct) &&
            !ucp_iface_shares_port(worker->ifaces[i], ep->link.iface)) {
            last = worker->ifaces[i];
        }
    }
    for (unsigned i = 0; (last != NULL) && (i < worker->num_ifaces); i++) {
        if (ucp_iface_shares_port(worker->ifaces[i], last)) {
            *ifaces_p &= ~UCS_BIT(i);
        }
    }
    return last != NULL;
}

static ucs_status_t ucp_hello_step(ucp_request_t *req)
{
    ucp_ep_t *ep        = req->ep;
    ucp_hello_hdr_t hdr = {ep->id, ep->link.peer_id, ep->wireup.pair.number};
    char address[UCP_ADDRESS_MAX + sizeof(ucp_process_name_t)];
    uint64_t ifaces = ep->wireup.reachable;
    ucs_status_t status;
    size_t length;

    do {
        status = ucp_address_pack(ep->worker, ifaces, address, &length);
    } while ((status == UCS_OK) && (sizeof(hdr) + length > ep->link.iface->max_message) &&
             ucp_hello_drop_port(ep, &ifaces));
    if (status != UCS_OK) {
        return status;
    }
    if (sizeof(hdr) + length > ep->link.iface->max_message) {
        ucs_error("an address of %zu bytes does not fit in a message of %s; set UCX_NET_DEVICES, "
                  "or raise the transport's SEG_SIZE",
                  length, ep->link.iface->resource->desc.tl_name);
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    /* The name is only for people, so it gives way on a lane with very short messages. */
    if (sizeof(hdr) + length + sizeof(ucp_process_name_t) <= ep->link.iface->max_message) {
        memcpy(address + length, &ep->worker->process, sizeof(ucp_process_name_t));
        length += sizeof(ucp_process_name_t);
    }
    return ucp_send_message(ep, UCP_MSG_HELLO, &hdr, sizeof(hdr), address, length);
}

UCS_F_NOINLINE void ucp_link_greet(ucp_ep_t *ep)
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
