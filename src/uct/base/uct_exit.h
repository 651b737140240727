/*
 * uct_exit.h - keeps a process at its normal exit until its finished sends have reached the peers.
 */
#ifndef UCT_EXIT_H
#define UCT_EXIT_H

#include <ucs/async/async.h>
#include <ucs/datastruct/list.h>

#include <stdbool.h>
#include <sys/types.h>

typedef struct uct_exit_guard {
    /** Whether to wait on. It is asked every millisecond, with @a async blocked. */
    bool (*delays)(struct uct_exit_guard *guard);
    ucs_async_context_t *async;
    double patience;        /**< In seconds from the start of the exit. */
    const char *limit_name; /**< What the user knows that time by. */

    /* uct_exit_guard_add() sets these. */
    ucs_list_link_t link;
    pid_t pid; /**< A forked child does not wait for its parent's sends. */
} uct_exit_guard_t;

void uct_exit_guard_add(uct_exit_guard_t *guard);
void uct_exit_guard_remove(uct_exit_guard_t *guard);

#endif
