/*
 * time_def.h - the type of a time.
 */
#ifndef UCS_TIME_DEF_H
#define UCS_TIME_DEF_H

#include <limits.h>

/** An instant or a duration. Weft counts nanoseconds. */
typedef unsigned long ucs_time_t;

/** The value of a time setting that says "inf". */
#define UCS_TIME_INFINITY ULONG_MAX

/** The value of one that says "auto". */
#define UCS_TIME_AUTO (ULONG_MAX - 1)

#endif
