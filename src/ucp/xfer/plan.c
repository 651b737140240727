/*
 * plan.c - see plan.h.
 *
 * Reads, pushes and the writes of UCP_WAY_FILL take from the front of the unassigned bytes, and
 * other writes from their back. So those bytes are always one range, and a buffer that must be
 * filled in order is, as long as its plan has no writes from the back.
 */
#include <ucp/xfer/plan.h>

#include <ucs/debug/assert.h>
#include <ucs/sys/math.h>

static bool ucp_plan_may_use(const ucp_plan_t *plan, ucp_mover_t mover)
{
    return plan->usable & UCS_BIT(mover);
}

void ucp_plan_init(ucp_plan_t *plan, size_t length, unsigned usable)
{
    *plan = (ucp_plan_t){.missing[UCP_MOVER_NONE] = {0, length},
                         .split                   = length,
                         .way                     = UCP_WAY_COPY,
                         .usable                  = usable | UCS_BIT(UCP_MOVER_PUSH)};
}

void ucp_plan_set_way(ucp_plan_t *plan, ucp_way_t way)
{
    const ucp_range_t *free = &plan->missing[UCP_MOVER_NONE];

    plan->way = way;
    if (way == UCP_WAY_SPLIT) {
        plan->split = free->start + ucs_div_round_up(ucp_range_length(*free), 2);
    }
}

/* The mover that the way counts on to take what nobody else has. */
static ucp_mover_t ucp_plan_main_mover(const ucp_plan_t *plan)
{
    static const ucp_mover_t movers[] = {
        [UCP_WAY_COPY] = UCP_MOVER_PUSH, [UCP_WAY_SPLIT] = UCP_MOVER_READ,
        [UCP_WAY_PULL] = UCP_MOVER_READ, [UCP_WAY_EVICT] = UCP_MOVER_READ,
        [UCP_WAY_RDMA] = UCP_MOVER_RDMA, [UCP_WAY_WRITE] = UCP_MOVER_WRITE,
        [UCP_WAY_FILL] = UCP_MOVER_WRITE};
    ucp_mover_t mover = movers[plan->way];

    if ((mover == UCP_MOVER_WRITE) && !ucp_plan_may_use(plan, mover)) {
        mover = UCP_MOVER_READ;
    }
    return ucp_plan_may_use(plan, mover) ? mover : UCP_MOVER_PUSH;
}

ucp_move_t ucp_plan_next(const ucp_plan_t *plan, size_t piece)
{
    ucp_range_t free  = plan->missing[UCP_MOVER_NONE];
    ucp_mover_t chief = ucp_plan_main_mover(plan);
    size_t floor      = ucs_max(plan->split, free.start);

    /* A write may yet be given back, and one request for a push is to cover all. */
    if (!ucp_plan_has(plan, UCP_MOVER_NONE) || ucp_plan_has(plan, UCP_MOVER_WRITE)) {
        return (ucp_move_t){.mover = UCP_MOVER_NONE};
    }
    if (chief == UCP_MOVER_WRITE) {
        size_t length = ucs_min(ucp_range_length(free), piece);
        size_t start  = (plan->way == UCP_WAY_FILL) ? free.start : free.end - length;

        return (ucp_move_t){chief, {start, start + length}};
    }
    if (chief != UCP_MOVER_READ) {
        return (ucp_move_t){chief, free};
    }
    if ((plan->way == UCP_WAY_SPLIT) && ucp_plan_may_use(plan, UCP_MOVER_WRITE) &&
        (free.end > floor)) {
        return (ucp_move_t){UCP_MOVER_WRITE,
                            {free.end - ucs_min(free.end - floor, piece), free.end}};
    }
    return (ucp_move_t){.mover = UCP_MOVER_NONE};
}

void ucp_plan_start(ucp_plan_t *plan, ucp_move_t move)
{
    ucp_range_t *free = &plan->missing[UCP_MOVER_NONE];

    ucs_assert((move.mover != UCP_MOVER_NONE) && !ucp_plan_has(plan, move.mover));
    ucs_assert((move.range.start >= free->start) && (move.range.end <= free->end));
    plan->missing[move.mover] = move.range;
    if (move.range.end == free->end) {
        free->end = move.range.start;
    } else {
        ucs_assert(move.range.start == free->start);
        free->start = move.range.end;
    }
}

/* Whose bytes a read takes: this side's own first, and then those of a peer that is to push. */
static ucp_mover_t ucp_plan_read_source(const ucp_plan_t *plan)
{
    return ucp_plan_has(plan, UCP_MOVER_NONE) ? UCP_MOVER_NONE : UCP_MOVER_PUSH;
}

ucp_range_t ucp_plan_next_read(const ucp_plan_t *plan, size_t piece)
{
    ucp_range_t range = plan->missing[ucp_plan_read_source(plan)];

    if (range.start < plan->split) {
        range.end = ucs_min(range.end, plan->split);
    }
    range.end =
        range.start +
        (ucp_plan_may_use(plan, UCP_MOVER_READ) ? ucs_min(ucp_range_length(range), piece) : 0);
    return range;
}

bool ucp_plan_land(ucp_plan_t *plan, ucp_mover_t mover, ucp_range_t *range)
{
    ucp_mover_t holder   = (mover == UCP_MOVER_READ) ? ucp_plan_read_source(plan) : mover;
    ucp_range_t *missing = &plan->missing[holder];

    if (ucp_plan_has(plan, holder) && (range->start > missing->start)) {
        return false;
    }
    range->end     = ucs_max(ucs_min(range->end, missing->end), missing->start);
    range->start   = missing->start;
    missing->start = range->end;
    return true;
}

void ucp_plan_give_back(ucp_plan_t *plan, ucp_mover_t mover)
{
    ucp_range_t *free = &plan->missing[UCP_MOVER_NONE];
    ucp_range_t range = plan->missing[mover];

    plan->missing[mover].end = range.start;
    if ((plan->usable == 0) || (ucp_range_length(range) == 0)) {
        return;
    }
    if (ucp_plan_has(plan, UCP_MOVER_NONE)) {
        ucs_assert((free->end == range.start) || (free->start == range.end));
        *free = (ucp_range_t){ucs_min(free->start, range.start), ucs_max(free->end, range.end)};
    } else {
        *free = range;
    }
}

void ucp_plan_ban(ucp_plan_t *plan, ucp_mover_t mover)
{
    ucs_assert(mover != UCP_MOVER_PUSH);
    plan->usable &= ~UCS_BIT(mover);
}

void ucp_plan_abandon(ucp_plan_t *plan)
{
    plan->usable                  = 0;
    plan->missing[UCP_MOVER_NONE] = (ucp_range_t){0};
    plan->missing[UCP_MOVER_PUSH] = (ucp_range_t){0};
}

bool ucp_plan_is_done(const ucp_plan_t *plan)
{
    for (ucp_mover_t mover = 0; mover < UCP_MOVER_READ; mover++) {
        if (ucp_plan_has(plan, mover)) {
            return false;
        }
    }
    return true;
}

ucp_plan_role_t ucp_plan_role(const ucp_plan_t *plan)
{
    ucp_range_t next = ucp_plan_next_read(plan, SIZE_MAX);

    if (ucp_plan_main_mover(plan) == UCP_MOVER_WRITE) {
        return ucp_plan_may_use(plan, UCP_MOVER_READ) ? UCP_PLAN_COULD_TAKE_BACK : UCP_PLAN_WAITS;
    }
    if (ucp_plan_main_mover(plan) != UCP_MOVER_READ) {
        return (ucp_range_length(next) > 0) ? UCP_PLAN_COULD_READ : UCP_PLAN_WAITS;
    }
    return ((ucp_range_length(next) > 0) && (next.start < plan->split)) ? UCP_PLAN_READS
                                                                        : UCP_PLAN_HELPS;
}
