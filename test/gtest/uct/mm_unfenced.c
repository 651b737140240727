/*
 * mm_unfenced.c - a fault for the tests of shared memory, in C because the inbox's format is.
 */
#include <uct/sm/mm/mm_ep.h>

/* Makes both ends of @a tl_ep act as if they had not yet seen that the other may sleep. */
void mm_hide_sleep(uct_ep_h tl_ep)
{
    uct_mm_ep_t *ep = uct_mm_ep(tl_ep);

    atomic_store(&ep->ring->notify, UCT_MM_NOTIFY_NONE);
    atomic_store(&ep->inbox.header->senders_sleep, 0);
}
