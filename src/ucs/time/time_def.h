/*
 * time_def.h - the type of a time.
 */
#ifndef UCS_TIME_DEF_H
#define UCS_TIME_DEF_H

/** An instant or a duration. Weft counts nanoseconds. */
typedef unsigned long ucs_time_t;

#endif
