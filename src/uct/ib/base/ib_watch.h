/*
 * ib_watch.h - learning from the kernel (userfaultfd) when memory is unmapped or discarded.
 *
 * This is what lets a registration be cached without patching libc. One watcher serves the process.
 * Addresses are page-aligned.
 */
#ifndef UCT_IB_WATCH_H
#define UCT_IB_WATCH_H

#include <stdbool.h>
#include <stdint.h>

/** Take a reference, and set @a cursor to the present. False if the kernel will not help. */
bool uct_ib_watch_start(uint64_t *cursor);

void uct_ib_watch_stop(void);

/** Report what happens to this range from now on. False if it cannot be watched. */
bool uct_ib_watch_add(uintptr_t start, uintptr_t end);

/**
 * Whether the pages, which must be pinned for writing, are private and anonymous. Any others can be
 * taken from a mapping with no report, by truncating their file for one.
 */
bool uct_ib_watch_is_reliable(uintptr_t start, uintptr_t end);

/** Whether the page is watched, and every unmapping so far is there for uct_ib_watch_next(). */
bool uct_ib_watch_is_current(uintptr_t page);

/** The next range that has lost its pages. A reader that has fallen behind is told: everything. */
bool uct_ib_watch_next(uint64_t *cursor, uintptr_t *start_p, uintptr_t *end_p);

#endif
