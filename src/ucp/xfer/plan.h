/*
 * plan.h - which bytes of a transfer are missing, and who is to move them, as a pure state machine.
 *
 * Each missing byte is with one mover, or with none yet. A mover starts a range, lands it from the
 * front, or gives back what it has not begun. The way of a transfer is a policy over the movers,
 * and pushing is what every way falls back on.
 */
#ifndef UCP_PLAN_H
#define UCP_PLAN_H

#include <ucp/base/states.h>

typedef enum {
    UCP_WAY_COPY,  /* the sender pushes it all, so both processors copy at once */
    UCP_WAY_SPLIT, /* the receiver reads from the front while the sender writes from the back */
    UCP_WAY_PULL,  /* the receiver reads it all */
    UCP_WAY_EVICT, /* the same by a mapping, and it leaves none of the source in a cache */
    UCP_WAY_RDMA,
    UCP_WAY_WRITE, /* the sender writes it all */
    UCP_WAY_FILL   /* the same from the front, so that either side may be scattered */
} ucp_way_t;

typedef struct {
    ucp_mover_t mover; /* UCP_MOVER_NONE if there is nothing to start */
    ucp_range_t range;
} ucp_move_t;

static inline size_t ucp_range_length(ucp_range_t range)
{
    return range.end - range.start;
}

/* usable has a bit for each mover that may work on it besides UCP_MOVER_PUSH. */
void ucp_plan_init(ucp_plan_t *plan, size_t length, unsigned usable);

/* The way may change while bytes are under way, as when this side takes over from a silent peer. */
void ucp_plan_set_way(ucp_plan_t *plan, ucp_way_t way);

/* What to hand next to a mover that works by itself. A write is given at most piece bytes. */
ucp_move_t ucp_plan_next(const ucp_plan_t *plan, size_t piece);
void ucp_plan_start(ucp_plan_t *plan, ucp_move_t move);

/* At most piece bytes that this side could read now, also of those that are to be pushed. */
ucp_range_t ucp_plan_next_read(const ucp_plan_t *plan, size_t piece);

/*
 * A mover has delivered a range. Narrows it to the bytes that were still missing, which a late push
 * may find to be none. Returns false, changing nothing, if it skips bytes that the mover has.
 */
bool ucp_plan_land(ucp_plan_t *plan, ucp_mover_t mover, ucp_range_t *range);

/* The mover will not move what it has left. */
void ucp_plan_give_back(ucp_plan_t *plan, ucp_mover_t mover);

/* The mover gets no more of this transfer. What it has already stays with it. */
void ucp_plan_ban(ucp_plan_t *plan, ucp_mover_t mover);

/* No more bytes are wanted. The plan is done once nobody can still be writing into the buffer. */
void ucp_plan_abandon(ucp_plan_t *plan);

bool ucp_plan_is_done(const ucp_plan_t *plan);

/* What the receiver can do for a transfer that is not done. */
typedef enum {
    UCP_PLAN_READS,           /* this side has bytes to read */
    UCP_PLAN_HELPS,           /* it may read or take back what was left for the sender to write */
    UCP_PLAN_COULD_READ,      /* it could read what the sender is to push */
    UCP_PLAN_COULD_TAKE_BACK, /* it could read what the sender is to write */
    UCP_PLAN_WAITS
} ucp_plan_role_t;

ucp_plan_role_t ucp_plan_role(const ucp_plan_t *plan);

static inline bool ucp_plan_has(const ucp_plan_t *plan, ucp_mover_t mover)
{
    return plan->missing[mover].start < plan->missing[mover].end;
}

#endif
