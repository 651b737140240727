/*
 * pairing.c - ties each endpoint to its partner at the peer.
 *
 * The n-th endpoint that one worker creates to another pairs with the n-th in the other direction,
 * whichever exists first and whoever speaks first. Each has a lane of its own and names itself in a
 * hello, so a simultaneous connect needs no winner.
 */
#include <ucp/wireup/wireup.h>

#include <ucp/link/assemble.h>
#include <ucp/link/send.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

/* Counts outlive their endpoints, for a peer that connects again; but a server must not grow. */
#define UCP_PAIRING_MAX_RETIRED 256

/* Endpoints to the worker itself that pair with each other, two by two, and not with themselves. */
#define UCP_PAIRING_NO_LOOPBACK 0x80000000U

typedef struct {
    uint64_t uuid;
    uint32_t created[2]; /* without and with UCP_PAIRING_NO_LOOPBACK */
    unsigned num_eps;
    ucs_list_link_t link; /* among the retired, while there is no endpoint */
} ucp_peer_t;

static uint64_t ucp_pairing_key(uint64_t uuid, uint32_t conn_number)
{
    return uuid + conn_number; /* worker ids are random */
}

static ucp_ep_t *ucp_pairing_take(ucp_worker_t *worker, uint64_t uuid, uint32_t conn_number,
                                  bool is_hidden)
{
    uint64_t key = ucp_pairing_key(uuid, conn_number);
    ucp_ep_t *ep = ucs_hash_get(&worker->pairing.unpaired, key);

    if ((ep == NULL) || (ep->peer_uuid != uuid) || ((ep->owner == UCP_EP_HIDDEN) != is_hidden) ||
        (is_hidden && (ep->status != UCS_OK))) {
        return NULL;
    }
    return ucs_hash_del(&worker->pairing.unpaired, key);
}

static ucs_status_t ucp_pairing_list(ucp_ep_t *ep)
{
    return ucs_hash_put(&ep->worker->pairing.unpaired,
                        ucp_pairing_key(ep->peer_uuid, ep->conn_number), ep);
}

static void ucp_peer_free(ucp_worker_t *worker, ucp_peer_t *peer)
{
    ucs_hash_del(&worker->pairing.peers, peer->uuid);
    ucs_list_del(&peer->link);
    worker->pairing.num_retired--;
    free(peer);
}

static ucp_peer_t *ucp_peer_get(ucp_worker_t *worker, uint64_t uuid)
{
    ucp_peer_t *peer = ucs_hash_get(&worker->pairing.peers, uuid);

    if (peer == NULL) {
        peer = calloc(1, sizeof(*peer));
        if ((peer == NULL) || (ucs_hash_put(&worker->pairing.peers, uuid, peer) != UCS_OK)) {
            ucs_error("cannot create an endpoint: out of memory");
            free(peer);
            return NULL;
        }
        peer->uuid = uuid;
    } else if (peer->num_eps == 0) {
        ucs_list_del(&peer->link);
        worker->pairing.num_retired--;
    }
    peer->num_eps++;
    return peer;
}

static void ucp_peer_put(ucp_worker_t *worker, ucp_peer_t *peer)
{
    if (--peer->num_eps > 0) {
        return;
    }
    ucs_list_add_tail(&worker->pairing.retired, &peer->link);
    if (++worker->pairing.num_retired > UCP_PAIRING_MAX_RETIRED) {
        ucp_peer_free(worker, ucs_list_head(&worker->pairing.retired, ucp_peer_t, link));
    }
}

void ucp_pairing_init(ucp_worker_t *worker)
{
    ucs_list_head_init(&worker->pairing.retired);
}

void ucp_pairing_cleanup(ucp_worker_t *worker)
{
    while (!ucs_list_is_empty(&worker->pairing.retired)) {
        ucp_peer_free(worker, ucs_list_head(&worker->pairing.retired, ucp_peer_t, link));
    }
    ucs_hash_cleanup(&worker->pairing.peers);
    ucs_hash_cleanup(&worker->pairing.unpaired);
}

void ucp_pairing_forget(ucp_ep_t *ep)
{
    ucp_worker_t *worker = ep->worker;
    uint64_t key         = ucp_pairing_key(ep->peer_uuid, ep->conn_number);

    if (ucs_hash_get(&worker->pairing.unpaired, key) == ep) {
        ucs_hash_del(&worker->pairing.unpaired, key);
    }
    if (ep->is_counted) {
        ep->is_counted = false;
        ucp_peer_put(worker, ucs_hash_get(&worker->pairing.peers, ep->peer_uuid));
    }
}

static ucs_status_t ucp_pairing_new_ep(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                       const ucp_unpacked_address_t *address, uint32_t conn_number,
                                       ucp_ep_t **ep_p)
{
    ucp_ep_t *ep = ucp_ep_new(worker);

    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    ep->conn_number = conn_number;
    ucp_ep_adopt(ep, params);

    ucs_status_t status = ucp_wireup_connect(ep, address);
    if (status == UCS_OK) {
        status = ucp_pairing_list(ep);
    }
    if (status != UCS_OK) {
        ucp_ep_discard(ep);
        return status;
    }
    *ep_p = ep;
    return UCS_OK;
}

ucs_status_t ucp_pairing_create_ep(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                   ucp_ep_t **ep_p)
{
    ucp_unpacked_address_t address;

    ucs_status_t status = ucp_address_unpack(params->address, SIZE_MAX, &address);
    if (status != UCS_OK) {
        return status;
    }

    ucp_peer_t *peer = ucp_peer_get(worker, address.uuid);
    if (peer == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    bool no_loopback =
        (address.uuid == worker->uuid) &&
        (UCP_PARAM(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0) & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
    uint32_t number = (peer->created[no_loopback] & ~UCP_PAIRING_NO_LOOPBACK) |
                      (no_loopback ? UCP_PAIRING_NO_LOOPBACK : 0);
    ucp_ep_t *ep = ucp_pairing_take(worker, address.uuid, number, true);

    if (ep != NULL) {
        ucp_ep_adopt(ep, params);
    } else if ((status = ucp_pairing_new_ep(worker, params, &address, number, &ep)) != UCS_OK) {
        ucp_peer_put(worker, peer);
        return status;
    }
    peer->created[no_loopback]++;
    ep->is_counted = true;
    *ep_p          = ep;
    return UCS_OK;
}

static ucs_status_t ucp_wireup_hello_step(ucp_request_t *req)
{
    ucp_ep_t *ep        = req->ep;
    ucp_hello_hdr_t hdr = {ep->id, ep->peer_id, ep->conn_number};
    char address[UCP_ADDRESS_MAX];
    size_t length;

    ucs_status_t status = ucp_address_pack(ep->worker, ep->reachable, address, &length);
    if (status != UCS_OK) {
        return status;
    }
    if (sizeof(hdr) + length > ep->iface->max_message) {
        ucs_error("an address of %zu bytes does not fit in a message of %s; set UCX_NET_DEVICES",
                  length, ep->iface->resource->desc.tl_name);
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    return ucp_send_message(ep, UCP_MSG_HELLO, &hdr, sizeof(hdr), address, length);
}

void ucp_wireup_greet(ucp_ep_t *ep)
{
    ucp_request_t *req = ucp_request_get_internal(ep->worker);

    ep->hello_sent = true;
    if (req == NULL) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
    } else {
        ucp_send_submit(ep, req, ucp_wireup_hello_step);
    }
}

/* The endpoint that a hello is for. If there is none, a hidden one is made to answer it. */
static ucp_ep_t *ucp_wireup_find_partner(ucp_worker_t *worker, const ucp_hello_hdr_t *hdr,
                                         uint64_t uuid)
{
    uint32_t number = hdr->conn_number ^ !!(hdr->conn_number & UCP_PAIRING_NO_LOOPBACK);
    ucp_ep_t *ep    = ucp_ep_lookup(worker, hdr->peer_ep_id);

    if ((ep != NULL) && ((ep->peer_uuid == uuid) || (ep->peer_uuid == 0))) {
        ucp_pairing_take(worker, uuid, ep->conn_number, false);
        return ep;
    }
    if ((hdr->peer_ep_id == 0) && ((ep = ucp_pairing_take(worker, uuid, number, false)) != NULL)) {
        return ep;
    }

    ep = ucp_ep_new(worker);
    if (ep == NULL) {
        return NULL;
    }
    ep->peer_uuid   = uuid;
    ep->conn_number = number;
    if ((hdr->peer_ep_id == 0) && (ucp_pairing_list(ep) != UCS_OK)) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
    }
    return ep;
}

/* Such a peer would be given the lane to ourselves, on which its addresses go unchecked. */
static bool ucp_wireup_is_impostor(const ucp_iface_t *iface, uint64_t uuid)
{
    const ucp_iface_t *best = iface->worker->ifaces[0];

    return (uuid == iface->worker->uuid) && (iface != best) &&
           (best->resource->desc.dev_type == UCT_DEVICE_TYPE_SELF);
}

void ucp_wireup_on_hello(ucp_iface_t *iface, const void *data, size_t length)
{
    uct_source_t *source = uct_ext_iface(iface->uct)->source;
    ucp_hello_hdr_t hdr  = *(const ucp_hello_hdr_t *)data;
    ucp_unpacked_address_t address;
    ucp_ep_t *ep = NULL;

    if (source->owner != 0) {
        ucp_ep_protocol_error(ucp_iface_sender(iface), "a second hello");
        return;
    }

    if (ucp_address_unpack((const char *)data + sizeof(hdr), length - sizeof(hdr), &address) !=
        UCS_OK) {
        /* It has said why. */
    } else if (ucp_wireup_is_impostor(iface, address.uuid)) {
        ucp_ep_protocol_error(NULL, "this worker's own id");
    } else {
        ep = ucp_wireup_find_partner(iface->worker, &hdr, address.uuid);
    }
    if (ep == NULL) {
        uct_source_refuse(iface->uct, source);
        return;
    }
    source->owner    = ep->id;
    ep->source       = source;
    ep->source_iface = iface->uct;
    ep->peer_id      = hdr.ep_id;
    ep->bye_received = false;
    ep->num_sources++;

    /* With no way back the sender fails too, but what it has sent is still delivered. */
    ucs_status_t status = ucp_wireup_connect(ep, &address);
    if (ep->sockaddr != NULL) {
        status = ucp_sockaddr_on_hello(ep, status);
    }
    if (status != UCS_OK) {
        ucp_ep_fail(ep, status);
    }
}

void ucp_wireup_on_source_closed(void *iface, uct_source_t *source)
{
    ucp_ep_t *ep = ucp_ep_lookup(((ucp_iface_t *)iface)->worker, source->owner);

    if (ep == NULL) {
        return;
    }
    if (ep->source == source) {
        ep->source = NULL;
    }
    if (--ep->num_sources == 0) {
        ucp_assemble_abort(ep, UCS_ERR_CONNECTION_RESET);
        if (!ep->bye_received) {
            ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET);
        }
        ucp_ep_schedule(ep);
    }
}
