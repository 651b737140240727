/*
 * log.h - what Weft's own sources need for logging, beyond log_def.h.
 */
#ifndef UCS_LOG_H
#define UCS_LOG_H

#include <ucs/config/parser.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/compiler.h>
#include <ucs/time/time.h>

BEGIN_C_DECLS

#ifndef ENABLE_DEBUG
#undef UCS_MAX_LOG_LEVEL
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_DEBUG
#endif

/** Shown at every level: for output that a setting asked for. */
#define ucs_print(...)                                                  \
    ucs_log_dispatch(__FILE__, __LINE__, __func__, UCS_LOG_LEVEL_PRINT, \
                     &ucs_global_opts.log_component, __VA_ARGS__)

/** Aborts. Only for a bug in this process, never for what a peer did. */
#define ucs_fatal(...) ucs_fatal_error_format(__FILE__, __LINE__, __func__, __VA_ARGS__)

/** Send later messages to @a name (see ucs_open_output()), which is opened on first use. */
void ucs_log_set_file(const char *name);

/** Writes the message whatever the handlers say, and aborts. */
void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                            const char *format, ...) UCS_F_PRINTF(4, 5)
    __attribute__((cold, noreturn));

END_C_DECLS

#endif
