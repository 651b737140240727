/*
 * backtrace.h - printing the calling thread's stack from a signal handler. Private to libucs.
 */
#ifndef UCS_BACKTRACE_H
#define UCS_BACKTRACE_H

#include <ucs/sys/compiler.h>

/** Load the unwinder now, since that allocates memory and a crash may have damaged the heap. */
void ucs_backtrace_prepare(void);

/** One line for each call, innermost first. */
void ucs_backtrace_print(int fd);

/** Like dprintf(), for at most a line, but with no allocation. */
void ucs_backtrace_say(int fd, const char *format, ...) UCS_F_PRINTF(2, 3);

#endif
