/*
 * sweep.h - notices a program that receives into one buffer after another, and returns to none.
 *
 * Such buffers are in no cache, so a plain store would first read from memory each line that it
 * replaces. Some buffers along the way are kept as landmarks, and meeting one again ends the sweep.
 * The latest few are kept too, since one that is reused beside a sweep may never become a landmark.
 */
#ifndef UCP_SWEEP_H
#define UCP_SWEEP_H

#include <ucs/sys/math.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* More than a processor's share of the last cache. */
#define UCP_SWEEP_BYTES  (16 * UCS_MBYTE)
#define UCP_SWEEP_MEMORY 8

/* A shorter message does not repay the fence that ends a copy past the caches. */
#define UCP_SWEEP_MIN_LENGTH (16 * UCS_KBYTE)

typedef struct {
    unsigned oldest;
    uintptr_t addresses[UCP_SWEEP_MEMORY];
} ucp_sweep_memory_t;

/* All zeros at first. */
typedef struct {
    size_t bytes;    /* since a landmark was last met */
    size_t unmarked; /* bytes since one was last set */
    ucp_sweep_memory_t landmarks;
    ucp_sweep_memory_t latest;
} ucp_sweep_t;

/* Counts a buffer that is about to be filled, and returns whether it continues a sweep. */
bool ucp_sweep_visit(ucp_sweep_t *sweep, uintptr_t buffer, size_t length);

#endif
