/*
 * meter.h - times every iteration of a test, in fixed space and a few nanoseconds each.
 *
 * Durations go into a histogram whose buckets are under 1% wide, so percentiles cover the whole
 * run. They are counted in processor ticks, and converted only when read.
 */
#ifndef PERF_METER_H
#define PERF_METER_H

#include <ucs/sys/compiler.h>
#include <ucs/time/time.h>

#define PERF_METER_PRECISION 7 /* Bits that a bucket keeps after a duration's leading one */
#define PERF_METER_BUCKETS   (65 << PERF_METER_PRECISION)

typedef struct {
    uint64_t iterations;
    ucs_time_t time;
} perf_mark_t;

typedef struct {
    uint64_t iterations;
    uint64_t last_tick;
    uint64_t report_tick; /**< When the next progress line is due. */
    ucs_time_t start_time;
    perf_mark_t previous; /**< The last two readings, counted from the start. */
    perf_mark_t current;
    uint64_t buckets[PERF_METER_BUCKETS];
} perf_meter_t;

static inline uint64_t perf_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return ucs_get_time();
#endif
}

/** Counts one iteration. Returns true about once a second. */
static inline bool perf_meter_count(perf_meter_t *meter)
{
    uint64_t now = perf_ticks();
    /* The counter can step back when the thread moves to another processor. */
    uint64_t ticks = (now > meter->last_tick) ? (now - meter->last_tick) : 0;
    unsigned shift =
        63 - __builtin_clzl(ticks | UCS_BIT(PERF_METER_PRECISION)) - PERF_METER_PRECISION;

    meter->buckets[(shift << PERF_METER_PRECISION) + (ticks >> shift)]++;
    meter->iterations++;
    meter->last_tick = now;
    return now >= meter->report_tick;
}

/** Call once, as early as possible: the rate of ticks is measured from here on. */
void perf_meter_calibrate(void);
double perf_seconds_per_tick(void);

void perf_meter_start(perf_meter_t *meter);

/** Takes a reading. The time until perf_meter_resume() counts towards no iteration's duration. */
void perf_meter_read(perf_meter_t *meter);
void perf_meter_resume(perf_meter_t *meter);

/** The ticks within which @a rank percent of the iterations of @a count meters ended. */
double perf_meter_percentile(const perf_meter_t *meters, unsigned count, double rank);

#endif
