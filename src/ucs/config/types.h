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

/** A yes or no that may be left to the library. */
typedef enum ucs_ternary_auto_value {
    UCS_NO,          /**< Never. */
    UCS_YES,         /**< Always, or fail. */
    UCS_TRY,         /**< Where it is possible. */
    UCS_AUTO,        /**< Where the library finds it best. */
    UCS_TERNARY_LAST /**< The number of values. */
} ucs_ternary_auto_value_t;

/** A switch that may be left to the library. */
typedef enum ucs_on_off_auto_value {
    UCS_CONFIG_OFF,        /**< Off. */
    UCS_CONFIG_ON,         /**< On. */
    UCS_CONFIG_AUTO,       /**< The library chooses. */
    UCS_CONFIG_ON_OFF_LAST /**< The number of values. */
} ucs_on_off_auto_value_t;

/** What a crashing process does: the bit numbers of UCX_HANDLE_ERRORS. */
typedef enum {
    UCS_HANDLE_ERROR_BACKTRACE, /**< Print the calls that led to it. */
    UCS_HANDLE_ERROR_FREEZE,    /**< Wait for a debugger. */
    UCS_HANDLE_ERROR_DEBUG,     /**< The same: Weft starts no debugger itself. */
    UCS_HANDLE_ERROR_NONE,      /**< Nothing. */
    UCS_HANDLE_ERROR_LAST       /**< The number of choices. */
} ucs_handle_error_t;

/** The value of a setting that is a list. The last member only keeps the layout. */
#define UCS_CONFIG_ARRAY_FIELD(type, items) \
    struct {                                \
        type *items;                        \
        unsigned count;                     \
        unsigned truncated;                 \
    }

/** A list of strings. */
typedef UCS_CONFIG_ARRAY_FIELD(char *, names) ucs_config_names_array_t;

/** How to read the names of a ucs_config_allow_list_t. */
typedef enum {
    UCS_CONFIG_ALLOW_LIST_ALLOW_ALL, /**< "all"; the array is empty. */
    UCS_CONFIG_ALLOW_LIST_ALLOW,     /**< "a,b" */
    UCS_CONFIG_ALLOW_LIST_NEGATE     /**< "^a,b" */
} ucs_config_allow_list_mode_t;

/** Names keep their letter case: compare them with ucs_config_names_search() or strcasecmp(). */
typedef struct {
    ucs_config_names_array_t array;    /**< The names. */
    ucs_config_allow_list_mode_t mode; /**< Whether they are wanted or left out. */
} ucs_config_allow_list_t;

/** A source of log messages: Weft itself, or a library that logs through it. */
typedef struct ucs_log_component_config {
    ucs_log_level_t log_level; /**< The last level that it shows. */
    char name[16];             /**< Printed in each of its lines. */
    const char *file_filter;   /**< A shell pattern for the source files to show; NULL for all. */
} ucs_log_component_config_t;

/** A socket address that stays the caller's. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr; /**< IPv4 or IPv6. */
    socklen_t addrlen;           /**< Bytes at @a addr. */
} ucs_sock_addr_t;

END_C_DECLS

#endif
