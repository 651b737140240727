/*
 * select.c - chooses an endpoint's lanes: the first of the worker's interfaces, best first, that
 * reaches the peer and really connects.
 */
#include <ucp/wireup/route.h>

#include <ucp/link/proxy.h>
#include <ucp/xfer/xfer.h>

#define UCP_SELECT_MOST_UNLIKE 3

static bool ucp_select_is_valid(const ucp_iface_t *iface, const ucp_address_entry_t *entry)
{
    return uct_iface_address_is_valid(iface->uct, entry->dev_addr, entry->dev_addr_length,
                                      entry->iface_addr, entry->iface_addr_length);
}

bool ucp_wireup_reaches(const ucp_iface_t *iface, const ucp_address_entry_t *entry,
                        const char **reason_p)
{
    if (entry->tl_id != iface->tl_id) {
        return false;
    }
    if (!ucp_select_is_valid(iface, entry)) {
        *reason_p = "the peer's address for it is malformed";
        return false;
    }
    if (!uct_iface_is_reachable(iface->uct, entry->dev_addr, entry->iface_addr)) {
        *reason_p = uct_iface_why_unreachable(iface->uct, entry->dev_addr, entry->iface_addr);
        return false;
    }
    return true;
}

unsigned ucp_wireup_unlikeness(const ucp_iface_t *iface, const ucp_address_entry_t *entry)
{
    bool is_like = (entry->dev_addr_length != iface->attr.device_addr_len) ||
                   uct_iface_is_like(iface->uct, entry->dev_addr);

    return (is_like ? 0 : 2) + (entry->md_index != iface->resource->md_index);
}

const ucp_address_entry_t *ucp_wireup_find_entry(const ucp_iface_t *iface,
                                                 const ucp_unpacked_address_t *address,
                                                 const char **reason_p)
{
    *reason_p = (iface->resource->desc.dev_type == UCT_DEVICE_TYPE_SELF)
                    ? "the peer is another worker"
                    : "the peer does not use it";

    /* The best first, since asking whether one is within reach may cost a system call. */
    for (unsigned unlikeness = 0; unlikeness <= UCP_SELECT_MOST_UNLIKE; unlikeness++) {
        for (const ucp_address_entry_t *entry = address->entries;
             entry < address->entries + address->count; entry++) {
            if ((entry->tl_id == iface->tl_id) &&
                (ucp_wireup_unlikeness(iface, entry) == unlikeness) &&
                ucp_wireup_reaches(iface, entry, reason_p)) {
                return entry;
            }
        }
    }
    return NULL;
}

ucs_status_t ucp_wireup_create_lane(const ucp_iface_t *iface, const ucp_address_entry_t *entry,
                                    uct_ep_h *lane_p)
{
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                                            UCT_EP_PARAM_FIELD_IFACE_ADDR |
                                            UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH |
                                            UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH,
                              .iface             = iface->uct,
                              .dev_addr          = entry->dev_addr,
                              .iface_addr        = entry->iface_addr,
                              .dev_addr_length   = entry->dev_addr_length,
                              .iface_addr_length = entry->iface_addr_length};

    return uct_ep_create(&params, lane_p);
}

/* Opens a lane, and gives it to the endpoint with take. */
static ucs_status_t ucp_select_open_lane(ucp_ep_t *ep, const ucp_iface_t *iface,
                                         const ucp_address_entry_t *entry,
                                         ucs_status_t (*take)(ucp_ep_t *ep, uct_ep_h lane),
                                         uct_ep_h *lane_p)
{
    ucs_status_t status = ucp_wireup_create_lane(iface, entry, lane_p);

    if ((status == UCS_OK) && ((status = take(ep, *lane_p)) != UCS_OK)) {
        uct_ep_destroy(*lane_p);
    }
    return status;
}

/* Whether the datagrams of the same port could do in the place of a connection. */
static bool ucp_select_is_optional(const ucp_iface_t *iface, const ucp_unpacked_address_t *address)
{
    const ucp_worker_t *worker = iface->worker;
    const char *reason;

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        if (ucp_iface_is_datagram(worker->ifaces[i]) &&
            ucp_iface_shares_port(worker->ifaces[i], iface) &&
            (ucp_wireup_find_entry(worker->ifaces[i], address, &reason) != NULL)) {
            return worker->context->card_atomics != UCP_CARD_ATOMICS_ONLY;
        }
    }
    return false;
}

static ucs_status_t ucp_select_connection(ucp_ep_t *ep, ucp_iface_t *iface,
                                          const ucp_address_entry_t *entry,
                                          const ucp_unpacked_address_t *address,
                                          const char **reason_p)
{
    ucp_p2p_wish_t wish = {UCP_P2P_FIRST_LANE, ucp_select_is_optional(iface, address), iface, entry,
                           address};

    if (wish.is_optional && !ucp_promote_is_for_all(iface) &&
        (ep->link.source_iface != iface->uct)) {
        *reason_p = "in a job of this size it is for busy peers";
        return UCS_ERR_UNSUPPORTED;
    }
    return ucp_p2p_connect(ep, &wish, reason_p);
}

/* A port that is down may come back, so it is passed over only for one that reaches the peer. */
static bool ucp_select_avoids(const ucp_iface_t *iface, const ucp_unpacked_address_t *address)
{
    const ucp_worker_t *worker = iface->worker;
    const char *reason;

    for (unsigned i = 0; uct_iface_is_down(iface->uct) && (i < worker->num_ifaces); i++) {
        if (worker->ifaces[i]->is_net && !uct_iface_is_down(worker->ifaces[i]->uct) &&
            (ucp_wireup_find_entry(worker->ifaces[i], address, &reason) != NULL)) {
            return true;
        }
    }
    return false;
}

static ucs_status_t ucp_select_lane(ucp_ep_t *ep, ucp_iface_t *iface,
                                    const ucp_address_entry_t *entry,
                                    const ucp_unpacked_address_t *address, const char **reason_p)
{
    ucs_status_t status;
    uct_ep_h lane;

    if (ucp_select_avoids(iface, address)) {
        *reason_p = "its port is down";
        return UCS_ERR_UNREACHABLE;
    }

    ucp_link_set_iface(ep, iface, entry->md_index);
    if (!(iface->attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE)) {
        status = ucp_select_connection(ep, iface, entry, address, reason_p);
    } else if ((status = ucp_select_open_lane(ep, iface, entry, ucp_proxy_replace, &lane)) !=
               UCS_OK) {
        *reason_p = (status == UCS_ERR_UNREACHABLE) ? "the peer is gone, or cannot be attached"
                                                    : ucs_status_string(status);
    }

    if (status != UCS_OK) {
        ucp_link_set_iface(ep, NULL, 0);
    }
    return status;
}

static bool ucp_select_can_copy(const ucp_iface_t *iface)
{
    const uint64_t needed =
        UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_CONNECT_TO_IFACE;

    return ((iface->attr.cap.flags & needed) == needed) &&
           (uct_ext_iface(iface->uct)->max_sync_zcopy > 0) &&
           !(iface->md->attr.cap.flags & UCT_MD_FLAG_NEED_RKEY);
}

/* Tries an interface for each lane that is still missing. The reason stays NULL if it is used. */
static ucs_status_t ucp_select_iface(ucp_ep_t *ep, ucp_iface_t *iface,
                                     const ucp_address_entry_t *entry,
                                     const ucp_unpacked_address_t *address, const char **reason_p)
{
    bool carries_messages = iface->attr.cap.flags & UCT_IFACE_FLAG_AM_BCOPY;
    ucs_status_t status   = UCS_OK;
    uct_ep_h lane;

    *reason_p = carries_messages ? "a better one reaches the peer"
                                 : "it is not needed, or has no shared memory beside it";
    if (carries_messages && (ep->link.iface == NULL)) {
        status = ucp_select_lane(ep, iface, entry, address, reason_p);
    }
    /* Reading a peer's buffer is safe only if the lane tells at once when the peer gives it up. */
    if ((ep->xfer.copy_lane == NULL) && ucp_select_can_copy(iface) && (ep->link.iface != NULL) &&
        !ep->link.iface->is_net &&
        (ucp_select_open_lane(ep, iface, entry, ucp_link_own_lane, &lane) == UCS_OK)) {
        ucp_copy_lane_attach(ep, iface, lane);
    }
    if ((ep->link.iface == iface) || (ep->xfer.copy_iface == iface)) {
        *reason_p = NULL;
    }
    return status;
}

static void ucp_select_report_failure(const ucp_ep_t *ep, const char *const *reasons)
{
    const ucp_worker_t *worker = ep->worker;
    char text[1024]            = "";

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        ucs_string_appendf(text, sizeof(text), "%s%s/%s: %s", (i > 0) ? "; " : "",
                           worker->ifaces[i]->resource->desc.tl_name, worker->ifaces[i]->devices,
                           (reasons[i] != NULL) ? reasons[i] : "it carries no messages");
    }
    /* A peer that sent its messages and left has done nothing wrong. */
    ucs_log((ep->link.life.num_sources == 0) ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG,
            "no transport reaches worker %016lx (%s)%s%s", ep->link.peer_uuid, text,
            (*worker->context->left_out != '\0') ? "; " : "", worker->context->left_out);
}

static bool ucp_select_is_tcp(const ucp_iface_t *iface)
{
    return !strcmp(iface->resource->desc.tl_name, "tcp");
}

/* TCP is many times slower, and nothing else would tell the user. Once is enough for a process. */
static void ucp_select_report_fallback(const ucp_ep_t *ep, const char *const *reasons)
{
    static atomic_flag is_told = ATOMIC_FLAG_INIT;
    const ucp_worker_t *worker = ep->worker;

    if (!ucp_select_is_tcp(ep->link.iface) || !worker->context->config.warn_invalid_config) {
        return;
    }
    for (unsigned i = 0; worker->ifaces[i] != ep->link.iface; i++) {
        const ucp_iface_t *better = worker->ifaces[i];

        if (better->is_net && !ucp_select_is_tcp(better) && !atomic_flag_test_and_set(&is_told)) {
            ucs_warn("worker %016lx is reached over TCP and not by RDMA (%s/%s: %s); "
                     "UCX_PROTO_INFO=y shows the choice for other peers",
                     ep->link.peer_uuid, better->resource->desc.tl_name, better->devices,
                     reasons[i]);
        }
    }
}

ucs_status_t ucp_wireup_connect(ucp_ep_t *ep, const ucp_unpacked_address_t *address)
{
    ucp_worker_t *worker             = ep->worker;
    ucs_status_t error               = UCS_ERR_UNREACHABLE;
    const ucp_address_entry_t *taken = NULL;
    const char *reasons[UCP_MAX_IFACES];

    if ((ep->link.iface != NULL) || (ucp_ep_status(ep) != UCS_OK)) {
        return ucp_ep_status(ep);
    }

    ucp_link_set_peer(ep, address->uuid);
    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        ucp_iface_t *iface               = worker->ifaces[i];
        const ucp_address_entry_t *entry = ucp_wireup_find_entry(iface, address, &reasons[i]);
        ucp_address_entry_t own;
        uint64_t own_bytes[2 * (UINT8_MAX + 1) / sizeof(uint64_t)];

        if ((iface->resource->desc.dev_type == UCT_DEVICE_TYPE_SELF) &&
            (address->uuid == worker->uuid) &&
            (ucp_address_of_iface(iface, own_bytes, &own) == UCS_OK)) {
            entry = &own;
        }
        if (entry != NULL) {
            ucs_status_t status = ucp_select_iface(ep, iface, entry, address, &reasons[i]);

            taken = (ep->link.iface == iface) ? entry : taken;
            ep->wireup.reachable |= UCS_BIT(i);
            error = ((status != UCS_OK) && (status != UCS_ERR_UNSUPPORTED)) ? status : error;
        }
    }

    if (ep->link.iface == NULL) {
        ucp_select_report_failure(ep, reasons);
        return error;
    }
    ucp_route_init(ep, address, taken);
    ucp_select_report_fallback(ep, reasons);
    ucp_explain_choice(ep, reasons);
    return UCS_OK;
}
