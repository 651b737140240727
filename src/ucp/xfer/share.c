/*
 * share.c - see share.h.
 */
#include <ucp/xfer/share.h>

#include <stdlib.h>

#define UCP_SHARE_SLOTS   32
#define UCP_SHARE_KEY_MAX 64

/* Mapping costs far more than a copy, so with every slot taken only so many misses replace one. */
#define UCP_SHARE_MISSES_PER_CHANGE 16

typedef struct {
    uct_shared_range_t range;
    const ucp_md_t *md; /* NULL if this side has no such domain */
    char *mapped;       /* NULL until first use */
    uct_rkey_bundle_t bundle;
    char key[UCP_SHARE_KEY_MAX];
} ucp_peer_share_t;

typedef struct ucp_shares {
    unsigned num_own;
    unsigned num_misses;
    uct_shared_range_t own[UCP_SHARE_SLOTS];
    ucp_peer_share_t *peers[UCP_SHARE_SLOTS];
} ucp_shares_t;

static ucp_shares_t *ucp_shares_of(ucp_ep_t *ep)
{
    return ep->xfer.shares ?: (ep->xfer.shares = calloc(1, sizeof(ucp_shares_t)));
}

static bool ucp_share_find(const ucp_ep_t *ep, const void *buffer, size_t length,
                           uct_shared_range_t *range, void *key)
{
    const ucp_iface_t *iface = ep->link.iface;

    return (length >= UCP_TIMED_MIN_LENGTH) && (iface != NULL) && iface->is_shm &&
           (ep->worker->context->config.rndv_scheme != UCP_RNDV_SCHEME_AM) &&
           !ep->xfer.peer_cannot_map &&
           uct_md_find_shared(iface->md->md, buffer, length, range, key);
}

bool ucp_share_holds(const ucp_ep_t *ep, const void *buffer, size_t length)
{
    uct_shared_range_t range;

    return ucp_share_find(ep, buffer, length, &range, NULL);
}

/* It goes straight into the lane, since the message that names the share does too. */
static uint64_t ucp_share_announce(ucp_ep_t *ep, unsigned slot, const void *buffer, size_t length)
{
    const ucp_md_t *md   = ep->link.iface->md;
    size_t key_size      = md->attr.rkey_packed_size;
    ucp_shares_t *shares = ep->xfer.shares;
    char key[UCP_SHARE_KEY_MAX];
    uct_shared_range_t range;

    if ((ep->link.control_limit == 0) || (key_size > sizeof(key)) ||
        (sizeof(ucp_share_hdr_t) + key_size > ep->link.iface->max_message) ||
        !ucp_share_find(ep, buffer, length, &range, key)) {
        return 0;
    }

    ucp_share_hdr_t hdr = {range.serial, range.address, range.length, md->component_id, slot};
    if (ucp_send_message(ep, UCP_MSG_SHARE, &hdr, sizeof(hdr), key, key_size) != UCS_OK) {
        return 0;
    }
    shares->own[slot] = range;
    shares->num_own   = ucs_max(shares->num_own, slot + 1);
    return range.serial;
}

uint64_t ucp_share_expose(ucp_ep_t *ep, const void *buffer, size_t length)
{
    uct_shared_range_t range;
    ucp_shares_t *shares;
    unsigned slot = 0;

    if (!ucp_share_find(ep, buffer, length, &range, NULL) ||
        ((shares = ucp_shares_of(ep)) == NULL)) {
        return 0;
    }
    while ((slot < shares->num_own) && (shares->own[slot].serial != range.serial)) {
        slot++;
    }

    if (slot == UCP_SHARE_SLOTS) {
        if (++shares->num_misses % UCP_SHARE_MISSES_PER_CHANGE != 0) {
            return 0;
        }
        slot = (shares->num_misses / UCP_SHARE_MISSES_PER_CHANGE) % UCP_SHARE_SLOTS;
    } else if (ucp_range_contains(shares->own[slot].address, shares->own[slot].length,
                                  (uintptr_t)buffer, length)) {
        return range.serial;
    }
    return ucp_share_announce(ep, slot, buffer, length);
}

static void ucp_share_drop(ucp_peer_share_t *share)
{
    if ((share != NULL) && (share->mapped != NULL)) {
        uct_rkey_release(share->md->component, &share->bundle);
    }
    free(share);
}

void ucp_share_on_message(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    const ucp_context_t *context = ep->worker->context;
    ucp_share_hdr_t hdr          = *(const ucp_share_hdr_t *)data;
    size_t key_size              = length - sizeof(hdr);

    if (hdr.serial == 0) {
        ep->xfer.peer_cannot_map = true;
        return;
    }
    if ((hdr.slot >= UCP_SHARE_SLOTS) || (key_size > UCP_SHARE_KEY_MAX)) {
        ucp_link_protocol_error(ep, "a share that is malformed");
        return;
    }
    if (ucp_shares_of(ep) == NULL) {
        return;
    }

    ucp_peer_share_t *share = calloc(1, sizeof(*share));
    ucp_share_drop(ep->xfer.shares->peers[hdr.slot]);
    ep->xfer.shares->peers[hdr.slot] = share;
    if (share == NULL) {
        return;
    }

    ep->xfer.peer_has_shares = true;
    share->range             = (uct_shared_range_t){hdr.serial, hdr.address, hdr.length};
    memcpy(share->key, (const char *)data + sizeof(hdr), key_size);
    for (const ucp_md_t *md = context->mds; md < context->mds + context->num_mds; md++) {
        if ((md->component_id == hdr.component_id) && (md->attr.rkey_packed_size == key_size) &&
            (md->attr.cap.flags & UCT_MD_FLAG_RKEY_PTR)) {
            share->md = md;
        }
    }
}

static bool ucp_share_attach(ucp_peer_share_t *share)
{
    uint64_t start = share->range.address, last_byte = start + share->range.length - 1;
    void *first, *last;

    if ((share->md == NULL) ||
        (uct_rkey_unpack(share->md->component, share->key, &share->bundle) != UCS_OK)) {
        return false;
    }
    if ((uct_rkey_ptr(share->md->component, &share->bundle, start, &first) != UCS_OK) ||
        (uct_rkey_ptr(share->md->component, &share->bundle, last_byte, &last) != UCS_OK) ||
        (first > last)) {
        uct_rkey_release(share->md->component, &share->bundle);
        return false;
    }
    share->mapped = first;
    return true;
}

void *ucp_share_map(ucp_ep_t *ep, uint64_t serial, uint64_t address, size_t length)
{
    if ((serial == 0) || (ep->xfer.shares == NULL)) {
        return NULL;
    }

    for (unsigned slot = 0; slot < UCP_SHARE_SLOTS; slot++) {
        ucp_peer_share_t *share = ep->xfer.shares->peers[slot];

        if ((share == NULL) || (share->range.serial != serial) ||
            !ucp_range_contains(share->range.address, share->range.length, address, length)) {
            continue;
        }
        if ((share->mapped != NULL) || ucp_share_attach(share)) {
            return share->mapped + (address - share->range.address);
        }

        ucp_share_drop(share);
        ep->xfer.shares->peers[slot] = NULL;
        ucp_send_control(ep, UCP_MSG_SHARE, &(ucp_share_hdr_t){0}, sizeof(ucp_share_hdr_t), NULL);
        break;
    }
    return NULL;
}

void ucp_share_cleanup(ucp_ep_t *ep)
{
    for (unsigned slot = 0; (ep->xfer.shares != NULL) && (slot < UCP_SHARE_SLOTS); slot++) {
        ucp_share_drop(ep->xfer.shares->peers[slot]);
    }
    free(ep->xfer.shares);
    ep->xfer.shares = NULL;
}
