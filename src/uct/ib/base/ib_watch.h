/*
 * ib_watch.h - learning from the kernel (userfaultfd) when memory is unmapped or discarded.
 *
 * This is what lets a registration be cached without patching libc. One watcher serves the process.
 */
#ifndef UCT_IB_WATCH_H
#define UCT_IB_WATCH_H

#include "ib_mapping.h"

/** NULL if the kernel will help, or else why not. */
const char *uct_ib_watch_why_not(void);

/** Take a reference, and set @a cursor to the present. False if the kernel will not help. */
bool uct_ib_watch_start(uint64_t *cursor);

void uct_ib_watch_stop(void);

/**
 * Report what happens to these mappings from now on. False if they cannot be watched. Watching a
 * part of one would split it, and its huge pages.
 */
bool uct_ib_watch_add(const uct_ib_mapping_t *mapping);

/** Whether every unmapping so far is there for uct_ib_watch_next(). It costs a system call. */
bool uct_ib_watch_is_current(void);

/** The next range that has lost its pages. A reader that has fallen behind is told: everything. */
bool uct_ib_watch_next(uint64_t *cursor, uintptr_t *start_p, uintptr_t *end_p);

#endif
