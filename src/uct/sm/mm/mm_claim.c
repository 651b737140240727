/*
 * mm_claim.c - how an endpoint comes by a ring, and gives it up, with no help from the receiver.
 *
 * A ring is reserved when the endpoint is made, while another transport can still be chosen. It is
 * not touched, and the receiver ignores it, until the first send.
 */
#include "mm_ep.h"

static uint64_t uct_mm_ep_reservation(const uct_mm_ep_t *ep)
{
    return uct_mm_ep_iface(ep)->inbox.seg->id.process | UCT_MM_OWNER_RESERVED;
}

static _Atomic uint64_t *uct_mm_ep_owner(const uct_mm_ep_t *ep)
{
    return &ep->inbox.header->slots[ep->ring_index].owner;
}

/* The count rises before the claim, so that no owner can die out of the receiver's sight. */
static bool uct_mm_ep_try_ring(uct_mm_ep_t *ep, unsigned index, uint64_t owner)
{
    uct_mm_header_t *header = ep->inbox.header;
    uint32_t used           = atomic_load(&header->rings_used);

    while ((used <= index) &&
           !atomic_compare_exchange_weak(&header->rings_used, &used, index + 1)) {
    }
    ep->ring_index = index;
    return atomic_compare_exchange_strong(
        uct_mm_ep_owner(ep), &owner, uct_mm_ep_reservation(ep) | (owner & UCT_MM_OWNER_CLOSED));
}

static bool uct_mm_ep_reserve_free(uct_mm_ep_t *ep)
{
    for (unsigned index = 0; index < ep->inbox.geometry.num_rings; ++index) {
        if ((uct_mm_inbox_owner(&ep->inbox, index) == 0) && uct_mm_ep_try_ring(ep, index, 0)) {
            return true;
        }
    }
    return false;
}

/* One that the receiver has yet to empty, or whose holder died before it sent anything. */
static bool uct_mm_ep_reserve_abandoned(uct_mm_ep_t *ep)
{
    uct_mm_process_t alive = 0;

    for (unsigned index = 0; index < ep->inbox.geometry.num_rings; ++index) {
        uint64_t owner           = uct_mm_inbox_owner(&ep->inbox, index);
        uct_mm_process_t process = uct_mm_owner_process(owner);

        if ((owner & UCT_MM_OWNER_RESERVED) &&
            ((process == alive) || !uct_mm_iface_finds_gone(uct_mm_ep_iface(ep), process))) {
            alive = process;
        } else if (!uct_mm_owner_is_sending(owner) && uct_mm_ep_try_ring(ep, index, owner)) {
            return true;
        }
    }
    return false;
}

bool uct_mm_ep_reserve_ring(uct_mm_ep_t *ep)
{
    ep->has_reservation = uct_mm_ep_reserve_free(ep) || uct_mm_ep_reserve_abandoned(ep);
    return ep->has_reservation;
}

static void uct_mm_ep_adopt_ring(uct_mm_ep_t *ep, uct_mm_ring_t *ring)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    pthread_mutex_lock(&iface->lock); /* The async thread looks at the ring. */
    ep->ring = ring;
    pthread_mutex_unlock(&iface->lock);
    ep->has_reservation = false;
    ep->revocable_ids   = iface->base.super.hooks.revocable_ids;

    /* The first touch is a write, for the reason given in uct_mm_inbox_open(). The doorbell has the
     * receiver watch us, before we can die with one of its blocks. */
    atomic_store(&ring->lifeline, iface->lifeline);
    uct_mm_ring_set_add(&ep->inbox.header->doorbell, ep->ring_index);

    /* An earlier owner may have left payload in any line but the first. */
    ep->head    = uct_mm_ep_take_credit(ep);
    ep->cleared = ep->head + 1;
    ep->margin  = ep->inbox.geometry.ring_lines;
}

static ucs_status_t uct_mm_ep_refuse_send(uct_mm_ep_t *ep, ucs_status_t status)
{
    uct_base_ep_fail_later(&ep->base, status);
    return status;
}

ucs_status_t uct_mm_ep_claim_ring(uct_mm_ep_t *ep)
{
    const uint64_t reserved = uct_mm_ep_reservation(ep);
    uint64_t owner          = reserved;

    while (!atomic_compare_exchange_strong(uct_mm_ep_owner(ep), &owner,
                                           uct_mm_owner_process(reserved))) {
        if (owner == (reserved | UCT_MM_OWNER_CLOSED)) {
            return UCS_ERR_NO_RESOURCE;
        }

        /* A sender that cannot see into our network namespace has taken us for dead. */
        if (!uct_mm_ep_reserve_ring(ep)) {
            ucs_error("%s: cannot send to process %d: all of its %u rings are taken",
                      uct_mm_ep_iface(ep)->base.name, uct_mm_process_pid(uct_mm_ep_process(ep)),
                      ep->inbox.geometry.num_rings);
            return uct_mm_ep_refuse_send(ep, UCS_ERR_EXCEEDS_LIMIT);
        }
        owner = reserved;
    }

    uct_mm_ring_t *ring =
        uct_mm_seg_view(ep->inbox.seg, uct_mm_inbox_ring_offset(&ep->inbox, ep->ring_index),
                        ep->inbox.ring_stride, &ep->has_view);
    if (ring == NULL) {
        ucs_status_t status = uct_mm_sys_error("map a ring in a peer's shared memory");

        atomic_store(uct_mm_ep_owner(ep), reserved);
        return uct_mm_ep_refuse_send(ep, status);
    }
    uct_mm_ep_adopt_ring(ep, ring);
    return UCS_OK;
}

/* The receiver may be clearing the mark of a closed ring meanwhile. */
static void uct_mm_ep_cancel_reservation(uct_mm_ep_t *ep)
{
    uint64_t owner = atomic_load(uct_mm_ep_owner(ep));

    while (((owner & ~UCT_MM_OWNER_CLOSED) == uct_mm_ep_reservation(ep)) &&
           !atomic_compare_exchange_weak(
               uct_mm_ep_owner(ep), &owner,
               (owner & UCT_MM_OWNER_CLOSED) ? (owner & ~UCT_MM_OWNER_RESERVED) : 0)) {
    }
}

static void uct_mm_ep_close_ring(uct_mm_ep_t *ep)
{
    /* Before the caller reuses its buffers. Pairs with uct_mm_source_is_closing(). */
    atomic_fetch_or(uct_mm_ep_owner(ep), UCT_MM_OWNER_CLOSED);
    uct_mm_fence();
    uct_mm_ring_set_add(&ep->inbox.header->doorbell, ep->ring_index);
    uct_mm_inbox_wake(&ep->inbox, uct_mm_ep_iface(ep)->signal_fd);
}

void uct_mm_ep_give_up_ring(uct_mm_ep_t *ep)
{
    if (uct_mm_seg_is_inherited(uct_mm_ep_iface(ep)->inbox.seg)) {
        /* It is the parent's. */
    } else if (ep->ring != NULL) {
        uct_mm_ep_close_ring(ep);
    } else if (ep->has_reservation) {
        uct_mm_ep_cancel_reservation(ep);
    }
    if ((ep->ring != NULL) && ep->has_view) {
        uct_mm_seg_unview(ep->inbox.seg,
                          (uct_mm_view_t){ep->ring,
                                          uct_mm_inbox_ring_offset(&ep->inbox, ep->ring_index),
                                          ep->inbox.ring_stride});
    }
    ep->ring            = NULL;
    ep->has_reservation = false;
}
