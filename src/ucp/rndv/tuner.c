/*
 * tuner.c - see tuner.h.
 */
#include "tuner.h"

#include <ucs/sys/math.h>

#define UCP_TUNER_WARM_UP   2 /* samples that pay for the change of way, and are not counted */
#define UCP_TUNER_SAMPLES   4
#define UCP_TUNER_BYTES     UCS_MBYTE
#define UCP_TUNER_FIRST_RUN 32U
#define UCP_TUNER_LAST_RUN  8192U

static ucp_tuner_class_t *ucp_tuner_class(ucp_tuner_t *tuner, size_t length)
{
    unsigned index = 63 - __builtin_clzl(length / UCP_TUNER_MIN_LENGTH);

    return &tuner->classes[ucs_min(index, UCP_TUNER_CLASSES - 1U)];
}

bool ucp_tuner_choose(ucp_tuner_t *tuner, size_t length, ucs_time_t *start_p)
{
    ucp_tuner_class_t *class = ucp_tuner_class(tuner, length);

    if ((class->run_left > 0) && (--class->run_left == 0)) {
        class->splits = false;
    }
    *start_p = (class->run_left == 0) ? ucs_get_time() : 0;
    return class->splits;
}

static void ucp_tuner_end_phase(ucp_tuner_class_t *class)
{
    double cost = (double)class->time / class->bytes;

    class->samples = 0;
    class->bytes   = 0;
    class->time    = 0;
    if (!class->splits) {
        class->copy_cost = cost;
        class->splits    = true;
        return;
    }

    class->splits    = cost < class->copy_cost;
    class->run       = ((class->splits == class->split_won) && (class->run > 0))
                           ? ucs_min(class->run * 4, UCP_TUNER_LAST_RUN)
                           : UCP_TUNER_FIRST_RUN;
    class->run_left  = class->run;
    class->split_won = class->splits;
}

void ucp_tuner_record(ucp_tuner_t *tuner, size_t length, bool was_split, bool is_pure,
                      ucs_time_t start, ucs_time_t end)
{
    ucp_tuner_class_t *class = ucp_tuner_class(tuner, length);
    /* In a stream, a transfer is charged only for the time since the one before it ended. */
    ucs_time_t time = end - ucs_max(start, tuner->last_end);

    tuner->last_end = end;
    if ((class->run_left > 0) || (was_split != class->splits) || !is_pure ||
        (++class->samples <= UCP_TUNER_WARM_UP)) {
        return;
    }

    class->bytes += length;
    class->time += time;
    if ((class->samples >= UCP_TUNER_WARM_UP + UCP_TUNER_SAMPLES) &&
        (class->bytes >= UCP_TUNER_BYTES)) {
        ucp_tuner_end_phase(class);
    }
}
