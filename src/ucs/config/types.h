/*
 * types.h - plain types that settings and the public calls of all layers share.
 */
#ifndef UCS_TYPES_H
#define UCS_TYPES_H

#include <ucs/sys/compiler_def.h>

#include <sys/socket.h>

BEGIN_C_DECLS

/** How much is logged. Each level includes those before it. */
typedef enum {
    UCS_LOG_LEVEL_FATAL,       /**< A bug in this process; it aborts. */
    UCS_LOG_LEVEL_ERROR,       /**< An operation failed. */
    UCS_LOG_LEVEL_WARN,        /**< Work goes on, but the user should act. */
    UCS_LOG_LEVEL_DIAG,        /**< A fallback was taken, or a peer was lost. */
    UCS_LOG_LEVEL_INFO,        /**< The choices made at start-up. */
    UCS_LOG_LEVEL_DEBUG,       /**< Objects as they come and go. */
    UCS_LOG_LEVEL_TRACE,       /**< Frequent events. From here on, a debug build is needed. */
    UCS_LOG_LEVEL_TRACE_REQ,   /**< Every request. */
    UCS_LOG_LEVEL_TRACE_DATA,  /**< Every packet. */
    UCS_LOG_LEVEL_TRACE_ASYNC, /**< Accepted; shows what the data level does. */
    UCS_LOG_LEVEL_TRACE_FUNC,  /**< Likewise. */
    UCS_LOG_LEVEL_TRACE_POLL,  /**< Likewise. */
    UCS_LOG_LEVEL_LAST,        /**< The number of levels. */
    UCS_LOG_LEVEL_PRINT        /**< Not a setting: marks output that is always shown. */
} ucs_log_level_t;

/** Who runs background handlers. */
typedef enum {
    UCS_ASYNC_MODE_SIGNAL, /**< The async thread: Weft installs no signal handler. */
    UCS_ASYNC_MODE_THREAD, /**< The async thread. */
    UCS_ASYNC_MODE_THREAD_SPINLOCK = UCS_ASYNC_MODE_THREAD, /**< Another name for it. */
    UCS_ASYNC_MODE_THREAD_MUTEX,                            /**< Behaves the same. */
    UCS_ASYNC_MODE_POLL,                                    /**< Whoever calls ucs_async_poll(). */
    UCS_ASYNC_MODE_LAST                                     /**< The number of modes. */
} ucs_async_mode_t;

/** What to include when printing settings. */
typedef enum {
    UCS_CONFIG_PRINT_CONFIG          = UCS_BIT(0), /**< The NAME=value lines. */
    UCS_CONFIG_PRINT_HEADER          = UCS_BIT(1), /**< A title before each table. */
    UCS_CONFIG_PRINT_DOC             = UCS_BIT(2), /**< Help and syntax before each setting. */
    UCS_CONFIG_PRINT_HIDDEN          = UCS_BIT(3), /**< Accepted; Weft hides no setting. */
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = UCS_BIT(4)  /**< Comment out what is at its default. */
} ucs_config_print_flags_t;

/** A socket address that stays the caller's. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr; /**< IPv4 or IPv6. */
    socklen_t addrlen;           /**< Bytes at @a addr. */
} ucs_sock_addr_t;

END_C_DECLS

#endif
