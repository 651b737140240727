/*
 * backtrace.h - printing the calling thread's stack from a signal handler. Private to libucs.
 */
#ifndef UCS_BACKTRACE_H
#define UCS_BACKTRACE_H

#include <ucs/sys/compiler.h>

/** Load the unwinder now, since that allocates memory and a crash may have damaged the heap. */
void ucs_backtrace_prepare(void);

/**
 * One line for each call, innermost first. A signal handler gives its own return address as
 * @a trampoline, and the list then starts at the interrupted instruction. Others give NULL.
 */
void ucs_backtrace_print(int fd, const void *trampoline);

/** Like dprintf(), for at most a line, but with no allocation. */
void ucs_backtrace_say(int fd, const char *format, ...) UCS_F_PRINTF(2, 3);

#endif
