/*
 * log.h - messages for the user. A level that is off costs one predicted branch, or nothing.
 *
 * Formats are printf's, with %m and without a final newline. Logging keeps errno.
 */
#ifndef UCS_LOG_H
#define UCS_LOG_H

#include <ucs/config/global_opts.h>
#include <ucs/sys/compiler.h>

BEGIN_C_DECLS

#ifdef ENABLE_DEBUG
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_TRACE_POLL
#else
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_DEBUG
#endif

#define ucs_log_is_enabled(level) \
    ucs_unlikely(((level) <= UCS_MAX_LOG_LEVEL) && ((level) <= ucs_global_opts.log_level))

#define ucs_log(level, ...)                                           \
    do {                                                              \
        if (ucs_log_is_enabled(level)) {                              \
            ucs_log_dispatch(__FILE__, __LINE__, level, __VA_ARGS__); \
        }                                                             \
    } while (0)

#define ucs_error(...)      ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...)       ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...)       ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...)       ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...)      ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...)      ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)
#define ucs_trace_req(...)  ucs_log(UCS_LOG_LEVEL_TRACE_REQ, __VA_ARGS__)
#define ucs_trace_data(...) ucs_log(UCS_LOG_LEVEL_TRACE_DATA, __VA_ARGS__)

/** Shown at every level: for output that a setting asked for. */
#define ucs_print(...) ucs_log_dispatch(__FILE__, __LINE__, UCS_LOG_LEVEL_PRINT, __VA_ARGS__)

/** Aborts. Only for a bug in this process, never for what a peer did. */
#define ucs_fatal(...) ucs_log_fatal(__FILE__, __LINE__, __VA_ARGS__)

/** Sees a message before it is printed, and returns true to swallow it. Calls never overlap. */
typedef bool (*ucs_log_func_t)(ucs_log_level_t level, const char *message, void *arg);

/** The setting's word for each level; ends with NULL. */
extern const char *ucs_log_level_names[];

/** Handlers form a stack, at most 16 deep; the newest sees a message first. */
void ucs_log_push_handler(ucs_log_func_t handler, void *arg);
void ucs_log_pop_handler(void);

/** Send later messages to @a name (see ucs_open_output()), which is opened on first use. */
void ucs_log_set_file(const char *name);

void ucs_log_dispatch(const char *file, unsigned line, ucs_log_level_t level, const char *format,
                      ...) UCS_F_PRINTF(4, 5) __attribute__((cold));

void ucs_log_fatal(const char *file, unsigned line, const char *format, ...) UCS_F_PRINTF(3, 4)
    __attribute__((cold, noreturn));

END_C_DECLS

#endif
