/*
 * tool.h - how the tools fail, and how they read arguments.
 *
 * A tool cannot go on after an error, so helpers report it and end the process.
 */
#ifndef TOOLS_TOOL_H
#define TOOLS_TOOL_H

#include <ucs/sys/compiler.h>
#include <ucs/type/status.h>

enum {
    TOOL_EXIT_FAILURE     = 1,
    TOOL_EXIT_USAGE       = 2,
    TOOL_EXIT_UNSUPPORTED = 3
};

/** Where a fatal message goes instead of standard error, if set. */
extern void (*tool_error_hook)(const char *message);

/** Put in front of fatal messages if set, such as the line of a file that is being read. */
extern const char *tool_error_place;

void tool_exit(int code, const char *format, ...) UCS_F_PRINTF(2, 3) __attribute__((noreturn));

#define tool_fail(...)        tool_exit(TOOL_EXIT_FAILURE, __VA_ARGS__)
#define tool_usage_error(...) tool_exit(TOOL_EXIT_USAGE, __VA_ARGS__)

/** Fails with "cannot @a action" if @a status is an error. */
static inline void tool_check(ucs_status_t status, const char *action)
{
    if (ucs_unlikely(UCS_STATUS_IS_ERR(status))) {
        tool_exit((status == UCS_ERR_UNSUPPORTED) ? TOOL_EXIT_UNSUPPORTED : TOOL_EXIT_FAILURE,
                  "cannot %s: %s", action, ucs_status_string(status));
    }
}

/** Zeroed memory, never NULL. */
void *tool_alloc(size_t count, size_t size);

/** Keeps the libraries' messages out of output that a program will read. */
void tool_log_to_stderr(void);

typedef void (*tool_log_func_t)(const char *message);

/* Give the libraries' warnings and errors to @a take in place of the log. NULL ends that. */
void tool_take_warnings(tool_log_func_t take);

/** Fails if standard output could not be written. */
void tool_flush_output(void);

/** Explains @a result, a '?' or ':' from getopt_long() with an option string that starts with ':'.
 */
void tool_bad_option(int result, char *const *argv) __attribute__((noreturn));

/* Each of these reads the value of @a option, and names both if it is wrong. */
uint64_t tool_parse_number(const char *option, const char *text, uint64_t min, uint64_t max);
size_t tool_parse_size(const char *option, const char *text);
/** The index of @a text in @a choices, which ends with NULL. */
unsigned tool_parse_choice(const char *option, const char *text, const char *const *choices);

#define TOOL_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

#endif
