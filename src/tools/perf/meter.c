/* meter.c - times every iteration of a test. */

#include "meter.h"

#include <string.h>

static uint64_t first_tick;
static ucs_time_t first_time;

void perf_meter_calibrate(void)
{
    first_time = ucs_get_time();
    first_tick = perf_ticks();
}

double perf_seconds_per_tick(void)
{
    double seconds = ucs_time_to_sec(ucs_get_time() - first_time);

    return seconds / (perf_ticks() - first_tick);
}

void perf_meter_start(perf_meter_t *meter)
{
    memset(meter, 0, sizeof(*meter));
    perf_meter_resume(meter);
    meter->start_time = ucs_get_time();
}

void perf_meter_read(perf_meter_t *meter)
{
    /* An interval must hold an iteration to have an average. */
    if (meter->iterations > meter->current.iterations) {
        meter->previous = meter->current;
    }
    meter->current = (perf_mark_t){meter->iterations, ucs_get_time() - meter->start_time};
}

void perf_meter_resume(perf_meter_t *meter)
{
    uint64_t second = 1 / perf_seconds_per_tick();

    meter->last_tick   = perf_ticks();
    meter->report_tick = meter->last_tick + second;
}

/* The middle of a bucket. The first two powers of two have one tick to a bucket. */
static double bucket_ticks(unsigned bucket)
{
    unsigned power = bucket >> PERF_METER_PRECISION;
    unsigned shift = (power > 0) ? (power - 1) : 0;
    double width   = UCS_BIT(shift);

    return (bucket - (shift << PERF_METER_PRECISION)) * width + (width - 1) / 2;
}

double perf_meter_percentile(const perf_meter_t *meters, unsigned count, double rank)
{
    uint64_t total = 0, seen = 0;

    for (unsigned i = 0; i < count; i++) {
        total += meters[i].iterations;
    }
    for (unsigned bucket = 0; bucket < PERF_METER_BUCKETS; bucket++) {
        for (unsigned i = 0; i < count; i++) {
            seen += meters[i].buckets[bucket];
        }
        if ((seen > 0) && (seen >= total * (rank / 100))) {
            return bucket_ticks(bucket);
        }
    }
    return 0;
}
