/*
 * pace.h - lets a loop of quick progress calls skip most readings of the clock, which cost more.
 *
 * Only a run of quick calls as long as the stretch that is skipped earns that. So a program that
 * polls in bursts and computes in between has the clock read in every burst.
 */
#ifndef UCP_PACE_H
#define UCP_PACE_H

#include <ucs/time/time_def.h>

#include <stdbool.h>

#define UCP_PACE_STRETCH  16U
#define UCP_PACE_QUICK_NS 2000UL /* from one call to the next */

/* All zeros at first. */
typedef struct {
    ucs_time_t last_look;
    unsigned num_quick; /* calls in a row, up to a stretch */
    unsigned num_blind; /* calls that are still to skip the clock */
} ucp_pace_t;

/* Counts a call. If this returns false, read the clock and report it. */
static inline bool ucp_pace_skips(ucp_pace_t *pace)
{
    bool skips = pace->num_blind > 0;

    pace->num_blind -= skips;
    return skips;
}

static inline void ucp_pace_look(ucp_pace_t *pace, ucs_time_t now)
{
    unsigned calls = (pace->num_quick == UCP_PACE_STRETCH) ? UCP_PACE_STRETCH : 1;

    if (now - pace->last_look >= calls * UCP_PACE_QUICK_NS) {
        pace->num_quick = 0;
    } else if ((pace->num_quick == UCP_PACE_STRETCH) || (++pace->num_quick == UCP_PACE_STRETCH)) {
        pace->num_blind = UCP_PACE_STRETCH - 1;
    }
    pace->last_look = now;
}

#endif
