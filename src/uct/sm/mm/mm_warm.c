/*
 * mm_warm.c - makes a sender's next copy into a block cheap: it places the message, fetches its
 * lines ahead, and chooses whether to store past the caches. None of it changes what arrives.
 */
#include "mm_ep.h"

#include <ucs/sys/copy.h>

/* How many blocks a sender fills between two trials of the ways to copy. The first comes sooner. */
#define UCT_MM_TRIAL_PERIOD 64

/* A processor prefetches up to the end of a page. A message this long is worth one of its own. */
#define UCT_MM_OWN_PAGE_MIN (UCT_MM_BLOCK_ALIGN / 4)

/* Warming would hold up a message that comes within so many polls, as in a tight exchange. */
#define UCT_MM_WARM_POLLS 48

/* Where streaming is faster, lines come so slowly that warming more would outlast the wait. */
#define UCT_MM_WARM_FAR_MAX (9 * UCS_KBYTE)

/* An interrupt can spoil one trial, so it takes two in a row to change the way of copying. */
void uct_mm_ep_try_streaming(uct_mm_ep_t *ep)
{
    if ((uct_mm_ep_iface(ep)->nontemporal != UCS_TRY) ||
        (!ep->streams_doubted &&
         (ep->blocks_taken % UCT_MM_TRIAL_PERIOD != UCT_MM_TRIAL_PERIOD / 2 + 1))) {
        return;
    }

    char *block = uct_mm_ep_borrow_block(ep);
    if (block != NULL) {
        bool faster = uct_mm_stream_is_faster(block, ep->streams);

        uct_mm_ep_return_block(ep);
        ep->streams         = ep->streams_doubted ? faster : ep->streams;
        ep->streams_doubted = faster != ep->streams;
    }
}

/*
 * Or the receiver, as it reads the last message, would take the next one's lines too. One that is
 * behind needs the room more.
 */
static void uct_mm_ep_turn_page(uct_mm_ep_t *ep, size_t length)
{
    if ((length >= UCT_MM_OWN_PAGE_MIN) && !ep->is_occasional && !ep->is_ahead) {
        uint32_t rest = -ep->block_used % UCT_MM_BLOCK_ALIGN;

        ep->block_used += rest;
        ep->padding += rest;
    }
}

/* Renewing the lease waits for the last message's stores, so the next one's lines are asked for
 * first. A longer copy does better without that. */
static void uct_mm_ep_fetch_next(uct_mm_ep_t *ep, size_t length)
{
    char *block = uct_mm_block(&ep->inbox, ep->block_index);
    size_t end  = ucs_min(ep->block_used + length + UCT_MM_LINE, ep->inbox.geometry.block_size);

    if ((length >= UCS_COPY_LONG) || uct_mm_ep_may_stream(ep, length)) {
        return;
    }
    for (size_t offset = ep->block_used; offset < end; offset += UCT_MM_LINE) {
        ucs_prefetch_to_write(block + offset);
    }
}

void uct_mm_ep_expect_another(uct_mm_ep_t *ep, size_t length)
{
    uint64_t polls = uct_mm_ep_iface(ep)->polls;

    uct_mm_ep_await_rest(ep);
    ep->expected += length + UCT_MM_LINE;
    ep->warmed -= ucs_min(ep->warmed, length);
    if (polls == ep->last_fill) {
        uct_mm_ep_fetch_next(ep, length);
        return;
    }
    ep->has_leisure = polls - ep->last_fill >= UCT_MM_WARM_POLLS;
    ep->last_fill   = polls;
    uct_mm_ep_turn_page(ep, length);
}

/* Fetching the lines is most of the cost of a copy into a block. So write to each now, while the
 * receiver is busy with the last message. */
void uct_mm_iface_warm_block(uct_mm_iface_t *iface)
{
    uct_mm_ep_t *ep = ucs_list_head(&iface->cold_eps, uct_mm_ep_t, cold_link);
    size_t length   = ucs_min(ep->expected, iface->seg_size);

    ucs_list_del_init(&ep->cold_link);
    if ((length > 0) && !ep->has_leisure && (iface->polls - ep->last_fill < UCT_MM_WARM_POLLS)) {
        ucs_list_add_tail(&iface->cold_eps, &ep->cold_link);
        return;
    }
    uct_mm_ep_end_burst(ep);
    if (ep->is_occasional || (length == 0) ||
        (ep->streams && (ep->expected > UCT_MM_WARM_FAR_MAX))) {
        return;
    }

    uct_mm_ep_turn_page(ep, length);

    size_t footprint     = uct_mm_block_footprint(&ep->inbox.geometry, length);
    volatile char *block = uct_mm_ep_find_block(ep, footprint) ? uct_mm_ep_borrow_block(ep) : NULL;
    if (block == NULL) {
        return;
    }

    size_t end = ep->block_used + length + UCT_MM_LINE;
    for (size_t offset = ep->block_used; offset < end; offset += UCT_MM_LINE) {
        block[offset] = 0;
    }
    ep->warmed = length;
    uct_mm_ep_return_block(ep);
}
