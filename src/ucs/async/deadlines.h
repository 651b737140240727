/*
 * deadlines.h - a binary heap of times, soonest first, from which any one can be removed.
 *
 * Room is reserved ahead, so adding a deadline cannot fail. The caller does the locking.
 */
#ifndef UCS_DEADLINES_H
#define UCS_DEADLINES_H

#include <ucs/time/time.h>
#include <ucs/type/status.h>

#include <stddef.h>

typedef struct ucs_deadline {
    ucs_time_t when; /**< Must not change while the deadline is in a heap. */
    size_t position; /**< In the heap, counted from 1; 0 outside it. */
} ucs_deadline_t;

/** All zeroes is an empty heap. */
typedef struct ucs_deadlines {
    ucs_deadline_t **heap; /**< Element 0 is unused. */
    size_t count;
    size_t capacity;
} ucs_deadlines_t;

/** Make room for @a count deadlines in all. UCS_OK, or UCS_ERR_NO_MEMORY (logged). */
ucs_status_t ucs_deadlines_reserve(ucs_deadlines_t *deadlines, size_t count);

/** Free the room of an empty heap, which can be used again. */
void ucs_deadlines_cleanup(ucs_deadlines_t *deadlines);

void ucs_deadlines_add(ucs_deadlines_t *deadlines, ucs_deadline_t *deadline);

/** Does nothing if @a deadline is not in the heap. */
void ucs_deadlines_remove(ucs_deadlines_t *deadlines, ucs_deadline_t *deadline);

/** The heap must not be empty. */
static inline ucs_deadline_t *ucs_deadlines_first(const ucs_deadlines_t *deadlines)
{
    return deadlines->heap[1];
}

/** UCS_TIME_INFINITY if the heap is empty. */
static inline ucs_time_t ucs_deadlines_soonest(const ucs_deadlines_t *deadlines)
{
    return (deadlines->count == 0) ? UCS_TIME_INFINITY : ucs_deadlines_first(deadlines)->when;
}

#endif
