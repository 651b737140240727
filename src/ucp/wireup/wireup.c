/*
 * wireup.c - an endpoint's part for wireup: from the user's call or the peer's hello, to its end.
 */
#include <ucp/wireup/cm.h>

#include <ucp/link/link.h>
#include <ucp/wireup/pairing.h>

#include <stdlib.h>

static ucp_pairing_t *ucp_wireup_pairing(ucp_worker_t *worker)
{
    return &worker->wireup.pairing;
}

static ucp_ep_t *ucp_wireup_ep_of_pair(ucp_pair_t *pair)
{
    return (pair != NULL) ? ucs_container_of(pair, ucp_ep_t, wireup.pair) : NULL;
}

ucp_ep_t *ucp_wireup_find_hidden(ucp_worker_t *worker, uint64_t uuid, bool no_loopback)
{
    ucp_ep_t *ep = ucp_wireup_ep_of_pair(
        ucp_pairing_find_hidden(ucp_wireup_pairing(worker), uuid, no_loopback));

    return ((ep != NULL) && ucp_life_can_be_adopted(&ep->link.life)) ? ep : NULL;
}

ucs_status_t ucp_wireup_pair(ucp_ep_t *ep, bool no_loopback)
{
    ucs_status_t status = ucp_pairing_on_create(ucp_wireup_pairing(ep->worker), &ep->wireup.pair,
                                                ep->link.peer_uuid, no_loopback);

    if (status != UCS_OK) {
        ucs_error("cannot create an endpoint: out of memory");
    }
    return status;
}

ucp_ep_t *ucp_wireup_find_partner(ucp_worker_t *worker, const ucp_hello_hdr_t *hello, uint64_t uuid)
{
    if (hello->peer_ep_id == 0) {
        return ucp_wireup_ep_of_pair(
            ucp_pairing_on_hello(ucp_wireup_pairing(worker), uuid, hello->conn_number));
    }

    /* A client does not know its server's id until the manager has brought the answer. */
    ucp_ep_t *ep = ucp_ep_lookup(worker, hello->peer_ep_id);
    if ((ep == NULL) || ((ep->link.peer_uuid != uuid) && (ep->link.peer_uuid != 0))) {
        return NULL;
    }
    if (ep->wireup.pair.state == UCP_PAIR_AWAITS_HELLO) {
        ucp_pairing_forget(ucp_wireup_pairing(worker), &ep->wireup.pair);
    }
    return ep;
}

void ucp_wireup_hide(ucp_ep_t *ep, const ucp_hello_hdr_t *hello, uint64_t uuid)
{
    ucp_link_set_peer(ep, uuid);
    if ((hello->peer_ep_id == 0) &&
        (ucp_pairing_on_hidden(ucp_wireup_pairing(ep->worker), &ep->wireup.pair, uuid,
                               hello->conn_number) != UCS_OK)) {
        ucp_link_fail(ep, UCS_ERR_NO_MEMORY);
    }
}

void ucp_wireup_on_hello(ucp_ep_t *ep, const ucp_unpacked_address_t *address)
{
    /* With no way back the sender fails too, but what it has sent is still delivered. */
    ucs_status_t status = ucp_wireup_connect(ep, address);

    if (ep->wireup.sockaddr != NULL) {
        status = ucp_sockaddr_on_hello(ep, status);
    }
    if (status != UCS_OK) {
        ucp_link_fail(ep, status);
    }
}

void ucp_wireup_purge(ucp_ep_t *ep)
{
    if (ep->wireup.sockaddr != NULL) {
        ucp_sockaddr_disconnect(ep);
    }
    ucp_pairing_forget(ucp_wireup_pairing(ep->worker), &ep->wireup.pair);
}

void ucp_wireup_cleanup(ucp_ep_t *ep)
{
    ucs_assert(ep->wireup.pair.state == UCP_PAIR_APART);
    free(ep->wireup.sockaddr);
    free(ep->wireup.route);
}

void ucp_wireup_cleanup_worker(ucp_worker_t *worker)
{
    if (worker->wireup.sockaddr != NULL) {
        ucp_cms_close(worker);
    }
    ucp_p2p_cleanup(worker);
    ucp_pairing_cleanup(ucp_wireup_pairing(worker));
}
