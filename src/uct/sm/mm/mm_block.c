/*
 * mm_block.c - how a sender comes by room in the receiver's pool of blocks.
 *
 * A sender fills a block from front to back, and renews the lease before each message. It goes
 * back to its own blocks first, so under steady traffic no lease line leaves its cache. A failed
 * renewal means that the block had drained and another sender took it.
 */
#include "mm_ep.h"

/* Leases hold the low bits of a position, and are never more than a ring ahead of its consumer. */
static bool uct_mm_lease_is_drained(const uct_mm_inbox_t *inbox, uint64_t word, uint64_t consumed)
{
    uint64_t ahead = (word - (consumed << 16)) >> 16;

    return (ahead == 0) || (ahead > inbox->geometry.ring_lines);
}

static bool uct_mm_lease_is_over(const uct_mm_inbox_t *inbox, uint64_t word)
{
    unsigned ring = uct_mm_lease_ring(word);
    if (ring >= UCT_MM_MAX_RINGS) {
        return true;
    }

    /* Pairs with the release in uct_mm_source_give_credit(). */
    return uct_mm_lease_is_drained(
        inbox, word,
        atomic_load_explicit(&uct_mm_ring(inbox, ring)->consumed, memory_order_acquire));
}

/* Takes a block whose lease, @a word, is over. The new lease is over too, until it is renewed. */
static bool uct_mm_ep_take_block(uct_mm_ep_t *ep, uct_mm_held_block_t *slot, unsigned index,
                                 uint64_t word, uint64_t consumed)
{
    uct_mm_lease_t *lease = &ep->inbox.leases[index];
    uint64_t ours         = uct_mm_lease_word(ep->ring_index, consumed);

    /* A pin is counted before the credit that ended the lease, and dropped after the last read.
     * Only the second look is conclusive, since a free block may be used and freed in between. */
    if ((atomic_load(&lease->pins) != 0) ||
        !atomic_compare_exchange_strong(&lease->word, &word, ours) ||
        (atomic_load(&lease->pins) != 0)) {
        return false;
    }

    *slot          = (uct_mm_held_block_t){ours, index};
    ep->block      = slot;
    ep->block_used = 0;
    return true;
}

/* Blocks with no holder come first, so that busy senders do not keep taking each other's. */
static bool uct_mm_ep_search_pool(uct_mm_ep_t *ep, uct_mm_held_block_t *slot, uint64_t consumed)
{
    const uct_mm_inbox_t *inbox = &ep->inbox;

    for (int steal = 0; steal <= 1; ++steal) {
        for (unsigned index = 0; index < inbox->geometry.num_blocks; ++index) {
            uint64_t word = atomic_load(&inbox->leases[index].word);

            if ((steal ? uct_mm_lease_is_over(inbox, word) : (word == 0)) &&
                uct_mm_ep_take_block(ep, slot, index, word, consumed)) {
                return true;
            }
        }
    }
    return false;
}

static bool uct_mm_ep_next_block(uct_mm_ep_t *ep)
{
    uint64_t consumed          = uct_mm_ep_take_credit(ep);
    uct_mm_held_block_t *empty = NULL;

    for (uct_mm_held_block_t *slot = ep->blocks; slot < ep->blocks + UCT_MM_BLOCK_QUOTA; ++slot) {
        if (slot->lease != 0) {
            if (!uct_mm_lease_is_drained(&ep->inbox, slot->lease, consumed)) {
                continue;
            }
            if (uct_mm_ep_take_block(ep, slot, slot->index, slot->lease, consumed)) {
                return true;
            }
            slot->lease = 0;
        }
        empty = (empty != NULL) ? empty : slot;
    }
    return (empty != NULL) && uct_mm_ep_search_pool(ep, empty, consumed);
}

static size_t uct_mm_block_alignment(const uct_mm_geometry_t *geometry)
{
    return ucs_max(geometry->alignment, UCT_MM_LINE);
}

size_t uct_mm_block_footprint(const uct_mm_geometry_t *geometry, size_t length)
{
    return geometry->gap + uct_mm_block_alignment(geometry) + length + UCT_MM_LINE;
}

bool uct_mm_ep_find_block(uct_mm_ep_t *ep, size_t footprint)
{
    if ((ep->block != NULL) && (ep->block_used + footprint <= ep->inbox.geometry.block_size)) {
        return true;
    }

    ep->block = NULL;
    return uct_mm_ep_next_block(ep);
}

bool uct_mm_ep_lease_block(uct_mm_ep_t *ep, size_t footprint)
{
    uint64_t renewed = uct_mm_lease_word(ep->ring_index, ep->head + 1);

    while (uct_mm_ep_find_block(ep, footprint)) {
        uct_mm_held_block_t *block = ep->block;

        if (atomic_compare_exchange_strong(&ep->inbox.leases[block->index].word, &block->lease,
                                           renewed)) {
            block->lease = renewed;
            return true;
        }
        block->lease = 0;
        ep->block    = NULL;
    }
    return false;
}

size_t uct_mm_ep_block_offset(const uct_mm_ep_t *ep, size_t prefix)
{
    const uct_mm_geometry_t *geometry = &ep->inbox.geometry;
    size_t skew                       = (geometry->alignment > 1) ? geometry->align_offset : prefix;
    size_t start                      = ep->block_used + geometry->gap;

    return start + (-(start + skew) & (uct_mm_block_alignment(geometry) - 1));
}
