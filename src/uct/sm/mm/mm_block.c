/*
 * mm_block.c - how a sender comes by room in the receiver's pool of blocks.
 *
 * A sender fills a block from front to back, and renews the lease before each message. A failed
 * renewal means that the block had drained and another sender took it.
 *
 * Blocks are taken in turn, round a window twice the size of the receiver's private cache. To write
 * a line that the receiver still has cached means taking it from that core, and streams that reused
 * the most recently drained block ran at a third of the speed. The rest of the pool is touched only
 * while the whole window is in use.
 *
 * That pays only for a stream, and a sender that walked round the windows of many peers would have
 * them all resident. So an endpoint that has a small share of its interface's traffic keeps to one
 * block, and starts at its front whenever it has drained. It looks beyond the first few blocks, and
 * maps the others, only when those are all in use.
 */
#include "mm_ep.h"

#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* An endpoint streams if it sent at least one in so many bytes that its interface put in blocks. */
#define UCT_MM_STREAM_SHARE 8

/* A receiver that keeps up has no more than so many records left to read. */
#define UCT_MM_PROMPT_RECORDS 4

static bool uct_mm_lease_is_over(const uct_mm_inbox_t *inbox, uint64_t word)
{
    unsigned ring = uct_mm_lease_ring(word);
    if (ring >= UCT_MM_MAX_RINGS) {
        return true;
    }

    /* Pairs with the release in uct_mm_source_give_credit(). */
    uint64_t consumed =
        atomic_load_explicit(&inbox->header->slots[ring].consumed, memory_order_acquire);

    /* A lease holds the low bits of a position that is never more than a lap ahead. */
    uint64_t ahead = (word - (consumed << 16)) >> 16;
    return (ahead == 0) || (ahead > inbox->geometry.ring_lines);
}

/* A pin is counted before the credit that ended the lease, and dropped after the last read. */
static bool uct_mm_block_is_free(const uct_mm_inbox_t *inbox, unsigned index, uint64_t lease_word)
{
    return uct_mm_lease_is_over(inbox, lease_word) &&
           (atomic_load(&inbox->leases[index].pins) == 0);
}

bool uct_mm_inbox_has_free_block(const uct_mm_inbox_t *inbox)
{
    for (unsigned index = 0; index < inbox->geometry.num_blocks; ++index) {
        if (uct_mm_block_is_free(inbox, index, atomic_load(&inbox->leases[index].word))) {
            return true;
        }
    }
    return false;
}

char *uct_mm_ep_borrow_block(uct_mm_ep_t *ep)
{
    uint64_t lease = ep->lease;

    return atomic_compare_exchange_strong(&ep->inbox.leases[ep->block_index].word, &lease,
                                          uct_mm_lease_word(ep->ring_index, ep->head + 1))
               ? uct_mm_block(&ep->inbox, ep->block_index)
               : NULL;
}

void uct_mm_ep_return_block(uct_mm_ep_t *ep)
{
    /* Our writes first, then the next holder's. Pairs with uct_mm_ep_take_block(). */
    atomic_store_explicit(&ep->inbox.leases[ep->block_index].word, ep->lease, memory_order_release);
    uct_mm_inbox_made_room(&ep->inbox, uct_mm_ep_iface(ep)->signal_fd);
}

/* The new lease is over from the start, until it is renewed. */
static bool uct_mm_ep_take_block(uct_mm_ep_t *ep, unsigned index, uint64_t consumed)
{
    uct_mm_lease_t *lease = &ep->inbox.leases[index];
    uint64_t word         = atomic_load(&lease->word);
    uint64_t ours         = uct_mm_lease_word(ep->ring_index, consumed);

    if (!uct_mm_block_is_free(&ep->inbox, index, word) ||
        !atomic_compare_exchange_strong(&lease->word, &word, ours)) {
        return false;
    }

    /* This sender has filled a block, so it is likely to fill this new one: spare it the faults. */
    if ((word == 0) && !ep->is_occasional && (ep->block_used > ep->inbox.geometry.block_size / 4)) {
        madvise(uct_mm_block(&ep->inbox, index), ep->inbox.geometry.block_size,
                MADV_POPULATE_WRITE);
    }

    ep->lease       = ours;
    ep->block_index = index;
    ep->block_used  = 0;
    ep->padding     = 0;
    ep->warmed      = 0;
    ++ep->blocks_taken;
    if ((word != 0) && !ep->is_occasional) {
        uct_mm_ep_try_streaming(ep);
    }
    return true;
}

static uint64_t *uct_mm_ep_block_end(uct_mm_ep_t *ep, unsigned nth)
{
    return &ep->block_ends[nth % UCT_MM_BLOCK_QUOTA];
}

/* Whether a new send would take a block that pending requests of this interface are waiting for. */
static bool uct_mm_ep_would_pass_others(const uct_mm_ep_t *ep)
{
    ucs_list_link_t *waiting = &uct_mm_ep_iface(ep)->base.pending.groups;
    const uct_mm_ep_t *other;

    if (uct_base_ep_is_out_of_turn(&ep->base)) {
        ucs_list_for_each (other, waiting, base.pending.link) {
            if (other->lacks_block && (other->inbox.seg == ep->inbox.seg)) {
                return true;
            }
        }
    }
    return false;
}

static bool uct_mm_ep_take_in_turn(uct_mm_ep_t *ep, uint64_t consumed)
{
    const uct_mm_geometry_t *geometry = &ep->inbox.geometry;
    _Atomic uint32_t *cursor          = &ep->inbox.header->next_block;

    /* The cursor only says where to start looking, so senders may overwrite each other's. */
    unsigned first  = atomic_load_explicit(cursor, memory_order_relaxed);
    unsigned window = ucs_min(geometry->window_blocks, ep->inbox.mapped_blocks);
    for (unsigned i = 0; i < ep->inbox.mapped_blocks; ++i) {
        unsigned index = (i < window) ? (first + i) % window : i;

        if (uct_mm_ep_take_block(ep, index, consumed)) {
            atomic_store_explicit(cursor, index + 1, memory_order_relaxed);
            return true;
        }
    }
    return false;
}

/* Each ring has a home of its own for as long as there are blocks. */
static bool uct_mm_ep_take_near_home(uct_mm_ep_t *ep, uint64_t consumed)
{
    unsigned count = ep->inbox.mapped_blocks;

    for (unsigned i = 0; i < count; ++i) {
        if (uct_mm_ep_take_block(ep, (ep->ring_index + i) % count, consumed)) {
            return true;
        }
    }
    return false;
}

/* True if that gave it more blocks. Under ulimit -v it makes do with those that it has. */
static bool uct_mm_ep_widen(uct_mm_ep_t *ep)
{
    if ((ep->inbox.mapped_blocks == ep->inbox.geometry.num_blocks) || ep->is_cramped) {
        return false;
    }

    ep->is_cramped = !uct_mm_inbox_widen(&ep->inbox);
    if (ep->is_cramped) {
        ucs_diag("%s: cannot map all blocks of process %d, so %u will have to do: %m",
                 uct_mm_ep_iface(ep)->base.name, uct_mm_process_pid(uct_mm_ep_process(ep)),
                 ep->inbox.mapped_blocks);
    }
    return !ep->is_cramped;
}

static bool uct_mm_ep_take_any(uct_mm_ep_t *ep, uint64_t consumed)
{
    if (!ep->is_occasional) {
        uct_mm_ep_widen(ep);
        return uct_mm_ep_take_in_turn(ep, consumed);
    }
    return uct_mm_ep_take_near_home(ep, consumed) ||
           (uct_mm_ep_widen(ep) && uct_mm_ep_take_near_home(ep, consumed));
}

static bool uct_mm_ep_next_block(uct_mm_ep_t *ep)
{
    uint64_t consumed = uct_mm_ep_take_credit(ep);
    bool within_quota = *uct_mm_ep_block_end(ep, ep->blocks_taken + 1) <= consumed;

    ep->lacks_block = within_quota;
    if (!within_quota || uct_mm_ep_would_pass_others(ep)) {
        return false;
    }

    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);
    ep->is_occasional =
        (ep->blocks_taken == 0) || (iface->block_bytes - ep->last_take >
                                    UCT_MM_STREAM_SHARE * (uint64_t)(ep->block_used - ep->padding));
    ep->is_ahead = *uct_mm_ep_block_end(ep, ep->blocks_taken) > consumed + UCT_MM_PROMPT_RECORDS;
    if (!uct_mm_ep_take_any(ep, consumed)) {
        return false;
    }
    ep->last_take   = iface->block_bytes;
    ep->lacks_block = false;
    return true;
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
    if (ucs_unlikely(ep->is_occasional) && (ep->lease != 0) && (ep->block_used > 0) &&
        uct_mm_block_is_free(&ep->inbox, ep->block_index, ep->lease)) {
        ep->lease = 0; /* Taking it anew starts at its front, or finds that this is a stream now. */
    }
    return ((ep->lease != 0) && (ep->block_used + footprint <= ep->inbox.geometry.block_size)) ||
           uct_mm_ep_next_block(ep);
}

bool uct_mm_ep_lease_block(uct_mm_ep_t *ep, size_t footprint)
{
    uint64_t renewed = uct_mm_lease_word(ep->ring_index, ep->head + 1);

    while (uct_mm_ep_find_block(ep, footprint)) {
        if (atomic_compare_exchange_strong(&ep->inbox.leases[ep->block_index].word, &ep->lease,
                                           renewed)) {
            ep->lease                                  = renewed;
            *uct_mm_ep_block_end(ep, ep->blocks_taken) = ep->head + 1;
            return true;
        }
        ep->lease = 0;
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
