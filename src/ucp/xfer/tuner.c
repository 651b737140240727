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

/* Copied before each trial: shared pages that are new, or have left the caches, are slow. */
#define UCP_TUNER_COLD_BYTES (3 * UCS_MBYTE)

#define UCP_TUNER_RUN_BYTES  (8 * UCS_MBYTE)
#define UCP_TUNER_MIN_RUN    32
#define UCP_TUNER_MAX_STREAK 2

/* A split ties up the sender until the receiver is done, which the receiver's clock does not show.
 */
#define UCP_TUNER_SPLIT_HANDICAP 1.08F

static unsigned ucp_tuner_cold_count(unsigned class_index)
{
    return (UCP_TUNER_COLD_BYTES / UCP_TIMED_MIN_LENGTH) >> class_index;
}

void ucp_tuner_init(ucp_tuner_t *tuner)
{
    for (unsigned i = 0; i < UCP_TUNER_CLASSES; i++) {
        tuner->classes[i].run_left = ucp_tuner_cold_count(i);
    }
}

ucs_time_t ucp_tuner_begin(ucp_tuner_t *tuner, size_t length)
{
    unsigned index           = ucp_tuner_class(length);
    ucp_tuner_class_t *class = &tuner->classes[index];

    if ((class->run_left > 0) && (--class->run_left <= ucp_tuner_cold_count(index))) {
        class->splits = false;
    }
    return (class->run_left == 0) ? ucs_get_time() : 0;
}

static void ucp_tuner_decide(ucp_tuner_class_t *class, float split_cost, size_t length)
{
    bool splits  = split_cost < class->copy_cost;
    float lead   = splits ? class->copy_cost / split_cost : split_cost / class->copy_cost;
    size_t run   = ucs_max(UCP_TUNER_RUN_BYTES / length, (size_t)UCP_TUNER_MIN_RUN);
    float dearer = ucs_max(2 * (lead - 1), 1.0F);

    class->streak =
        (splits == class->split_won) ? ucs_min(class->streak + 1, UCP_TUNER_MAX_STREAK) : 0;
    class->splits    = splits;
    class->split_won = splits;
    class->run_left  = run << (2 * class->streak);
    if (class->streak > 0) {
        class->run_left *= (unsigned)ucs_min(dearer, 8.0F);
    }
    class->run_left += ucp_tuner_cold_count(ucp_tuner_class(length));
}

void ucp_tuner_record(ucp_tuner_t *tuner, size_t length, bool was_split, bool is_pure,
                      ucs_time_t start, ucs_time_t end)
{
    ucp_tuner_class_t *class = &tuner->classes[ucp_tuner_class(length)];
    /* In a stream, a message is charged only for the time since the one before it ended. */
    ucs_time_t time = end - ucs_max(start, tuner->last_end);

    tuner->last_end = end;
    if ((class->run_left > 0) || (was_split != class->splits) || !is_pure ||
        (++class->samples <= UCP_TUNER_WARM_UP)) {
        return;
    }

    class->bytes += length;
    class->time += time + 1;

    unsigned count = class->samples - UCP_TUNER_WARM_UP;
    float cost     = (float)class->time / (float)class->bytes;
    bool is_lost   = was_split && (cost > 2 * class->copy_cost);
    if ((count < UCP_TUNER_MIN_SAMPLES) ||
        ((count < UCP_TUNER_MAX_SAMPLES) && (class->bytes < UCP_TUNER_PHASE_BYTES) && !is_lost)) {
        return;
    }

    class->samples = 0;
    class->bytes   = 0;
    class->time    = 0;
    if (was_split) {
        ucp_tuner_decide(class, cost * UCP_TUNER_SPLIT_HANDICAP, length);
    } else {
        class->copy_cost = cost;
        class->splits    = true;
    }
}
