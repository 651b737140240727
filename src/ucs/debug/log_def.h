/*
 * log_def.h - logging through Weft, and taking Weft's messages into a log of your own.
 *
 * Formats are printf's, with %m and without a final newline. Logging keeps errno. A level that is
 * off costs one predicted branch, and its arguments are not evaluated.
 */
#ifndef UCS_LOG_DEF_H
#define UCS_LOG_DEF_H

#include <ucs/config/global_opts.h>

#include <stdarg.h>

BEGIN_C_DECLS

#ifndef UCS_MAX_LOG_LEVEL
/** Later levels compile to nothing. Define it before including this file to choose another. */
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_LAST
#endif

/** For the macros below, which must evaluate a level only once. */
static UCS_F_ALWAYS_INLINE int ucs_log_level_is_shown(int level, int max_level,
                                                      const ucs_log_component_config_t *component)
{
    return (level <= max_level) && (level <= (int)component->log_level);
}

/** Whether @a component, a pointer to a ucs_log_component_config_t, shows @a level. */
#define ucs_log_component_is_enabled(level, component)              \
    ucs_unlikely(ucs_log_level_is_shown((level), UCS_MAX_LOG_LEVEL, \
                                        (const ucs_log_component_config_t *)(component)))

/** Whether UCX_LOG_LEVEL shows @a level. */
#define ucs_log_is_enabled(level) \
    ucs_log_component_is_enabled(level, &ucs_global_opts.log_component)

/** Log a format and its arguments in the name of @a component. */
#define ucs_log_component(level, component, ...)                                                   \
    do {                                                                                           \
        const ucs_log_level_t ucs_log_at_             = (ucs_log_level_t)(level);                  \
        ucs_log_component_config_t *const ucs_log_as_ = (component);                               \
        if (ucs_log_component_is_enabled(ucs_log_at_, ucs_log_as_)) {                              \
            ucs_log_dispatch(__FILE__, __LINE__, __func__, ucs_log_at_, ucs_log_as_, __VA_ARGS__); \
        }                                                                                          \
    } while (0)

/** Log a format and its arguments in Weft's name. */
#define ucs_log(level, ...) ucs_log_component(level, &ucs_global_opts.log_component, __VA_ARGS__)

/** @name ucs_log() at each level */
/** @{ */
#define ucs_error(...)       ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...)        ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...)        ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...)        ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...)       ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...)       ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)
#define ucs_trace_req(...)   ucs_log(UCS_LOG_LEVEL_TRACE_REQ, __VA_ARGS__)
#define ucs_trace_data(...)  ucs_log(UCS_LOG_LEVEL_TRACE_DATA, __VA_ARGS__)
#define ucs_trace_async(...) ucs_log(UCS_LOG_LEVEL_TRACE_ASYNC, __VA_ARGS__)
#define ucs_trace_func(...)  ucs_log(UCS_LOG_LEVEL_TRACE_FUNC, __VA_ARGS__)
#define ucs_trace_poll(...)  ucs_log(UCS_LOG_LEVEL_TRACE_POLL, __VA_ARGS__)
/** @} */

/** A handler's verdict on a message. */
typedef enum {
    UCS_LOG_FUNC_RC_STOP,    /**< It is dealt with. */
    UCS_LOG_FUNC_RC_CONTINUE /**< Offer it to the older handlers, and last to the log file. */
} ucs_log_func_rc_t;

/** Sees a message before it is formatted. It may run in any thread, but calls never overlap. */
typedef ucs_log_func_rc_t (*ucs_log_func_t)(const char *file, unsigned line, const char *function,
                                            ucs_log_level_t level,
                                            const ucs_log_component_config_t *component,
                                            const char *format, va_list args);

/** The setting's word for each level; ends with NULL. */
extern const char *ucs_log_level_names[];

/** Handlers form a stack, and the newest sees a message first. Only the first 32 are called. */
void ucs_log_push_handler(ucs_log_func_t handler);

/** Remove the newest handler, if there is one. */
void ucs_log_pop_handler(void);

/** How many handlers a message can pass through, ucs_log_default_handler() included. */
unsigned ucs_log_num_handlers(void);

/** The last handler: writes to UCX_LOG_FILE, then aborts if UCX_LOG_LEVEL_TRIGGER says so. */
ucs_log_func_rc_t ucs_log_default_handler(const char *file, unsigned line, const char *function,
                                          ucs_log_level_t level,
                                          const ucs_log_component_config_t *component,
                                          const char *format, va_list args);

/** Offer a message to the handlers. The macros above call this. */
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
    UCS_F_PRINTF(6, 7) __attribute__((cold));

/** Return once the messages that other threads are logging have been written. */
void ucs_log_flush(void);

/** The size at which the text of a message is cut. */
size_t ucs_log_get_buffer_size(void);

END_C_DECLS

#endif
