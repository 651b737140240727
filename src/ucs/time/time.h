/*
 * time.h - the monotonic clock, in nanoseconds. Neither reading makes a system call.
 */
#ifndef UCS_TIME_H
#define UCS_TIME_H

#include <ucs/time/time_def.h>

#include <time.h>

static inline ucs_time_t ucs_read_clock(clockid_t id)
{
    struct timespec now;

    clock_gettime(id, &now);
    return now.tv_sec * 1000000000ul + now.tv_nsec;
}

static inline ucs_time_t ucs_get_time(void)
{
    return ucs_read_clock(CLOCK_MONOTONIC);
}

/** Several times cheaper than ucs_get_time(), and up to one kernel tick (1 to 10 ms) behind it. */
static inline ucs_time_t ucs_get_coarse_time(void)
{
    return ucs_read_clock(CLOCK_MONOTONIC_COARSE);
}

/** Saturates at UCS_TIME_INFINITY. */
static inline ucs_time_t ucs_time_from_sec(double sec)
{
    return (sec < 1.8e10) ? (ucs_time_t)(sec * 1e9 + 0.5) : UCS_TIME_INFINITY;
}

static inline ucs_time_t ucs_time_from_msec(double msec)
{
    return ucs_time_from_sec(msec * 1e-3);
}

static inline ucs_time_t ucs_time_from_usec(double usec)
{
    return ucs_time_from_sec(usec * 1e-6);
}

static inline double ucs_time_to_sec(ucs_time_t duration)
{
    return duration / 1e9;
}

static inline double ucs_time_to_msec(ucs_time_t duration)
{
    return duration / 1e6;
}

static inline double ucs_time_to_usec(ucs_time_t duration)
{
    return duration / 1e3;
}

#endif
