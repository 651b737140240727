/*
 * mm_inbox.c - what both ends of an inbox do: find its parts, and get each other's attention.
 *
 * Nothing here is on the path of a message to a polled ring, so every access is sequentially
 * consistent.
 */
#include "mm_inbox.h"

_Static_assert(sizeof(uct_mm_line_t) == UCT_MM_LINE, "a line is a cache line");
_Static_assert(UCT_MM_MAX_RINGS == 64 * 64, "one word summarises a set of rings");

static bool uct_mm_geometry_is_valid(const uct_mm_geometry_t *geometry)
{
    return (geometry->version == UCT_MM_VERSION) && (geometry->max_inline <= UINT16_MAX) &&
           (geometry->num_rings > 0) && (geometry->num_rings <= UCT_MM_MAX_RINGS) &&
           ucs_is_pow2(geometry->ring_lines) &&
           (geometry->ring_lines >= 3 * uct_mm_lines(geometry->max_inline)) &&
           (geometry->window_blocks > 0) && (geometry->window_blocks <= geometry->num_blocks) &&
           (geometry->num_blocks <= UCT_MM_MAX_BLOCKS) &&
           (geometry->block_size >= UCT_MM_MIN_BLOCK_SIZE) &&
           (geometry->block_size <= UCT_MM_MAX_BLOCK_SIZE) &&
           (geometry->block_size % UCT_MM_BLOCK_ALIGN == 0) &&
           (geometry->gap < geometry->block_size) && ucs_is_pow2(geometry->alignment) &&
           (geometry->alignment <= UCT_MM_BLOCK_ALIGN);
}

static size_t uct_mm_ring_stride(const uct_mm_geometry_t *geometry)
{
    size_t lines = geometry->ring_lines + uct_mm_lines(geometry->max_inline) - 1;

    return ucs_align_up(sizeof(uct_mm_ring_t) + lines * UCT_MM_LINE, UCT_MM_RING_PAGE);
}

static size_t uct_mm_blocks_offset(const uct_mm_geometry_t *geometry)
{
    return ucs_align_up(sizeof(uct_mm_header_t) + geometry->num_blocks * sizeof(uct_mm_lease_t),
                        UCT_MM_BLOCK_ALIGN);
}

static size_t uct_mm_ring_offset(const uct_mm_geometry_t *geometry, unsigned index)
{
    return uct_mm_blocks_offset(geometry) + (size_t)geometry->num_blocks * geometry->block_size +
           index * uct_mm_ring_stride(geometry);
}

size_t uct_mm_inbox_size(const uct_mm_geometry_t *geometry)
{
    return uct_mm_geometry_is_valid(geometry) ? uct_mm_ring_offset(geometry, geometry->num_rings)
                                              : 0;
}

static void uct_mm_inbox_locate(uct_mm_inbox_t *inbox)
{
    const uct_mm_geometry_t *geometry = &inbox->geometry;
    size_t blocks_offset              = uct_mm_blocks_offset(geometry);

    inbox->header = inbox->seg->base;
    inbox->leases = (uct_mm_lease_t *)(inbox->header + 1);
    inbox->blocks = (char *)inbox->header + blocks_offset;
    inbox->mapped_blocks =
        ucs_min((ucs_max(inbox->seg->mapped, blocks_offset) - blocks_offset) / geometry->block_size,
                geometry->num_blocks);
}

bool uct_mm_inbox_open(uct_mm_inbox_t *inbox, uct_mm_seg_t *seg)
{
    if (seg->mapped < sizeof(uct_mm_header_t)) {
        return false;
    }

    /* A first touch that only read would have the kernel map the pages around it too. */
    inbox->header = seg->base;
    atomic_fetch_or(&inbox->header->closed, 0);

    inbox->geometry = inbox->header->geometry;
    size_t size     = uct_mm_inbox_size(&inbox->geometry);
    if ((size == 0) || (size > seg->size)) {
        return false;
    }

    inbox->seg          = seg;
    inbox->signal       = inbox->header->signal;
    inbox->rings_offset = uct_mm_ring_offset(&inbox->geometry, 0);
    inbox->ring_stride  = uct_mm_ring_stride(&inbox->geometry);
    uct_mm_inbox_locate(inbox);
    return inbox->mapped_blocks > 0;
}

void uct_mm_inbox_narrow(uct_mm_inbox_t *inbox)
{
    const uct_mm_geometry_t *geometry = &inbox->geometry;
    size_t blocks                     = ucs_min(geometry->num_blocks, UCT_MM_FRONT_BLOCKS);

    uct_mm_seg_narrow(inbox->seg, uct_mm_blocks_offset(geometry) + blocks * geometry->block_size);
    uct_mm_inbox_locate(inbox);
}

bool uct_mm_inbox_widen(uct_mm_inbox_t *inbox)
{
    char *base = uct_mm_seg_widen(inbox->seg, inbox->rings_offset);

    if (base != NULL) {
        inbox->blocks        = base + uct_mm_blocks_offset(&inbox->geometry);
        inbox->mapped_blocks = inbox->geometry.num_blocks;
    }
    return base != NULL;
}

unsigned uct_mm_inbox_rings_used(const uct_mm_inbox_t *inbox)
{
    unsigned used = atomic_load(&inbox->header->rings_used);

    return ucs_min(used, inbox->geometry.num_rings);
}

void uct_mm_inbox_wake(const uct_mm_inbox_t *inbox, int fd)
{
    /* Pairs with uct_mm_iface_arm_receive(): it sees our work, or we see it armed. */
    if (atomic_load(&inbox->header->armed) && atomic_exchange(&inbox->header->armed, 0)) {
        uct_mm_signal_send(fd, inbox->signal);
    }
}

typedef struct {
    const uct_mm_inbox_t *inbox;
    int fd;
} uct_mm_waker_t;

static unsigned uct_mm_wake_sender(void *arg, unsigned index)
{
    const uct_mm_waker_t *waker = arg;
    uct_mm_header_t *header     = waker->inbox->header;
    uct_mm_signal_t signal      = {uct_mm_owner_process(uct_mm_inbox_owner(waker->inbox, index)),
                                   atomic_load(&header->signals[index].name),
                                   atomic_load(&header->signals[index].key)};

    uct_mm_signal_send(waker->fd, signal);
    return 1;
}

/* All of them, since the block that one sender's message has left may serve any other. */
void uct_mm_inbox_wake_senders(const uct_mm_inbox_t *inbox, int fd)
{
    /* Pairs with uct_mm_ep_arm(): it sees the room, or we see it asleep. */
    uct_mm_fence();
    if (!uct_mm_ring_set_is_empty(&inbox->header->sleepers)) {
        uct_mm_ring_set_take(&inbox->header->sleepers, uct_mm_wake_sender,
                             &(uct_mm_waker_t){inbox, fd});
    }
}

static void uct_mm_set_bit(_Atomic uint64_t *word, unsigned index)
{
    uint64_t bit = UINT64_C(1) << index;

    if (!(atomic_load(word) & bit)) {
        atomic_fetch_or(word, bit);
    }
}

/* The word before the summary; uct_mm_ring_set_take() goes the other way, and so misses none. */
void uct_mm_ring_set_add(uct_mm_ring_set_t *set, unsigned ring)
{
    uct_mm_set_bit(&set->words[ring / 64], ring % 64);
    uct_mm_set_bit(&set->summary, ring / 64);
}

unsigned uct_mm_ring_set_take(uct_mm_ring_set_t *set, unsigned (*visit)(void *arg, unsigned ring),
                              void *arg)
{
    unsigned sum = 0;
    unsigned word, bit;

    ucs_for_each_bit (word, atomic_exchange(&set->summary, 0)) {
        ucs_for_each_bit (bit, atomic_exchange(&set->words[word], 0)) {
            sum += visit(arg, word * 64 + bit);
        }
    }
    return sum;
}
