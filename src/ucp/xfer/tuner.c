/*
 * tuner.c - see tuner.h.
 */
#include <ucp/xfer/tuner.h>

#include <ucs/sys/math.h>

/* A phase of a trial drops the samples that pay for the change of way, then takes a few. */
#define UCP_TUNER_WARM_UP     2
#define UCP_TUNER_MIN_SAMPLES 4
#define UCP_TUNER_MAX_SAMPLES 16
#define UCP_TUNER_PHASE_BYTES UCS_MBYTE

/* A way that costs so many times the best before it gets only the fewest samples. */
#define UCP_TUNER_LOST            2.0F
#define UCP_TUNER_LOST_AMONG_MANY 1.2F

/* With gaps, the peer's change of way shows too, a message later; and each sample says more. */
#define UCP_TUNER_GAP_WARM_UP     3
#define UCP_TUNER_GAP_MAX_SAMPLES 8

#define UCP_TUNER_RUN_BYTES  (8 * UCS_MBYTE)
#define UCP_TUNER_MIN_RUN    32
#define UCP_TUNER_MAX_STREAK 2

/*
 * Without gaps it is charged to the later ways, which tie up the sender until the receiver is done.
 * With gaps it is charged to the last trial's losers, or noise would often end a winner's streak.
 */
#define UCP_TUNER_HANDICAP 1.08F

/* A longer gap than this for each byte is the program's own work, and counts for no more. */
#define UCP_TUNER_MAX_GAP_NS 1

/* Below this cost the bytes hardly leave the caches, and a dear warm-up can wait for a later trial.
 */
#define UCP_TUNER_CACHED_NS 0.2F

/* Below this length the last way is cheap to warm up, since the others pay for a round trip. */
#define UCP_TUNER_DEAR_LENGTH (32 * UCS_KBYTE)

static unsigned ucp_tuner_cold_messages(unsigned class_index)
{
    return (UCP_TUNER_COLD_BYTES / UCP_TIMED_MIN_LENGTH) >> class_index;
}

/* How many messages take the first way before a trial. */
static unsigned ucp_tuner_cold_count(const ucp_tuner_t *tuner, unsigned class_index)
{
    return (tuner->flags & UCP_TUNER_WARMS_UP) ? ucp_tuner_cold_messages(class_index) : 0;
}

static unsigned ucp_tuner_warm_up(const ucp_tuner_t *tuner, unsigned class_index)
{
    const ucp_tuner_class_t *class = &tuner->classes[class_index];
    bool is_cold                   = (tuner->flags & UCP_TUNER_WARMS_UP_LAST) &&
                   (class->way + 1 == tuner->num_ways) && (class->winner != class->way);

    return ((tuner->flags & UCP_TUNER_COUNTS_GAPS) ? UCP_TUNER_GAP_WARM_UP : UCP_TUNER_WARM_UP) +
           (is_cold ? ucp_tuner_cold_messages(class_index) : 0);
}

void ucp_tuner_init(ucp_tuner_t *tuner, unsigned num_ways, unsigned flags)
{
    tuner->num_ways = num_ways;
    tuner->flags    = flags;
    for (unsigned i = 0; !(flags & UCP_TUNER_COUNTS_GAPS) && (i < UCP_TUNER_CLASSES); i++) {
        tuner->classes[i].run_left = ucp_tuner_cold_count(tuner, i);
    }
}

static void ucp_tuner_set_way(ucp_tuner_t *tuner, unsigned class_index, unsigned way)
{
    tuner->classes[class_index].way = way;
    tuner->in_last_way &= ~(1U << class_index);
    tuner->in_last_way |= (way + 1 == tuner->num_ways) << class_index;
    tuner->ways &= ~(3U << (2 * class_index));
    tuner->ways |= way << (2 * class_index);
}

ucs_time_t ucp_tuner_begin(ucp_tuner_t *tuner, size_t length)
{
    unsigned index           = ucp_tuner_class(length);
    ucp_tuner_class_t *class = &tuner->classes[index];

    if ((class->run_left > 0) && (--class->run_left <= ucp_tuner_cold_count(tuner, index))) {
        ucp_tuner_set_way(tuner, index, 0);
    }
    return (class->run_left == 0) ? ucs_get_time() : 0;
}

static unsigned ucp_tuner_best(const ucp_tuner_class_t *class, unsigned num_tried)
{
    unsigned best = 0;

    for (unsigned way = 1; way < num_tried; way++) {
        best = (class->costs[way] < class->costs[best]) ? way : best;
    }
    return best;
}

static void ucp_tuner_decide(ucp_tuner_t *tuner, size_t length, unsigned num_tried)
{
    unsigned index           = ucp_tuner_class(length);
    ucp_tuner_class_t *class = &tuner->classes[index];
    unsigned best = ucp_tuner_best(class, num_tried), worst = 0;

    for (unsigned way = 0; way < num_tried; way++) {
        worst = (class->costs[way] > class->costs[worst]) ? way : worst;
    }

    size_t run   = ucs_max(UCP_TUNER_RUN_BYTES / length, (size_t)UCP_TUNER_MIN_RUN);
    float dearer = ucs_max(2 * (class->costs[worst] / class->costs[best] - 1), 1.0F);

    /* A trial of many ways is too long to be repeated soon, whichever wins it first. */
    bool stands = (best == class->winner) || (!class->has_decided && (tuner->num_ways > 2));

    class->streak   = stands ? ucs_min(class->streak + 1, UCP_TUNER_MAX_STREAK) : 0;
    class->winner   = best;
    class->run_left = run << (2 * class->streak);
    if (class->streak > 0) {
        class->run_left *= (unsigned)ucs_min(dearer, 8.0F);
    }
    class->has_decided = true;
    class->run_left += ucp_tuner_cold_count(tuner, index);
    ucp_tuner_set_way(tuner, index, best);
}

void ucp_tuner_record(ucp_tuner_t *tuner, size_t length, unsigned way, bool is_pure,
                      ucs_time_t start, ucs_time_t end)
{
    ucp_tuner_class_t *class = &tuner->classes[ucp_tuner_class(length)];
    bool counts_gaps         = tuner->flags & UCP_TUNER_COUNTS_GAPS;
    unsigned warm_up         = ucp_tuner_warm_up(tuner, ucp_tuner_class(length));
    unsigned max_samples     = counts_gaps ? UCP_TUNER_GAP_MAX_SAMPLES : UCP_TUNER_MAX_SAMPLES;
    /* In a stream, a message is charged only for the time since the one before it ended. */
    ucs_time_t time = end - ucs_max(start, tuner->last_end);

    if (way != (counts_gaps ? class->winner : 0)) {
        time = (ucs_time_t)((float)time * UCP_TUNER_HANDICAP);
    }
    if (counts_gaps && (start > tuner->last_end)) {
        time += ucs_min(start - tuner->last_end, length * UCP_TUNER_MAX_GAP_NS);
    }
    tuner->last_end = end;
    if ((class->run_left > 0) || (way != class->way) || !is_pure || (++class->samples <= warm_up)) {
        return;
    }

    class->bytes += length;
    class->time += time + 1;
    class->costs[way] = (float)class->time / (float)class->bytes;

    unsigned count = class->samples - warm_up;
    float lost_at  = (tuner->num_ways > 2) ? UCP_TUNER_LOST_AMONG_MANY : UCP_TUNER_LOST;
    bool is_lost   = class->costs[way] > lost_at * class->costs[ucp_tuner_best(class, way)];
    if ((count < UCP_TUNER_MIN_SAMPLES) ||
        ((count < max_samples) && (class->bytes < UCP_TUNER_PHASE_BYTES) && !is_lost)) {
        return;
    }

    class->samples = 0;
    class->bytes   = 0;
    class->time    = 0;

    bool skips_last = (tuner->flags & UCP_TUNER_WARMS_UP_LAST) && !class->has_decided &&
                      (length >= UCP_TUNER_DEAR_LENGTH) &&
                      (class->costs[ucp_tuner_best(class, way + 1)] < UCP_TUNER_CACHED_NS);
    if (way + 1 + skips_last < tuner->num_ways) {
        ucp_tuner_set_way(tuner, ucp_tuner_class(length), way + 1);
    } else {
        ucp_tuner_decide(tuner, length, way + 1);
    }
}
