/*
 * p2p.c - the handshake of transports that join endpoint to endpoint (RC).
 *
 * Each side makes one half of a connection, and sends two messages for it over an auxiliary
 * endpoint: its address, and once it has connected to the other's, that it is ready. Between two
 * ports, the n-th half of one side belongs to the n-th of the other. So a simultaneous connect
 * makes one connection and needs no winner, and a half plays its part to the end even if it has
 * failed or its endpoint is gone. A hello names its sender, so any connection can be any endpoint's
 * lane: one that the peer asked for is kept as a spare for the way back.
 *
 * Each half has a proxy, which is its endpoint's if one waits for it. The messages of a path must
 * keep their order, so the oldest half's proxy owns the auxiliary endpoint, and hands it on.
 *
 * Over UD, messages are handled by the async thread, whose lock guards everything here. Endpoints
 * are touched only by the thread that holds the worker.
 */
#include <ucp/wireup/route.h>

#include <ucp/link/link.h>
#include <ucp/link/proxy.h>
#include <ucs/sys/checksum.h>

#include <stdlib.h>

typedef struct {
    ucs_list_link_t link;
    ucp_proxy_t *proxy;  /* its next is NULL if that could not be made */
    uint64_t ep_id;      /* the endpoint that waits for it, or 0 */
    ucs_status_t status; /* the first failure on either side */
    ucp_p2p_role_t role;
    uint8_t entry; /* of the peer's address, as the endpoint has it */
    bool is_optional;
    bool is_refused; /* it has failed with the peer well */
    /* The steps, each of which the halves of a path take in order. */
    bool address_sent, address_received, ready_sent, ready_received;
} ucp_half_t;

/* From an interface to one of a peer's. It exists while it has halves or a spare. */
typedef struct {
    ucp_iface_t *iface;
    uint64_t key;
    ucs_list_link_t halves;
    uct_pending_req_t pending; /* for room to speak in */
    bool is_pending;
    ucs_mail_t mail; /* it has work for the next progress call */
    ucp_iface_t *aux_iface;
    uct_ep_h spare;
    uint8_t peer_device[]; /* its device address */
} ucp_path_t;

typedef struct ucp_p2p_worker {
    ucs_hash_t paths;  /* by key */
    ucs_hash_t owners; /* the same, by each transport endpoint that they own */
} ucp_p2p_worker_t;

static bool ucp_p2p_needs_handshake(const ucp_iface_t *iface)
{
    return (iface->attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_EP) &&
           !(iface->attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE);
}

static bool ucp_p2p_can_carry(const ucp_iface_t *iface)
{
    const uint64_t needed = UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_CONNECT_TO_IFACE;

    return ((iface->attr.cap.flags & needed) == needed) &&
           (iface->resource->desc.dev_type == UCT_DEVICE_TYPE_NET);
}

static ucs_status_t ucp_path_own(ucp_path_t *path, uct_ep_h *lane_p)
{
    ucs_status_t status =
        ucs_hash_put(&path->iface->worker->wireup.p2p->owners, (uintptr_t)*lane_p, path);

    if (status != UCS_OK) {
        uct_ep_destroy(*lane_p);
        *lane_p = NULL;
    }
    return status;
}

/* A connection that is dropped still delivers what the peer sends. */
static void ucp_path_drop(ucp_path_t *path, uct_ep_h *lane_p)
{
    if (*lane_p != NULL) {
        ucs_hash_del(&path->iface->worker->wireup.p2p->owners, (uintptr_t)*lane_p);
        uct_ep_destroy(*lane_p);
        *lane_p = NULL;
    }
}

static unsigned ucp_path_on_mail(ucs_mail_t *mail);

static ucp_path_t *ucp_path_get(ucp_iface_t *iface, uint64_t uuid, const void *peer_device)
{
    ucs_hash_t *paths = &iface->worker->wireup.p2p->paths;
    size_t length     = iface->attr.device_addr_len;
    uint64_t key      = uuid + ((uint64_t)ucs_crc32(0, peer_device, length) * UCP_MAX_IFACES) +
                   ucp_iface_index(iface); /* worker ids are random */
    ucp_path_t *path = ucs_hash_get(paths, key);

    if (path != NULL) {
        return path;
    }

    path = calloc(1, sizeof(*path) + length);
    if ((path == NULL) || (ucs_hash_put(paths, key, path) != UCS_OK)) {
        ucs_error("cannot connect over %s: out of memory", iface->resource->desc.tl_name);
        free(path);
        return NULL;
    }
    path->iface = iface;
    path->key   = key;
    ucs_list_head_init(&path->halves);
    ucs_mail_init(&path->mail, ucp_path_on_mail);
    memcpy(path->peer_device, peer_device, length);
    return path;
}

/* Frees a path that has nothing left. */
static void ucp_path_trim(ucp_path_t *path)
{
    ucp_worker_t *worker = path->iface->worker;

    if (ucs_list_is_empty(&path->halves) && (path->spare == NULL)) {
        ucs_hash_del(&worker->wireup.p2p->paths, path->key);
        ucs_mailbox_cancel(&worker->mail, &path->mail);
        free(path);
    }
}

/* Of a path that has halves. */
static ucp_proxy_t *ucp_path_oldest_proxy(const ucp_path_t *path)
{
    return ucs_list_head(&path->halves, ucp_half_t, link)->proxy;
}

static void ucp_path_forget(uct_pending_req_t *pending, void *arg)
{
    ucs_container_of(pending, ucp_path_t, pending)->is_pending = false;
}

static void ucp_path_remove_half(ucp_path_t *path, ucp_half_t *half)
{
    ucp_proxy_t *proxy = half->proxy;

    ucs_list_del(&half->link);
    if ((proxy->aux != NULL) && !ucs_list_is_empty(&path->halves)) {
        ucp_path_oldest_proxy(path)->aux = proxy->aux;
        proxy->aux                       = NULL;
    }
    if ((proxy->aux != NULL) && path->is_pending) {
        uct_ep_pending_purge(proxy->aux, ucp_path_forget, NULL);
    }
    ucp_path_drop(path, &proxy->aux);
    ucp_path_drop(path, &proxy->next);
    ucp_proxy_unref(proxy);
    free(half);
}

/* Adds a half that can speak, even if only to say that it has failed. */
static ucs_status_t ucp_path_add_half(ucp_path_t *path, ucp_iface_t *aux_iface,
                                      const ucp_address_entry_t *aux_entry, bool is_optional,
                                      ucp_half_t **half_p)
{
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = path->iface->uct};
    ucp_half_t *half       = calloc(1, sizeof(*half));
    ucp_proxy_t *proxy     = (half != NULL) ? ucp_proxy_create(path->iface->worker) : NULL;
    ucs_status_t status    = UCS_OK;

    if (proxy == NULL) {
        free(half);
        return UCS_ERR_NO_MEMORY;
    }
    if (ucs_list_is_empty(&path->halves)) {
        path->aux_iface = aux_iface;
        status          = ucp_wireup_create_lane(aux_iface, aux_entry, &proxy->aux)
                              ?: ucp_path_own(path, &proxy->aux);
    }
    half->proxy = proxy;
    ucs_list_add_tail(&path->halves, &half->link);
    if (status != UCS_OK) {
        ucp_path_remove_half(path, half);
        return status;
    }
    half->is_optional = is_optional;
    half->status      = (is_optional && !ucp_promote_has_room(path->iface))
                            ? UCS_ERR_EXCEEDS_LIMIT
                            : (uct_ep_create(&params, &proxy->next) ?: ucp_path_own(path, &proxy->next));
    *half_p           = half;
    return UCS_OK;
}

/* The endpoint waits for the half from now on. If it has no lane, its proxy becomes the half's. */
static void ucp_half_bind(ucp_half_t *half, const ucp_ep_t *ep, const ucp_p2p_wish_t *wish)
{
    if (wish->role == UCP_P2P_FIRST_LANE) {
        ucp_proxy_take_over(ucp_proxy_of(ep), half->proxy);
        half->proxy = ucp_proxy_of(ep);
    }
    half->ep_id = ep->id;
    half->role  = wish->role;
    half->entry = wish->entry - wish->address->entries;
}

static ucs_status_t ucp_path_give(ucp_path_t *path, uct_ep_h *lane_p, ucp_ep_t *ep,
                                  ucp_p2p_role_t role, uint8_t entry)
{
    ucs_status_t status = (role == UCP_P2P_FIRST_LANE) ? ucp_proxy_replace(ep, *lane_p)
                          : ucp_promote_on_connection(ep, role, path->iface, entry, *lane_p)
                              ? UCS_OK
                              : UCS_ERR_CANCELED;

    if (status == UCS_OK) {
        ucs_hash_del(&ep->worker->wireup.p2p->owners, (uintptr_t)*lane_p);
        *lane_p = NULL;
    }
    return status;
}

static void ucp_path_finish_half(ucp_path_t *path, ucp_half_t *half)
{
    ucp_ep_t *ep        = ucp_ep_lookup(path->iface->worker, half->ep_id);
    bool is_wanted      = (ep != NULL) && (ucp_ep_status(ep) == UCS_OK);
    ucs_status_t status = half->status;

    if (is_wanted && (status == UCS_OK)) {
        status = ucp_path_give(path, &half->proxy->next, ep, half->role, half->entry);
    } else if (is_wanted && (half->role != UCP_P2P_FIRST_LANE)) {
        ucp_promote_on_connection(ep, half->role, path->iface, half->entry, NULL);
    }
    if (is_wanted && (status != UCS_OK) && (half->role == UCP_P2P_FIRST_LANE)) {
        ucp_route_on_first_failure(ep, status, half->is_refused);
    }

    if ((half->status == UCS_OK) && (half->proxy->next != NULL)) {
        ucp_path_drop(path, &path->spare);
        path->spare       = half->proxy->next;
        half->proxy->next = NULL;
    }
    ucp_path_remove_half(path, half);
}

static void ucp_path_fail(ucp_path_t *path, ucs_status_t status)
{
    ucp_half_t *half, *next;

    ucs_list_for_each_safe (half, next, &path->halves, link) {
        half->status = status;
        ucp_path_finish_half(path, half);
    }
    ucp_path_drop(path, &path->spare);
    ucp_path_trim(path);
}

typedef struct {
    const ucp_path_t *path;
    const ucp_half_t *half;
    bool is_ready;
} ucp_p2p_message_t;

static size_t ucp_p2p_pack(void *buffer, void *arg)
{
    const ucp_p2p_message_t *message = arg;
    const ucp_iface_t *iface         = message->path->iface;
    size_t device_length             = iface->attr.device_addr_len;
    ucp_p2p_hdr_t *hdr               = buffer;
    char *at                         = (char *)(hdr + 1);
    size_t length                    = 0;

    *hdr = (ucp_p2p_hdr_t){iface->tl_id, message->is_ready, message->half->status,
                           message->half->is_optional};
    memcpy(at, message->path->peer_device, device_length);
    uct_iface_get_device_address(iface->uct, (uct_device_addr_t *)(at + device_length));
    at += 2 * device_length;

    memset(at, 0, iface->attr.ep_addr_len);
    if (message->half->proxy->next != NULL) {
        uct_ep_get_address(message->half->proxy->next, (uct_ep_addr_t *)at);
    }
    at += iface->attr.ep_addr_len;

    ucp_address_pack(iface->worker, UCS_BIT(ucp_iface_index(message->path->aux_iface)), at,
                     &length);
    return UCS_PTR_BYTE_DIFF(buffer, at) + length;
}

static bool ucp_path_send(const ucp_path_t *path, const ucp_half_t *half, bool is_ready)
{
    ucp_p2p_message_t message = {path, half, is_ready};

    return uct_ep_am_bcopy(ucp_path_oldest_proxy(path)->aux, UCP_MSG_P2P, ucp_p2p_pack, &message,
                           0) >= 0;
}

/* Sends what is due. False if some must wait; a lasting error comes to ucp_p2p_on_error(). */
static bool ucp_path_speak(ucp_path_t *path)
{
    ucp_half_t *half;

    ucs_list_for_each (half, &path->halves, link) {
        if (!half->address_sent && !(half->address_sent = ucp_path_send(path, half, false))) {
            return false;
        }
        if (half->address_received && !half->ready_sent &&
            !(half->ready_sent = ucp_path_send(path, half, true))) {
            return false;
        }
    }
    return true;
}

static void ucp_path_schedule(ucp_path_t *path)
{
    ucs_mailbox_post(&path->iface->worker->mail, &path->mail);
}

static ucs_status_t ucp_path_on_room(uct_pending_req_t *pending)
{
    ucp_path_t *path           = ucs_container_of(pending, ucp_path_t, pending);
    ucs_async_context_t *async = &path->iface->worker->async;

    ucs_async_block(async);
    path->is_pending = !ucp_path_speak(path);
    if (!path->is_pending) {
        ucp_path_schedule(path);
    }
    ucs_async_unblock(async);
    return path->is_pending ? UCS_ERR_NO_RESOURCE : UCS_OK;
}

/* Room goes only to those that wait for it, and the lane that is to be promoted always does. */
static void ucp_path_wait_for_room(ucp_path_t *path)
{
    path->pending.func = ucp_path_on_room;
    path->is_pending =
        uct_ep_pending_add(ucp_path_oldest_proxy(path)->aux, &path->pending, 0) == UCS_OK;
    if (!path->is_pending) {
        ucp_path_schedule(path);
    }
}

static unsigned ucp_path_on_mail(ucs_mail_t *mail)
{
    ucp_path_t *path           = ucs_container_of(mail, ucp_path_t, mail);
    ucs_async_context_t *async = &path->iface->worker->async;
    unsigned count             = 0;
    ucp_half_t *half, *next;

    ucs_async_block(async);
    if (!path->is_pending && !ucp_path_speak(path)) {
        ucp_path_wait_for_room(path);
    }
    ucs_list_for_each_safe (half, next, &path->halves, link) {
        if (!half->ready_sent || !half->ready_received) {
            break;
        }
        half->is_refused = half->status != UCS_OK;
        ucp_path_finish_half(path, half);
        count++;
    }
    ucp_path_trim(path);
    ucs_async_unblock(async);
    return count;
}

/* The oldest half that has yet to get a message of this kind. */
static ucp_half_t *ucp_path_find_half(ucp_path_t *path, bool is_ready)
{
    ucp_half_t *half;

    ucs_list_for_each (half, &path->halves, link) {
        if (!(is_ready ? half->ready_received : half->address_received)) {
            return half;
        }
    }
    return NULL;
}

/* False if the message fits no half, and none can be made. */
static bool ucp_path_receive(ucp_path_t *path, const ucp_p2p_hdr_t *hdr, const void *ep_addr,
                             ucp_iface_t *aux_iface, const ucp_address_entry_t *aux_entry)
{
    ucp_half_t *half = ucp_path_find_half(path, hdr->is_ready);

    if ((half == NULL) && !hdr->is_ready) {
        ucp_path_add_half(path, aux_iface, aux_entry, hdr->is_optional, &half);
    }
    if ((half == NULL) || (hdr->is_ready && !half->address_received)) {
        return hdr->is_ready; /* the rest of a handshake that has failed here */
    }

    if ((hdr->status != UCS_OK) && (half->status == UCS_OK)) {
        ucs_diag("a peer could not connect over %s", path->iface->resource->desc.tl_name);
        half->status = UCS_ERR_UNREACHABLE;
    }
    if (hdr->is_ready) {
        half->ready_received = true;
        return true;
    }

    half->address_received = true;
    if (half->status == UCS_OK) {
        half->status = uct_ep_connect_to_ep(half->proxy->next,
                                            (const uct_device_addr_t *)path->peer_device, ep_addr);
    }
    return true;
}

/* The size of a message up to the worker address. */
static size_t ucp_p2p_message_size(const ucp_iface_t *iface)
{
    return sizeof(ucp_p2p_hdr_t) + (2 * iface->attr.device_addr_len) + iface->attr.ep_addr_len;
}

static ucp_iface_t *ucp_p2p_find_target(const ucp_worker_t *worker, const ucp_p2p_hdr_t *hdr,
                                        size_t length)
{
    uint64_t own[(UINT8_MAX + 1) / sizeof(uint64_t)];

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        ucp_iface_t *iface = worker->ifaces[i];

        if (ucp_p2p_needs_handshake(iface) && (length >= ucp_p2p_message_size(iface)) &&
            (hdr->tl_id == iface->tl_id) &&
            (uct_iface_get_device_address(iface->uct, (uct_device_addr_t *)own) == UCS_OK) &&
            (memcmp(own, hdr + 1, iface->attr.device_addr_len) == 0)) {
            return iface;
        }
    }
    return NULL;
}

/* False if the sender will get no answer. */
static bool ucp_p2p_receive(ucp_iface_t *aux_iface, const ucp_p2p_hdr_t *hdr, size_t length)
{
    ucp_iface_t *iface = ucp_p2p_find_target(aux_iface->worker, hdr, length);
    ucp_unpacked_address_t address;
    const ucp_address_entry_t *entry;
    const char *reason;

    if ((iface == NULL) ||
        (ucp_address_unpack(UCS_PTR_BYTE_OFFSET(hdr, ucp_p2p_message_size(iface)),
                            length - ucp_p2p_message_size(iface), &address) != UCS_OK) ||
        ((entry = ucp_wireup_find_entry(aux_iface, &address, &reason)) == NULL)) {
        return false;
    }

    const char *peer_device = (const char *)(hdr + 1) + iface->attr.device_addr_len;
    ucp_path_t *path        = ucp_path_get(iface, address.uuid, peer_device);
    if (path == NULL) {
        return false;
    }

    bool is_taken =
        ucp_path_receive(path, hdr, peer_device + iface->attr.device_addr_len, aux_iface, entry);
    if (path->aux_iface == aux_iface) {
        ucp_path_speak(path); /* on another interface, this thread may have no right to send */
    }
    ucp_path_schedule(path);
    return is_taken;
}

static ucs_status_t ucp_p2p_on_message(void *arg, void *data, size_t length, unsigned flags)
{
    ucp_iface_t *aux_iface = arg;
    uct_source_t *source   = uct_ext_iface(aux_iface->uct)->source;

    ucs_async_block(&aux_iface->worker->async);
    if ((aux_iface->worker->wireup.p2p == NULL) || !ucp_p2p_receive(aux_iface, data, length)) {
        ucs_diag("a handshake that cannot be answered arrived over %s",
                 aux_iface->resource->desc.tl_name);
        uct_source_refuse(aux_iface->uct, source);
    }
    ucs_async_unblock(&aux_iface->worker->async);
    return UCS_OK;
}

void ucp_p2p_on_error(ucp_worker_t *worker, uct_ep_h lane, ucs_status_t status)
{
    if (worker->wireup.p2p != NULL) {
        ucs_async_block(&worker->async);
        ucp_path_t *path = ucs_hash_get(&worker->wireup.p2p->owners, (uintptr_t)lane);
        if (path != NULL) {
            ucp_path_fail(path, status);
        }
        ucs_async_unblock(&worker->async);
    }
}

/* Best between the same two ports, where the peer need not call progress, and no other port can
 * fail. */
static ucp_iface_t *ucp_p2p_choose_aux(const ucp_p2p_wish_t *wish,
                                       const ucp_address_entry_t **entry_p)
{
    const ucp_worker_t *worker            = wish->iface->worker;
    const ucp_unpacked_address_t *address = wish->address;
    const char *reason;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        ucp_iface_t *iface = worker->ifaces[i];

        for (*entry_p = address->entries;
             ucp_p2p_can_carry(iface) && ucp_iface_shares_port(iface, wish->iface) &&
             (*entry_p < address->entries + address->count);
             ++*entry_p) {
            if (ucp_entry_shares_port(*entry_p, wish->entry) &&
                ucp_wireup_reaches(iface, *entry_p, &reason)) {
                return iface;
            }
        }
    }
    for (uint64_t wanted = UCT_IFACE_FLAG_CB_ASYNC;; wanted = 0) {
        for (unsigned i = 0; i < worker->num_ifaces; i++) {
            ucp_iface_t *iface = worker->ifaces[i];

            if (ucp_p2p_can_carry(iface) && ((iface->attr.cap.flags & wanted) == wanted) &&
                ((*entry_p = ucp_wireup_find_entry(iface, address, &reason)) != NULL)) {
                return iface;
            }
        }
        if (wanted == 0) {
            return NULL;
        }
    }
}

/* An answer goes back the way that the hello came: if that connection breaks, the peer notices. */
static bool ucp_p2p_suits(const ucp_ep_t *ep, const ucp_p2p_wish_t *wish, uct_ep_h lane)
{
    return (lane != NULL) && ((ep->link.source == NULL) || (ep->link.source->ep == lane) ||
                              (ep->link.source_iface != wish->iface->uct));
}

static ucs_status_t ucp_path_connect(ucp_path_t *path, ucp_ep_t *ep, const ucp_p2p_wish_t *wish,
                                     ucp_iface_t *aux_iface, const ucp_address_entry_t *aux_entry)
{
    ucp_half_t *half;

    if (ucp_p2p_suits(ep, wish, path->spare)) {
        return ucp_path_give(path, &path->spare, ep, wish->role,
                             wish->entry - wish->address->entries);
    }
    ucs_list_for_each (half, &path->halves, link) {
        if ((half->ep_id == 0) && (half->status == UCS_OK) &&
            ucp_p2p_suits(ep, wish, half->proxy->next)) {
            ucp_half_bind(half, ep, wish);
            return UCS_OK;
        }
    }

    if (wish->is_optional && !ucp_promote_has_room(path->iface)) {
        return UCS_ERR_EXCEEDS_LIMIT;
    }

    ucs_status_t status = ucp_path_add_half(path, aux_iface, aux_entry, wish->is_optional, &half);
    if (status != UCS_OK) {
        return status;
    }
    if ((status = half->status) != UCS_OK) {
        ucp_path_remove_half(path, half);
        return status;
    }
    ucp_half_bind(half, ep, wish);
    if (!ucp_path_speak(path)) {
        ucp_path_schedule(path);
    }
    return UCS_OK;
}

ucs_status_t ucp_p2p_connect(ucp_ep_t *ep, const ucp_p2p_wish_t *wish, const char **reason_p)
{
    const ucp_address_entry_t *aux_entry;
    ucp_iface_t *aux_iface = ucp_p2p_choose_aux(wish, &aux_entry);
    ucs_status_t status    = UCS_ERR_NO_MEMORY;

    if (aux_iface == NULL) {
        *reason_p = "its handshake needs ud_verbs or tcp on both sides";
        return UCS_ERR_UNREACHABLE;
    }

    ucs_async_block(&ep->worker->async);
    ucp_path_t *path = ucp_path_get(wish->iface, wish->address->uuid, wish->entry->dev_addr);
    if (path != NULL) {
        status = ucp_path_connect(path, ep, wish, aux_iface, aux_entry);
        ucp_path_trim(path);
    }
    ucs_async_unblock(&ep->worker->async);

    if (status != UCS_OK) {
        *reason_p = (status == UCS_ERR_EXCEEDS_LIMIT)
                        ? "the worker has had its share of queue pairs"
                        : ucs_status_string(status);
    }
    return status;
}

ucs_status_t ucp_p2p_init(ucp_worker_t *worker)
{
    ucs_status_t status = UCS_OK;
    bool is_needed      = false;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        is_needed |= ucp_p2p_needs_handshake(worker->ifaces[i]);
    }
    for (unsigned i = 0; is_needed && (i < worker->num_ifaces) && (status == UCS_OK); i++) {
        ucp_iface_t *iface = worker->ifaces[i];

        if (ucp_p2p_can_carry(iface)) {
            status = uct_iface_set_am_handler(
                iface->uct, UCP_MSG_P2P, ucp_p2p_on_message, iface,
                (iface->attr.cap.flags & UCT_IFACE_FLAG_CB_ASYNC) ? UCT_CB_FLAG_ASYNC : 0);
        }
    }
    if (!is_needed || (status != UCS_OK)) {
        return status;
    }

    ucp_p2p_worker_t *p2p = calloc(1, sizeof(*p2p));
    if (p2p == NULL) {
        ucs_error("cannot create a worker: out of memory");
        return UCS_ERR_NO_MEMORY;
    }

    ucs_async_block(&worker->async);
    worker->wireup.p2p = p2p;
    ucs_async_unblock(&worker->async);
    return UCS_OK;
}

void ucp_p2p_cleanup(ucp_worker_t *worker)
{
    ucp_p2p_worker_t *p2p = worker->wireup.p2p;
    ucs_hash_slot_t *slot;

    if (p2p == NULL) {
        return;
    }

    ucs_async_block(&worker->async);
    for (size_t iter = 0; (slot = ucs_hash_next(&p2p->paths, &iter)) != NULL;) {
        ucp_path_fail(slot->value, UCS_ERR_CANCELED);
    }
    worker->wireup.p2p = NULL;
    ucs_async_unblock(&worker->async);

    ucs_hash_cleanup(&p2p->paths);
    ucs_hash_cleanup(&p2p->owners);
    free(p2p);
}
