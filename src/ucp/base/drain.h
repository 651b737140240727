/*
 * drain.h - how long to poll for messages that are known to be here, behind whatever came before.
 *
 * Interfaces deliver in order, 32 or more messages for each poll. So a backlog is waited for by its
 * size, and not until it ends: other peers may keep it going for ever.
 */
#ifndef UCP_DRAIN_H
#define UCP_DRAIN_H

#include <stdbool.h>
#include <stddef.h>

#define UCP_DRAIN_MAX_POLLS 1024U

/* A quarter of what a poll delivers, since a move may send the messages to the back again. */
#define UCP_DRAIN_PER_POLL 8

/* It starts as zeros. */
typedef struct {
    unsigned calm_polls;
    unsigned busy_polls;
    unsigned extra_polls; /* for the largest backlog so far */
} ucp_drain_t;

/* Counts a poll, and returns whether to wait for another. The limit is for polls with no backlog.
 */
static inline bool ucp_drain_goes_on(ucp_drain_t *drain, size_t backlog, unsigned limit)
{
    if (backlog == 0) {
        return ++drain->calm_polls < limit;
    }
    if (backlog / UCP_DRAIN_PER_POLL > drain->extra_polls) {
        drain->extra_polls = backlog / UCP_DRAIN_PER_POLL;
    }
    return ++drain->busy_polls < UCP_DRAIN_MAX_POLLS + drain->extra_polls;
}

#endif
