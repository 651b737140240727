/*
 * mm_send.c - writing records.
 *
 * An inline send to a polled ring has no fence, no atomic read-modify-write and no call, and the
 * only shared word that it reads is one that hardly ever changes.
 */
#include "mm_ep.h"

#include <ucs/sys/copy.h>
#include <uct/base/uct_iov.h>

#include <stdlib.h>
#include <string.h>

/* Beyond the head, room for a record like the last and so many lines more is kept cleared. */
#define UCT_MM_CLEAR_AHEAD_MIN 8
#define UCT_MM_CLEAR_AHEAD_MAX 24

/* Lines that count as a burst, the most that are cleared for one, and the margin within it. */
#define UCT_MM_BURST_MIN    6
#define UCT_MM_BURST_MAX    64
#define UCT_MM_BURST_MARGIN 1

/* Past so many records with no poll between them, more are likely to follow. */
#define UCT_MM_RUN_RECORDS 2

/* Past so many, a long record goes into a block: a receiver that keeps up takes the ring's lines
 * away as they are written. Short runs from many peers would crowd the pool. */
#define UCT_MM_LONG_RUN_RECORDS 8

/* An endpoint that writes under one in so many of its interface's lines keeps to one page. */
#define UCT_MM_RING_SHARE 16
#define UCT_MM_PAGE_LINES ((UCT_MM_RING_PAGE - sizeof(uct_mm_ring_t)) / UCT_MM_LINE)

/* A record of up to so many lines always goes into the ring. */
#define UCT_MM_SHORT_LINES  8
#define UCT_MM_SHORT_LENGTH (UCT_MM_SHORT_LINES * UCT_MM_LINE - sizeof(uint64_t))

/* Two moves that may overlap cover any length from @a unit to twice that. */
static UCS_F_ALWAYS_INLINE void uct_mm_copy_ends(char *to, const char *from, size_t length,
                                                 size_t unit)
{
    memcpy(to, from, unit);
    memcpy(to + length - unit, from + length - unit, unit);
}

/* For up to 64 bytes, where a call to memcpy would cost more than the copy. */
static UCS_F_ALWAYS_INLINE void uct_mm_copy_small(char *to, const char *from, size_t length)
{
    if (ucs_likely(length >= 8)) {
        if (ucs_likely(length <= 16)) {
            uct_mm_copy_ends(to, from, length, 8);
        } else if (length <= 32) {
            uct_mm_copy_ends(to, from, length, 16);
        } else {
            uct_mm_copy_ends(to, from, length, 32);
        }
    } else if (length >= 4) {
        uct_mm_copy_ends(to, from, length, 4);
    } else if (length > 0) {
        uct_mm_copy_ends(to, from, length, 1);
        to[length / 2] = from[length / 2];
    }
}

static UCS_F_ALWAYS_INLINE void uct_mm_copy(char *to, const char *from, size_t length,
                                            bool is_burst)
{
    if (length <= UCT_MM_LINE) {
        uct_mm_copy_small(to, from, length);
    } else if (is_burst) {
        ucs_copy_in_burst(to, from, length);
    } else {
        ucs_copy(to, from, length);
    }
}

/* The receiver may be polling these lines, so each is finished before the next is begun. */
static UCS_F_ALWAYS_INLINE void uct_mm_copy_lines(char *to, const char *from, size_t length)
{
    if (length > UCT_MM_SHORT_LINES * UCT_MM_LINE) {
        ucs_copy(to, from, length);
        return;
    }

    for (; length > UCT_MM_LINE; length -= UCT_MM_LINE, to += UCT_MM_LINE, from += UCT_MM_LINE) {
        memcpy(to, from, UCT_MM_LINE);
        atomic_signal_fence(memory_order_seq_cst); /* or the compiler makes one call of the loop */
    }
    uct_mm_copy_small(to, from, length);
}

static UCS_F_ALWAYS_INLINE uct_mm_line_t *uct_mm_ep_line(uct_mm_ep_t *ep, uint64_t position)
{
    return uct_mm_ring_line(&ep->inbox, ep->ring, position);
}

/* The line after the record must be free too, since its first word may need clearing. */
static UCS_F_ALWAYS_INLINE bool uct_mm_ep_knows_of_room(const uct_mm_ep_t *ep, size_t lines)
{
    return ep->head + lines < ep->limit;
}

/* A longer record is quicker than a block too, but a burst of them would fill the ring at once. */
static bool uct_mm_ep_has_room_to_spare(const uct_mm_ep_t *ep, size_t lines)
{
    return uct_mm_ep_knows_of_room(ep, lines + ep->inbox.geometry.ring_lines / 4);
}

static void uct_mm_ep_notify(uct_mm_ep_t *ep)
{
    /* Pairs with the receiver's fence between arming, or taking the doorbell, and looking. */
    uct_mm_fence();
    if (atomic_load(&ep->ring->notify) == UCT_MM_NOTIFY_DOORBELL) {
        uct_mm_ring_set_add(&ep->inbox.header->doorbell, ep->ring_index);
    }
    uct_mm_inbox_wake(&ep->inbox, uct_mm_ep_iface(ep)->signal_fd);
}

/* The processor may load the word before the record is visible. A receiver that sleeps finds such a
 * record by uct_mm_iface_recheck(), and one that polls by uct_mm_iface_sweep(). */
static UCS_F_ALWAYS_INLINE bool uct_mm_ep_must_notify(uct_mm_ep_t *ep)
{
    atomic_signal_fence(memory_order_seq_cst);
    return atomic_load_explicit(&ep->ring->notify, memory_order_relaxed) != UCT_MM_NOTIFY_NONE;
}

/* Ends the lap, unless that would leave under half a page until the receiver next polls. */
static void uct_mm_ep_rewind(uct_mm_ep_t *ep)
{
    uint64_t next = uct_mm_next_lap(&ep->inbox, ep->head);

    uct_mm_ep_take_credit(ep);
    if (ep->limit < next + UCT_MM_PAGE_LINES / 2) {
        return;
    }

    /* The clearing first, then the record. Pairs with the acquire in uct_mm_source_peek(). */
    atomic_store_explicit(&uct_mm_ep_line(ep, next)->header, 0, memory_order_relaxed);
    atomic_store_explicit(&uct_mm_ep_line(ep, ep->head)->header,
                          uct_mm_record(ep->head, 0, 0) | UCT_MM_RECORD_REWIND,
                          memory_order_release);
    ep->head    = next;
    ep->cleared = next + 1;
    if (uct_mm_ep_must_notify(ep)) {
        uct_mm_ep_notify(ep);
    }
}

/* With many peers, whole rings would be most of a host's memory. Returns how many lines to clear.
 */
static size_t uct_mm_ep_keep_to_page(uct_mm_ep_t *ep, size_t count, size_t last_lines)
{
    uint64_t clearings = ++uct_mm_ep_iface(ep)->clearings;
    size_t offset      = ep->head & (ep->inbox.geometry.ring_lines - 1);

    ep->is_main = clearings - ep->last_clearing <= UCT_MM_RING_SHARE;
    if (!ep->is_main && (offset < UCT_MM_PAGE_LINES) && (offset + count > UCT_MM_PAGE_LINES)) {
        if (offset + last_lines + UCT_MM_CLEAR_AHEAD_MIN <= UCT_MM_PAGE_LINES) {
            return UCT_MM_PAGE_LINES - offset;
        }
        uct_mm_ep_rewind(ep);
    }
    ep->last_clearing = clearings;
    return count;
}

/* Stores that follow each other this closely fetch their lines from the receiver's cache in
 * parallel, and while nobody is waiting. Each record's own stores would fetch them one by one. */
static void uct_mm_ep_clear_ahead(uct_mm_ep_t *ep, size_t last_lines)
{
    size_t wanted = last_lines + UCT_MM_CLEAR_AHEAD_MAX;

    ep->margin = UCT_MM_CLEAR_AHEAD_MIN;
    if (ep->burst != 0) {
        wanted      = ucs_max(wanted, last_lines + ep->burst + UCT_MM_BURST_MARGIN + 1);
        ep->margin  = UCT_MM_BURST_MARGIN;
        ep->cleared = ep->head + 1;
        ep->burst   = 0;
    }

    /* A ring that has hardly been used should not touch more pages. */
    size_t count = uct_mm_ep_keep_to_page(ep, ucs_min(wanted, 2 * ep->head), last_lines);

    if (!uct_mm_ep_has_room_to_spare(ep, count)) {
        uct_mm_ep_take_credit(ep);
    }

    uint64_t end         = ucs_min(ep->head + count, ep->limit);
    uct_mm_line_t *lines = ep->ring->lines;
    uint64_t mask        = ep->inbox.geometry.ring_lines - 1;
    uint64_t position    = ep->cleared;

    for (; position < end; ++position) {
        atomic_store_explicit(&lines[position & mask].header, 0, memory_order_relaxed);
    }
    ep->cleared = position;
}

/*
 * The receiver's prefetcher takes the cleared lines that follow what it has read. So those for
 * another burst are cleared again, all at once, when its first record has gone.
 */
void uct_mm_ep_end_burst(uct_mm_ep_t *ep)
{
    /* A ring that shares the traffic with many has to keep to its page. */
    if ((ep->head >= ep->cold_head + UCT_MM_BURST_MIN) && ep->is_main) {
        ep->burst  = ucs_min(ep->head - ep->cold_head, UCT_MM_BURST_MAX);
        ep->margin = ep->inbox.geometry.ring_lines;
    }
}

static UCS_F_ALWAYS_INLINE bool uct_mm_ep_must_clear_ahead(const uct_mm_ep_t *ep, size_t last_lines)
{
    return ep->cleared < ep->head + last_lines + ep->margin;
}

static UCS_F_NOINLINE ucs_status_t uct_mm_ep_follow_up(uct_mm_ep_t *ep, size_t lines)
{
    if (uct_mm_ep_must_notify(ep)) {
        uct_mm_ep_notify(ep);
    }
    if (uct_mm_ep_must_clear_ahead(ep, lines)) {
        uct_mm_ep_clear_ahead(ep, lines);
        uct_mm_ep_await_rest(ep);
    }
    return UCS_OK;
}

/* Takes @a lines at the head, and sees to it that what follows them cannot pass for a record. */
static UCS_F_ALWAYS_INLINE uct_mm_line_t *uct_mm_ep_begin_record(uct_mm_ep_t *ep, size_t lines)
{
    uint64_t next = ep->head + lines;

    if (ucs_unlikely(next >= ep->cleared)) {
        atomic_store_explicit(&uct_mm_ep_line(ep, next)->header, 0, memory_order_relaxed);
        ep->cleared = next + 1;
    }
    return uct_mm_ep_line(ep, ep->head);
}

/*
 * A receiver that keeps up has taken the next lines. A caller that stores much between two records
 * fills the processor's store queue, and would then wait for each of those lines in turn.
 */
static UCS_F_ALWAYS_INLINE void uct_mm_ep_fetch_ahead(uct_mm_ep_t *ep)
{
    uint64_t polls = uct_mm_ep_iface(ep)->polls;

    if (polls != ep->run_polls) {
        ep->run_polls = polls;
        ep->run       = 1;
    } else if (++ep->run > UCT_MM_RUN_RECORDS) {
        ucs_prefetch_to_write(uct_mm_ep_line(ep, ep->head));
        ucs_prefetch_to_write(uct_mm_ep_line(ep, ep->head + 1));
    }
}

static UCS_F_ALWAYS_INLINE ucs_status_t uct_mm_ep_publish(uct_mm_ep_t *ep, uct_mm_line_t *line,
                                                          uint8_t id, size_t inline_length,
                                                          size_t lines, uint64_t flags)
{
    uint64_t record = uct_mm_record(ep->head, id, inline_length) | flags |
                      (((ep->revocable_ids >> id) & 1) * UCT_MM_RECORD_REVOCABLE);

    /* The message first, then its header. Pairs with the acquire in uct_mm_source_peek(). */
    atomic_store_explicit(&line->header, record, memory_order_release);
    ep->head += lines;
    uct_mm_ep_fetch_ahead(ep);

    if (ucs_unlikely(uct_mm_ep_must_notify(ep) || uct_mm_ep_must_clear_ahead(ep, lines))) {
        return uct_mm_ep_follow_up(ep, lines);
    }
    return UCS_OK;
}

static UCS_F_ALWAYS_INLINE void uct_mm_ep_account(uct_mm_ep_t *ep, uint8_t id, const void *data,
                                                  size_t length)
{
    uct_base_iface_t *iface = &uct_mm_ep_iface(ep)->base;

    uct_iface_trace_am(iface, UCT_AM_TRACE_TYPE_SEND, id, data, length);
    uct_iface_count_op(iface, UCT_STAT_AM, length);
}

static ucs_status_t uct_mm_ep_find_lines(uct_mm_ep_t *ep, size_t lines)
{
    if (ucs_unlikely(ep->ring == NULL)) {
        return uct_mm_ep_claim_ring(ep);
    }

    uct_mm_ep_take_credit(ep);
    return uct_mm_ep_knows_of_room(ep, lines) ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

/* Finds @a lines in the ring and, unless @a footprint is 0, leases that much of a block. */
static UCS_F_ALWAYS_INLINE ucs_status_t uct_mm_ep_reserve(uct_mm_ep_t *ep, size_t lines,
                                                          size_t footprint)
{
    ucs_status_t status =
        uct_mm_ep_knows_of_room(ep, lines) ? UCS_OK : uct_mm_ep_find_lines(ep, lines);

    if ((status == UCS_OK) && (footprint != 0) && !uct_mm_ep_lease_block(ep, footprint)) {
        status = UCS_ERR_NO_RESOURCE;
    }
    if (ucs_unlikely(status == UCS_ERR_NO_RESOURCE)) {
        ep->wanted_lines = lines;
        ep->wanted_bytes = footprint;
        ucs_list_del_init(&ep->cold_link); /* A stream has no time to spare. */
        uct_iface_count(&uct_mm_ep_iface(ep)->base, UCT_STAT_QUEUE_FULL, 1);
        uct_mm_ep_check_closed(ep);
    }
    return status;
}

bool uct_mm_ep_has_room(uct_mm_ep_t *ep)
{
    return (ep->wanted_lines == 0) ||
           ((uct_mm_ep_find_lines(ep, ep->wanted_lines) == UCS_OK) &&
            ((ep->wanted_bytes == 0) || uct_mm_ep_find_block(ep, ep->wanted_bytes)));
}

bool uct_mm_ep_can_send(uct_base_ep_t *base_ep)
{
    uct_mm_ep_t *ep = uct_mm_ep(&base_ep->super);

    if (!uct_mm_ep_has_room(ep)) {
        uct_mm_ep_check_closed(ep);
        return false;
    }

    ep->wanted_lines = 0;
    return true;
}

static char *uct_mm_ep_block_data(uct_mm_ep_t *ep, size_t offset)
{
    return uct_mm_block(&ep->inbox, ep->block_index) + offset;
}

static void uct_mm_ep_publish_block(uct_mm_ep_t *ep, uint8_t id, size_t offset, size_t length)
{
    uct_mm_line_t *line = uct_mm_ep_begin_record(ep, 1);

    uct_mm_ep_account(ep, id, uct_mm_ep_block_data(ep, offset), length);
    ep->block_used = ucs_align_up(offset + length, UCT_MM_LINE);
    uct_mm_ep_iface(ep)->block_bytes += length;
    atomic_store_explicit(&line->extent, uct_mm_extent(ep->block_index, offset, length),
                          memory_order_relaxed);
    uct_mm_ep_publish(ep, line, id, 0, 1, UCT_MM_RECORD_BLOCK);
    uct_mm_ep_expect_another(ep, length);
}

static UCS_F_ALWAYS_INLINE void uct_mm_gather(char *to, const uct_iov_t *iov, size_t iovcnt,
                                              bool is_burst)
{
    for (size_t i = 0; i < iovcnt; ++i) {
        uct_mm_copy(to, iov[i].buffer, uct_iov_length(&iov[i]), is_burst);
        to += uct_iov_length(&iov[i]);
    }
}

static bool uct_mm_ep_streams(const uct_mm_ep_t *ep, size_t length)
{
    return uct_mm_ep_may_stream(ep, length) && (length > ep->warmed);
}

static bool uct_mm_ep_is_in_long_run(const uct_mm_ep_t *ep)
{
    return (ep->run_polls == uct_mm_ep_iface(ep)->polls) && (ep->run >= UCT_MM_LONG_RUN_RECORDS);
}

static bool uct_mm_ep_prefers_ring(const uct_mm_ep_t *ep, size_t length)
{
    size_t lines = uct_mm_lines(length);

    return (length <= ep->max_inline) && !uct_mm_ep_may_stream(ep, length) &&
           ((lines <= UCT_MM_SHORT_LINES) ||
            (!uct_mm_ep_is_in_long_run(ep) && uct_mm_ep_has_room_to_spare(ep, lines)));
}

static UCS_F_ALWAYS_INLINE void uct_mm_ep_fill_block(uct_mm_ep_t *ep, uint8_t id, size_t offset,
                                                     const uct_iov_t *iov, size_t iovcnt,
                                                     size_t length)
{
    if (uct_mm_ep_streams(ep, length)) {
        uct_mm_stream_gather(uct_mm_ep_block_data(ep, offset), iov, iovcnt);
    } else {
        uct_mm_gather(uct_mm_ep_block_data(ep, offset), iov, iovcnt,
                      ep->last_fill == uct_mm_ep_iface(ep)->polls);
    }
    uct_mm_ep_publish_block(ep, id, offset, length);
}

/* Any message, in any state of the endpoint. */
static UCS_F_NOINLINE ucs_status_t uct_mm_ep_send(uct_mm_ep_t *ep, uint8_t id, const uct_iov_t *iov,
                                                  size_t iovcnt)
{
    size_t length = uct_iov_total_length(iov, iovcnt);
    ucs_status_t status =
        uct_ep_check_am(&ep->base.super, id, length, uct_mm_ep_iface(ep)->seg_size);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    if (uct_mm_ep_prefers_ring(ep, length)) {
        size_t lines = uct_mm_lines(length);

        status = uct_mm_ep_reserve(ep, lines, 0);
        if (ucs_likely(status == UCS_OK)) {
            uct_mm_line_t *line = uct_mm_ep_begin_record(ep, lines);

            uct_mm_gather((char *)line + offsetof(uct_mm_line_t, data), iov, iovcnt, false);
            uct_mm_ep_account(ep, id, line->data, length);
            uct_mm_ep_publish(ep, line, id, length, lines, 0);
        }
        return status;
    }

    status = uct_mm_ep_reserve(ep, 1, uct_mm_block_footprint(&ep->inbox.geometry, length));
    if (ucs_likely(status == UCS_OK)) {
        size_t offset = uct_mm_ep_block_offset(ep, (iovcnt > 1) ? uct_iov_length(iov) : 0);

        uct_mm_ep_fill_block(ep, id, offset, iov, iovcnt, length);
    }
    return status;
}

static UCS_F_ALWAYS_INLINE bool uct_mm_ep_is_open(const uct_mm_ep_t *ep, uint8_t id)
{
    return (id < UCT_AM_ID_MAX) && (ep->base.gate == UCS_OK);
}

/* The commonest case by far: the message fits one line, and nothing stands in its way. */
static UCS_F_ALWAYS_INLINE bool uct_mm_ep_can_send_line(uct_mm_ep_t *ep, uint8_t id, size_t length)
{
    return (length <= UCT_MM_LINE_DATA) && (length <= ep->max_inline) &&
           uct_mm_ep_is_open(ep, id) && uct_mm_ep_knows_of_room(ep, 1);
}

static UCS_F_ALWAYS_INLINE ucs_status_t uct_mm_ep_send_line(uct_mm_ep_t *ep, uint8_t id,
                                                            const void *header,
                                                            size_t header_length,
                                                            const void *payload, size_t length)
{
    uct_mm_line_t *line = uct_mm_ep_begin_record(ep, 1);

    uct_mm_copy_small(line->data, header, header_length);
    uct_mm_copy_small(line->data + header_length, payload, length);
    uct_mm_ep_account(ep, id, line->data, header_length + length);
    return uct_mm_ep_publish(ep, line, id, header_length + length, 1, 0);
}

/* The receiver polls the first line, and would take it away between a first store and the last. */
static UCS_F_ALWAYS_INLINE ucs_status_t uct_mm_ep_send_lines(uct_mm_ep_t *ep, uint8_t id,
                                                             const void *header,
                                                             size_t header_length,
                                                             const char *payload, size_t length)
{
    size_t lines        = uct_mm_lines(header_length + length);
    size_t first        = UCT_MM_LINE_DATA - header_length;
    uct_mm_line_t *line = uct_mm_ep_begin_record(ep, lines);

    uct_mm_copy_lines((char *)(line + 1), payload + first, length - first);
    uct_mm_copy_small(line->data, header, header_length);
    uct_mm_copy_small(line->data + header_length, payload, first);
    uct_mm_ep_account(ep, id, line->data, header_length + length);
    return uct_mm_ep_publish(ep, line, id, header_length + length, lines, 0);
}

static UCS_F_ALWAYS_INLINE ucs_status_t uct_mm_ep_send_pair(uct_mm_ep_t *ep, uint8_t id,
                                                            const void *header,
                                                            size_t header_length,
                                                            const void *payload, size_t length)
{
    size_t total = header_length + length;

    ucs_assert(header_length <= UCT_MM_LINE_DATA);
    if ((total > UCT_MM_LINE_DATA) && uct_mm_ep_is_open(ep, id) &&
        uct_mm_ep_prefers_ring(ep, total) && uct_mm_ep_knows_of_room(ep, uct_mm_lines(total))) {
        return uct_mm_ep_send_lines(ep, id, header, header_length, payload, length);
    }

    const uct_iov_t iov[] = {{.buffer = (void *)header, .length = header_length, .count = 1},
                             {.buffer = (void *)payload, .length = length, .count = 1}};
    return uct_mm_ep_send(ep, id, iov, 2);
}

/* These two are out of line, so that the one-line way needs few registers. */
static UCS_F_NOINLINE ucs_status_t uct_mm_ep_send_short(uct_mm_ep_t *ep, uint8_t id,
                                                        uint64_t header, const void *payload,
                                                        size_t length)
{
    return uct_mm_ep_send_pair(ep, id, &header, sizeof(header), payload, length);
}

static UCS_F_NOINLINE ucs_status_t uct_mm_ep_send_iov_pair(uct_mm_ep_t *ep, uint8_t id,
                                                           const uct_iov_t *iov)
{
    return uct_mm_ep_send_pair(ep, id, iov[0].buffer, uct_iov_length(&iov[0]), iov[1].buffer,
                               uct_iov_length(&iov[1]));
}

/*
 * Joins the leading buffers into a header, or else all of a short message, so that its first line
 * can be written last.
 */
static UCS_F_NOINLINE ucs_status_t uct_mm_ep_send_joined(uct_mm_ep_t *ep, uint8_t id,
                                                         const uct_iov_t *iov, size_t iovcnt)
{
    char joined[UCT_MM_SHORT_LENGTH];

    if (iovcnt == 0) {
        return uct_mm_ep_send(ep, id, iov, iovcnt);
    }

    const char *payload  = iov[iovcnt - 1].buffer;
    size_t length        = uct_iov_length(&iov[iovcnt - 1]);
    size_t header_length = uct_iov_total_length(iov, iovcnt - 1);
    size_t total         = header_length + length;

    if (header_length <= UCT_MM_LINE_DATA) {
        uct_mm_gather(joined, iov, iovcnt - 1, false);
    } else if (total <= sizeof(joined)) {
        uct_mm_gather(joined, iov, iovcnt, false);
        payload       = joined;
        length        = total;
        header_length = 0;
    } else {
        return uct_mm_ep_send(ep, id, iov, iovcnt);
    }
    return uct_mm_ep_can_send_line(ep, id, total)
               ? uct_mm_ep_send_line(ep, id, joined, header_length, payload, length)
               : uct_mm_ep_send_pair(ep, id, joined, header_length, payload, length);
}

ucs_status_t uct_mm_ep_am_short(uct_ep_h tl_ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    if (ucs_likely(uct_mm_ep_can_send_line(ep, id, sizeof(header) + length))) {
        return uct_mm_ep_send_line(ep, id, &header, sizeof(header), payload, length);
    }
    return uct_mm_ep_send_short(ep, id, header, payload, length);
}

ucs_status_t uct_mm_ep_am_short_iov(uct_ep_h tl_ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    if ((iovcnt == 1) && uct_mm_ep_can_send_line(ep, id, uct_iov_length(iov))) {
        return uct_mm_ep_send_line(ep, id, NULL, 0, iov->buffer, uct_iov_length(iov));
    }
    if ((iovcnt != 2) || ucs_unlikely(uct_iov_length(iov) > UCT_MM_LINE_DATA)) {
        return uct_mm_ep_send_joined(ep, id, iov, iovcnt);
    }

    size_t header_length = uct_iov_length(&iov[0]), length = uct_iov_length(&iov[1]);
    if (ucs_likely(uct_mm_ep_can_send_line(ep, id, header_length + length))) {
        return uct_mm_ep_send_line(ep, id, iov[0].buffer, header_length, iov[1].buffer, length);
    }
    return uct_mm_ep_send_iov_pair(ep, id, iov);
}

/* Where to pack so that the result can be streamed, or NULL to pack into the block. */
static char *uct_mm_ep_stage(uct_mm_ep_t *ep, size_t max_length)
{
    uct_mm_iface_t *iface = uct_mm_ep_iface(ep);

    if (!uct_mm_ep_streams(ep, max_length)) {
        return NULL;
    }
    if (iface->stage == NULL) {
        iface->stage = malloc(iface->seg_size);
    }
    return iface->stage;
}

/* The room is found first, since what has been packed cannot be packed again. */
static ssize_t uct_mm_ep_pack_into_ring(uct_mm_ep_t *ep, uint8_t id, uct_pack_callback_t pack_cb,
                                        void *arg, size_t max_length)
{
    char packed[UCT_MM_SHORT_LENGTH];
    ucs_status_t status = uct_mm_ep_reserve(ep, uct_mm_lines(max_length), 0);

    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    size_t length = pack_cb(packed, arg);
    ucs_assert_always(length <= ucs_min(max_length, sizeof(packed)));
    if (length <= UCT_MM_LINE_DATA) {
        uct_mm_ep_send_line(ep, id, NULL, 0, packed, length);
    } else {
        uct_mm_ep_send_lines(ep, id, NULL, 0, packed, length);
    }
    return length;
}

ssize_t uct_mm_ep_am_bcopy(uct_ep_h tl_ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);
    size_t max_length =
        ucs_min((flags >> UCT_SEND_BOUND_SHIFT) ?: SIZE_MAX, uct_mm_ep_iface(ep)->seg_size);
    ucs_status_t status = uct_ep_check_am(tl_ep, id, 0, 0);

    if ((status == UCS_OK) &&
        (max_length <= ucs_min((size_t)ep->max_inline, UCT_MM_SHORT_LENGTH))) {
        return uct_mm_ep_pack_into_ring(ep, id, pack_cb, arg, max_length);
    }
    if (ucs_likely(status == UCS_OK)) {
        status = uct_mm_ep_reserve(ep, 1, uct_mm_block_footprint(&ep->inbox.geometry, max_length));
    }
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    size_t offset = uct_mm_ep_block_offset(ep, 0);
    char *stage   = uct_mm_ep_stage(ep, max_length);
    size_t length = pack_cb(stage ?: uct_mm_ep_block_data(ep, offset), arg);

    if (stage != NULL) {
        uct_mm_ep_fill_block(
            ep, id, offset, &(uct_iov_t){.buffer = stage, .length = length, .count = 1}, 1, length);
    } else {
        uct_mm_ep_publish_block(ep, id, offset, length);
    }
    return length;
}
