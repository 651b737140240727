/*
 * deadlines.c - the heap behind the async thread's timers. Element N has the children 2N and 2N
 * + 1.
 */
#include <ucs/async/deadlines.h>

#include <ucs/debug/assert.h>

#include <stdlib.h>

ucs_status_t ucs_deadlines_reserve(ucs_deadlines_t *deadlines, size_t count)
{
    if (count <= deadlines->capacity) {
        return UCS_OK;
    }

    ucs_deadline_t **heap = realloc(deadlines->heap, (2 * count + 1) * sizeof(ucs_deadline_t *));
    if (heap == NULL) {
        ucs_error("out of memory for a timer");
        return UCS_ERR_NO_MEMORY;
    }
    deadlines->heap     = heap;
    deadlines->capacity = 2 * count;
    return UCS_OK;
}

void ucs_deadlines_cleanup(ucs_deadlines_t *deadlines)
{
    ucs_assert(deadlines->count == 0);
    free(deadlines->heap);
    *deadlines = (ucs_deadlines_t){0};
}

static void ucs_deadlines_place(ucs_deadlines_t *deadlines, ucs_deadline_t *deadline,
                                size_t position)
{
    deadlines->heap[position] = deadline;
    deadline->position        = position;
}

/* Moves the empty position @a gap up or down until @a deadline belongs there, and fills it. */
static void ucs_deadlines_fill(ucs_deadlines_t *deadlines, size_t gap, ucs_deadline_t *deadline)
{
    ucs_deadline_t **heap = deadlines->heap;

    for (; (gap > 1) && (heap[gap / 2]->when > deadline->when); gap /= 2) {
        ucs_deadlines_place(deadlines, heap[gap / 2], gap);
    }
    for (size_t child; (child = 2 * gap) <= deadlines->count; gap = child) {
        child += (child < deadlines->count) && (heap[child + 1]->when < heap[child]->when);
        if (heap[child]->when >= deadline->when) {
            break;
        }
        ucs_deadlines_place(deadlines, heap[child], gap);
    }
    ucs_deadlines_place(deadlines, deadline, gap);
}

void ucs_deadlines_add(ucs_deadlines_t *deadlines, ucs_deadline_t *deadline)
{
    ucs_assert((deadline->position == 0) && (deadlines->count < deadlines->capacity));
    ucs_deadlines_fill(deadlines, ++deadlines->count, deadline);
}

void ucs_deadlines_remove(ucs_deadlines_t *deadlines, ucs_deadline_t *deadline)
{
    if (deadline->position == 0) {
        return;
    }

    ucs_assert(deadlines->heap[deadline->position] == deadline);
    ucs_deadline_t *last = deadlines->heap[deadlines->count--];
    if (last != deadline) {
        ucs_deadlines_fill(deadlines, deadline->position, last);
    }
    deadline->position = 0;
}
