/*
 * mm_ep.h - a shared-memory endpoint: the writing end of one ring in a peer's inbox.
 */
#ifndef UCT_MM_EP_H
#define UCT_MM_EP_H

#include "mm_iface.h"
#include "mm_stream.h"

/** The most blocks that one endpoint fills before it waits for the receiver. */
#define UCT_MM_BLOCK_QUOTA 8

typedef struct uct_mm_ep {
    UCT_SM_EP_SUPER(uct_sm_ep_t);
    uct_mm_ring_t *ring; /**< NULL until the first send. */
    uint64_t head;       /**< The position of the next record. */
    uint64_t limit;      /**< Lines from this position on are not known to be free. */
    uint64_t cleared;    /**< No line from the head up to here can pass for a record. */
    uint64_t margin;     /**< It clears ahead when fewer lines than this are left cleared. */
    uint64_t run_polls;  /**< The interface's polls at the latest record. */
    uint64_t run;        /**< Records since that last changed. */
    uint32_t max_inline;
    uint32_t revocable_ids;
    uct_mm_inbox_t inbox;

    uint64_t lease;     /**< Of the block being filled, as we last wrote it; 0 if there is none. */
    size_t expected;    /**< Bytes put into blocks since the interface last had time to spare. */
    uint64_t last_fill; /**< The interface's polls at the latest of those. */
    size_t warmed; /**< Bytes ahead in the block that it has fetched, and so need not stream. */
    uint64_t cold_head; /**< The head after the first of those records. */
    size_t burst;       /**< Lines that it expects to write in a row after its next record, or 0. */
    ucs_list_link_t cold_link;               /**< In the interface's cold_eps, or alone. */
    uint64_t block_ends[UCT_MM_BLOCK_QUOTA]; /**< Where the leases of the latest blocks end. */
    unsigned ring_index;
    unsigned block_index;
    unsigned blocks_taken;
    uint64_t last_take;     /**< The interface's block_bytes when it took its latest. */
    uint32_t block_used;    /**< Bytes of the block being filled. */
    uint32_t padding;       /**< Of those, what it has skipped. */
    uint64_t last_clearing; /**< The interface's clearings at its own latest. */

    uint32_t wanted_lines; /**< What the last refused send needed, until there is room for it. */
    uint32_t wanted_bytes;
    bool is_main;       /**< It had a fair share of the traffic when it last cleared ahead. */
    bool is_occasional; /**< It had a small share of the traffic while it filled its last block. */
    bool has_leisure;   /**< It polled for a while between its last two messages in blocks. */
    bool is_ahead;      /**< The receiver had not kept up when it took the current block. */
    bool lacks_block;   /**< The pool had no block for it when it last looked. */
    bool streams;       /**< Copies into blocks go past the caches. */
    bool streams_doubted; /**< The last trial of the two ways to copy disagreed with streams. */
    bool is_cramped;      /**< There was no address space for the whole pool. */
    bool has_view;        /**< Its ring has a mapping of its own. */
    bool has_reservation; /**< Of the ring at ring_index, which it has not yet used. */
    bool may_sleep;       /**< It has announced sleep in the peer's inbox. */

    bool unwatched;       /**< It is lost or cancelled. Guarded by the interface's lock. */
    bool armed_for_block; /**< It was armed for want of a block. Guarded by the same lock. */
    uint64_t armed_limit; /**< Its limit when it was armed, or 0. Guarded by the same lock. */
    uct_mm_peer_t *peer;
    ucs_list_link_t list; /**< In the interface's eps. */
    ucs_mail_t lost_mail;
} uct_mm_ep_t;

static inline uct_mm_ep_t *uct_mm_ep(uct_ep_h ep)
{
    return (uct_mm_ep_t *)ep;
}

static inline uct_mm_iface_t *uct_mm_ep_iface(const uct_mm_ep_t *ep)
{
    return uct_mm_iface(ep->base.super.iface);
}

static inline uct_mm_process_t uct_mm_ep_process(const uct_mm_ep_t *ep)
{
    return ep->inbox.seg->id.process;
}

/** Whether the peer has said that it will read no more. */
static inline bool uct_mm_ep_is_unheard(const uct_mm_ep_t *ep)
{
    return atomic_load(&ep->inbox.header->closed) ||
           ((ep->ring != NULL) && atomic_load(&ep->ring->refused));
}

static inline bool uct_mm_ep_may_stream(const uct_mm_ep_t *ep, size_t length)
{
    return ep->streams && (length >= UCT_MM_STREAM_MIN);
}

/** Learns how far the receiver has got, and returns that position. */
static inline uint64_t uct_mm_ep_take_credit(uct_mm_ep_t *ep)
{
    /* Its reads first, then our writes. Pairs with the release in uct_mm_source_give_credit(). */
    uint64_t consumed = atomic_load_explicit(&ep->ring->consumed, memory_order_acquire);

    ep->limit = consumed + ep->inbox.geometry.ring_lines;
    return consumed;
}

/** Programs repeat themselves, so the next poll that finds nothing makes ready for as much again.
 */
static inline void uct_mm_ep_await_rest(uct_mm_ep_t *ep)
{
    if (ucs_list_is_empty(&ep->cold_link)) {
        ucs_list_add_tail(&uct_mm_ep_iface(ep)->cold_eps, &ep->cold_link);
        ep->expected  = 0;
        ep->cold_head = ep->head;
    }
}

/* mm_ep.c */
ucs_status_t uct_mm_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);

void uct_mm_ep_destroy(uct_ep_h ep);

ucs_status_t uct_mm_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp);

ucs_status_t uct_mm_ep_am_revoke(uct_ep_h ep, uct_am_revoke_cb_t cb, void *arg);

/* mm_claim.c */

/** False if every ring has an owner that still wants it. */
bool uct_mm_ep_reserve_ring(uct_mm_ep_t *ep);

/** Begins to use the reserved ring. UCS_ERR_NO_RESOURCE if the receiver has yet to empty it. */
ucs_status_t uct_mm_ep_claim_ring(uct_mm_ep_t *ep);

void uct_mm_ep_give_up_ring(uct_mm_ep_t *ep);

/* mm_send.c */
ucs_status_t uct_mm_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length);

ucs_status_t uct_mm_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt);

ssize_t uct_mm_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags);

/** The interface has time to spare, so any burst of records has ended. */
void uct_mm_ep_end_burst(uct_mm_ep_t *ep);

/** Whether the send that was last refused would now find room. */
bool uct_mm_ep_has_room(uct_mm_ep_t *ep);

/** The same; and it forgets that send if so, or looks for a closed peer if not. */
bool uct_mm_ep_can_send(uct_base_ep_t *ep);

/* mm_block.c */

/** The most of a block that a message of @a length takes up, wherever it is placed. */
size_t uct_mm_block_footprint(const uct_mm_geometry_t *geometry, size_t length);

/** Whether any block of the pool could be taken now. From any thread. */
bool uct_mm_inbox_has_free_block(const uct_mm_inbox_t *inbox);

/** Makes sure that the current block has @a footprint bytes left. It may yet be taken from us. */
bool uct_mm_ep_find_block(uct_mm_ep_t *ep, size_t footprint);

/** The same, and keeps the block until the record at the head, which must follow, is consumed. */
bool uct_mm_ep_lease_block(uct_mm_ep_t *ep, size_t footprint);

/** Where the next message goes in the current block, so that all but @a prefix bytes are aligned.
 */
size_t uct_mm_ep_block_offset(const uct_mm_ep_t *ep, size_t prefix);

/** Keeps the current block for writes that no record will follow. NULL if it has been taken. */
char *uct_mm_ep_borrow_block(uct_mm_ep_t *ep);

void uct_mm_ep_return_block(uct_mm_ep_t *ep);

/* mm_warm.c */

/** For a block that is about to be used again: now and then, times the two ways to copy on it. */
void uct_mm_ep_try_streaming(uct_mm_ep_t *ep);

/** A message has gone into the current block. */
void uct_mm_ep_expect_another(uct_mm_ep_t *ep, size_t length);

/* mm_event.c */
void uct_mm_ep_nudge(uct_ep_h ep);

/* mm_watch.c */

/** Adds an endpoint that holds its peer to the interface's eps. */
void uct_mm_ep_watch(uct_mm_ep_t *ep);

ucs_status_t uct_mm_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *comp);

bool uct_mm_ep_peer_has_left(uct_ep_h ep);

/** Handles lost_mail: fails the endpoint. */
unsigned uct_mm_ep_report_lost(ucs_mail_t *mail);

/** Has progress report the peer as lost if it has said that it will read no more. */
void uct_mm_ep_check_closed(uct_mm_ep_t *ep);

#endif
