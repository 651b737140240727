/*
 * mm_inbox.h - the format of the segment through which an interface receives.
 *
 *     | header: geometry, doorbell, a few words for each ring | leases | blocks | rings |
 *
 * All zeros is a valid empty inbox, so only what is used ever costs memory. A sender maps its own
 * ring, and the front of the inbox as far as the first few blocks; the others when it needs them.
 *
 * Rings. Each sending endpoint owns one. A position counts 64-byte lines and never goes back, even
 * when the ring changes hands. A record starts on a line with a header word that holds its own
 * position, and one release store of that word publishes it, so a sender that dies leaves nothing
 * half delivered. Only the sender writes lines. Before it publishes a record, it makes sure that
 * the word where the next will start is not old payload. A record that crosses the end of the ring
 * runs on into spare lines, and the lines that it stands for at the start go unused in that lap.
 * A sender may end a lap early, so that a ring with little traffic stays within its first page.
 *
 * Blocks. A large message lies in a block, and its record says where. A block's lease names a ring
 * and a position; once the ring is consumed that far, anyone may take the block. Nobody frees one,
 * and so a sender that is idle or dead holds none.
 *
 * Notice. The receiver polls the rings that were busy lately; the rest ring a doorbell. A side that
 * stores a record or a credit, and must then see whether the other side sleeps, needs a full fence,
 * which would cost more than a small message. So it fences only once a rarely written word says so:
 * a ring's notify, or the header's senders_sleep. A store that was on its way while such a word was
 * set brings no signal; the sleeper's async thread finds it, in uct_mm_iface_recheck().
 */
#ifndef UCT_MM_INBOX_H
#define UCT_MM_INBOX_H

#include "mm_seg.h"

#include <ucs/sys/math.h>

#include <stdatomic.h>

#define UCT_MM_VERSION   5
#define UCT_MM_LINE      64
#define UCT_MM_MAX_RINGS 4096

/** The blocks that come with a sender's first mapping of the inbox. */
#define UCT_MM_FRONT_BLOCKS 16

/** Rings start on this boundary. */
#define UCT_MM_RING_PAGE 4096

/** Blocks start on this boundary in every process, which bounds the alignment of a message. */
#define UCT_MM_BLOCK_ALIGN 4096

/** Keeps words with different writers apart, even where lines are fetched in pairs. */
#define UCT_MM_APART _Alignas(2 * UCT_MM_LINE)

typedef struct uct_mm_geometry {
    uint32_t version;
    uint32_t ring_lines; /**< A power of two. */
    uint32_t max_inline; /**< The longest message that a record may hold itself. */
    uint32_t num_rings;
    uint32_t num_blocks;
    uint32_t window_blocks; /**< The first so many are used in turn. */
    uint32_t block_size;
    uint32_t gap;       /**< The receiver's bytes before each message in a block. */
    uint32_t alignment; /**< If above 1, it divides a message's address + align_offset. */
    uint32_t align_offset;
} uct_mm_geometry_t;

/** A set of rings that many add to and one empties. Its summary has a bit for each word. */
typedef struct uct_mm_ring_set {
    UCT_MM_APART _Atomic uint64_t summary;
    _Atomic uint64_t words[UCT_MM_MAX_RINGS / 64];
} uct_mm_ring_set_t;

/** Added to a ring's owner: it will publish nothing more. */
#define UCT_MM_OWNER_CLOSED (UINT64_C(1) << 63)

/** It has sent nothing yet. With both, it waits for the ring that an earlier owner has closed. */
#define UCT_MM_OWNER_RESERVED (UINT64_C(1) << 62)

typedef struct uct_mm_slot {
    _Atomic uint64_t owner;    /**< A uct_mm_process_t with the marks above, or 0. */
    _Atomic uint64_t consumed; /**< A copy of the ring's, to judge leases by. */
} uct_mm_slot_t;

typedef struct uct_mm_header {
    uct_mm_geometry_t geometry;
    uct_mm_signal_t signal; /**< Makes the receiver's event descriptor readable. */
    uct_mm_signal_t nudge;  /**< Makes its nudge_fd readable. */
    uct_mm_lifeline_t lifeline;
    _Atomic uint32_t closed;             /**< The interface is gone, though its process may live. */
    _Atomic uint32_t senders_sleep;      /**< Set for good: fence after making room. */
    _Atomic uint32_t rings_used;         /**< No ring from here on has ever had an owner. */
    UCT_MM_APART _Atomic uint32_t armed; /**< Whoever clears this sends a signal. */
    UCT_MM_APART _Atomic uint32_t next_block;
    uct_mm_ring_set_t doorbell;
    uct_mm_ring_set_t sleepers; /**< Senders that want a signal when there is more room. */
    UCT_MM_APART uct_mm_slot_t slots[UCT_MM_MAX_RINGS];
    struct {
        _Atomic uint32_t name;
        _Atomic uint32_t key;
    } signals[UCT_MM_MAX_RINGS]; /**< Of each ring's owner, once it has been among the sleepers. */
} uct_mm_header_t;

/** What a sender must do after publishing. */
typedef enum {
    UCT_MM_NOTIFY_DOORBELL,
    UCT_MM_NOTIFY_IF_ARMED, /**< The ring is polled, by a receiver that sometimes sleeps. */
    UCT_MM_NOTIFY_NONE
} uct_mm_notify_t;

/** Who holds a ring's lock. The bits above say how far revocable records have been handled. */
enum {
    UCT_MM_LOCK_RECEIVER = 1,
    UCT_MM_LOCK_SENDER   = 2,
    UCT_MM_LOCK_SHIFT    = 2
};

#define UCT_MM_LINE_DATA (UCT_MM_LINE - sizeof(uint64_t))

typedef struct uct_mm_line {
    _Atomic uint64_t header;
    union {
        char data[UCT_MM_LINE_DATA]; /**< Runs on into the next lines. */
        _Atomic uint64_t extent;     /**< UCT_MM_RECORD_BLOCK: see uct_mm_extent(). */
    };
} uct_mm_line_t;

typedef struct uct_mm_ring {
    UCT_MM_APART _Atomic uint32_t notify; /**< A uct_mm_notify_t. */
    _Atomic uint32_t refused;             /**< The receiver wants the sender to fail. */
    _Atomic uct_mm_lifeline_t lifeline;   /**< The sender's; zeros until it has told. */
    UCT_MM_APART _Atomic uint64_t consumed;
    UCT_MM_APART _Atomic uint64_t lock;
    UCT_MM_APART uct_mm_line_t lines[];
} uct_mm_ring_t;

typedef struct uct_mm_lease {
    UCT_MM_APART _Atomic uint64_t
        word;              /**< See uct_mm_lease_word(); 0 if the block was never used. */
    _Atomic uint32_t pins; /**< Messages in the block that handlers have kept. */
} uct_mm_lease_t;

/* A record's header: | inline length: 16 | flags: 8 | id: 8 | mark: 32 | */
#define UCT_MM_RECORD_BLOCK     (UINT64_C(1) << 40)
#define UCT_MM_RECORD_REVOCABLE (UINT64_C(1) << 41)
#define UCT_MM_RECORD_WITHDRAWN (UINT64_C(1) << 42)
#define UCT_MM_RECORD_REWIND    (UINT64_C(1) << 43) /* No message; the next record starts a lap. */
#define UCT_MM_RECORD_FLAGS     (UINT64_C(0xff) << 40)

/** One process's view of an inbox. The geometry is a checked copy that no peer can change. */
typedef struct uct_mm_inbox {
    uct_mm_geometry_t geometry;
    uct_mm_header_t *header;
    uct_mm_lease_t *leases;
    size_t rings_offset;
    size_t ring_stride;
    char *blocks;
    unsigned mapped_blocks;
    uct_mm_signal_t signal;
    uct_mm_seg_t *seg;
} uct_mm_inbox_t;

/** Never 0, so that neither a fresh line nor a cleared one passes for a record. */
static inline uint32_t uct_mm_mark(uint64_t position)
{
    return (position << 1) | 1;
}

static inline uint64_t uct_mm_record(uint64_t position, uint8_t id, size_t inline_length)
{
    return uct_mm_mark(position) | ((uint64_t)id << 32) | ((uint64_t)inline_length << 48);
}

static inline uint8_t uct_mm_record_id(uint64_t record)
{
    return (record >> 32) & 31;
}

static inline size_t uct_mm_record_length(uint64_t record)
{
    return record >> 48;
}

static inline size_t uct_mm_lines(size_t inline_length)
{
    return ucs_div_round_up(sizeof(uint64_t) + inline_length, UCT_MM_LINE);
}

static inline uint64_t uct_mm_next_lap(const uct_mm_inbox_t *inbox, uint64_t position)
{
    return (position | (inbox->geometry.ring_lines - 1)) + 1;
}

/* | block: 12 | offset: 26 | length: 26 | */
#define UCT_MM_MAX_BLOCKS     (1u << 12)
#define UCT_MM_MIN_BLOCK_SIZE (1u << 16)
#define UCT_MM_MAX_BLOCK_SIZE ((1u << 26) - 1)

static inline uint64_t uct_mm_extent(unsigned block, size_t offset, size_t length)
{
    return ((uint64_t)block << 52) | ((uint64_t)offset << 26) | length;
}

static inline char *uct_mm_block(const uct_mm_inbox_t *inbox, unsigned block)
{
    return inbox->blocks + (size_t)block * inbox->geometry.block_size;
}

typedef struct uct_mm_message {
    void *data;
    size_t length;
    unsigned block; /**< If it lies in one. */
} uct_mm_message_t;

/** Finds the message of @a record, the header of @a line. False if it would be out of bounds. */
static inline bool uct_mm_record_open(const uct_mm_inbox_t *inbox, uct_mm_line_t *line,
                                      uint64_t record, uct_mm_message_t *message)
{
    const uct_mm_geometry_t *geometry = &inbox->geometry;

    if (!(record & UCT_MM_RECORD_BLOCK)) {
        *message = (uct_mm_message_t){line->data, uct_mm_record_length(record), 0};
        return message->length <= geometry->max_inline;
    }

    uint64_t extent = atomic_load_explicit(&line->extent, memory_order_relaxed);
    size_t offset   = (extent >> 26) & UCT_MM_MAX_BLOCK_SIZE;

    message->block  = extent >> 52;
    message->length = extent & UCT_MM_MAX_BLOCK_SIZE;
    message->data   = uct_mm_block(inbox, message->block) + offset;
    return (uct_mm_record_length(record) == 0) && (message->block < inbox->mapped_blocks) &&
           (offset >= geometry->gap) && (offset + message->length <= geometry->block_size);
}

/* | position: 48 | ring + 1: 16 | */
static inline uint64_t uct_mm_lease_word(unsigned ring, uint64_t position)
{
    return (position << 16) | (ring + 1);
}

static inline unsigned uct_mm_lease_ring(uint64_t word)
{
    return (uint16_t)word - 1;
}

static inline uint64_t uct_mm_inbox_owner(const uct_mm_inbox_t *inbox, unsigned ring)
{
    return atomic_load(&inbox->header->slots[ring].owner);
}

static inline uct_mm_process_t uct_mm_owner_process(uint64_t owner)
{
    return owner & ~(UCT_MM_OWNER_CLOSED | UCT_MM_OWNER_RESERVED);
}

static inline bool uct_mm_owner_is_sending(uint64_t owner)
{
    return (owner != 0) && (owner == uct_mm_owner_process(owner));
}

/** Whether the ring may hold records. */
static inline bool uct_mm_owner_has_sent(uint64_t owner)
{
    return uct_mm_owner_is_sending(owner) || (owner & UCT_MM_OWNER_CLOSED);
}

static inline size_t uct_mm_inbox_ring_offset(const uct_mm_inbox_t *inbox, unsigned index)
{
    return inbox->rings_offset + index * inbox->ring_stride;
}

/** Only for the receiver, which has all of them mapped. */
static inline uct_mm_ring_t *uct_mm_ring(const uct_mm_inbox_t *inbox, unsigned index)
{
    return uct_mm_seg_reach(inbox->seg, uct_mm_inbox_ring_offset(inbox, index), inbox->ring_stride);
}

static inline uct_mm_line_t *uct_mm_ring_line(const uct_mm_inbox_t *inbox, uct_mm_ring_t *ring,
                                              uint64_t position)
{
    return &ring->lines[position & (inbox->geometry.ring_lines - 1)];
}

/** Orders earlier stores before later loads. Pairs with the same fence in a peer. */
static inline void uct_mm_fence(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

/** The bytes that an inbox needs, or 0 if @a geometry makes no sense. */
size_t uct_mm_inbox_size(const uct_mm_geometry_t *geometry);

/** Reads the geometry in @a seg. False if it does not describe an inbox that fits there. */
bool uct_mm_inbox_open(uct_mm_inbox_t *inbox, uct_mm_seg_t *seg);

/** Keeps only the front of a peer's inbox mapped, if the rest can be had later. It may move. */
void uct_mm_inbox_narrow(uct_mm_inbox_t *inbox);

/** Maps the whole pool, which moves the blocks. False if there is no address space for it. */
bool uct_mm_inbox_widen(uct_mm_inbox_t *inbox);

unsigned uct_mm_inbox_rings_used(const uct_mm_inbox_t *inbox);

/** Signals the receiver, from the socket @a fd, if it is armed. Call it after a fence. */
void uct_mm_inbox_wake(const uct_mm_inbox_t *inbox, int fd);

/** Signals the senders that sleep for lack of room. Call it after making some. */
void uct_mm_inbox_wake_senders(const uct_mm_inbox_t *inbox, int fd);

/** The same as uct_mm_inbox_wake_senders(), at no cost until sleep is announced. */
static inline void uct_mm_inbox_made_room(const uct_mm_inbox_t *inbox, int fd)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (ucs_unlikely(atomic_load_explicit(&inbox->header->senders_sleep, memory_order_relaxed))) {
        uct_mm_inbox_wake_senders(inbox, fd);
    }
}

/** Writes nothing if @a ring is in the set already; to rely on that, fence first. */
void uct_mm_ring_set_add(uct_mm_ring_set_t *set, unsigned ring);

/** Empties @a set, calling @a visit for each ring that was in it. Returns the sum of its results.
 */
unsigned uct_mm_ring_set_take(uct_mm_ring_set_t *set, unsigned (*visit)(void *arg, unsigned ring),
                              void *arg);

static inline bool uct_mm_ring_set_is_empty(uct_mm_ring_set_t *set)
{
    return atomic_load_explicit(&set->summary, memory_order_relaxed) == 0;
}

#endif
