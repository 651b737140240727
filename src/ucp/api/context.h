/* context.h - versions, settings, and the context that owns a process's devices. */

#ifndef UCP_API_CONTEXT_H
#define UCP_API_CONTEXT_H

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

BEGIN_C_DECLS

/** Give the version of the interface that the library implements. Works before ucp_init(). */
void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number);

/** The same version as constant text: "1.22.0". */
const char *ucp_get_version_string(void);

/** What ucp_lib_query() is asked for. */
enum ucp_lib_attr_field {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = UCS_BIT(0) /**< max_thread_level */
};

/** Facts about the library. */
typedef struct ucp_lib_attr {
    uint64_t field_mask;                /**< From ucp_lib_attr_field */
    ucs_thread_mode_t max_thread_level; /**< The most that a worker can be asked for */
} ucp_lib_attr_t;

/** Fill the fields that the mask names. Needs no context, and returns UCS_OK. */
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

/**
 * Read the settings: defaults, then ucx.conf, then UCX_* variables, then those with @a env_prefix
 * in front, unless it is NULL ("MPI" selects MPI_UCX_*). Pass NULL for @a filename.
 *
 * @return UCS_OK and settings to free with ucp_config_release(), UCS_ERR_INVALID_PARAM for a value
 *         that does not parse, or UCS_ERR_NO_MEMORY.
 */
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p);

/** Free settings. Contexts that were made from them live on. */
void ucp_config_release(ucp_config_t *config);

/**
 * Change a setting, for contexts made from now on. @a name has no UCX_ in front, and may also be a
 * global setting or a transport's. Both strings are copied.
 *
 * @return UCS_OK, or UCS_ERR_INVALID_PARAM for a wrong value or a name that UCX lacks too.
 *         A transport's value is parsed only when that transport is opened.
 */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);

/** Write the settings to @a stream as NAME=value lines, with what @a print_flags add. */
void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags);

/** What a context will be used for. Asking for less can save resources. */
enum ucp_feature {
    UCP_FEATURE_TAG           = UCS_BIT(0), /**< Tagged messages */
    UCP_FEATURE_RMA           = UCS_BIT(1), /**< Puts and gets */
    UCP_FEATURE_AMO32         = UCS_BIT(2), /**< Atomics on 4 bytes */
    UCP_FEATURE_AMO64         = UCS_BIT(3), /**< Atomics on 8 bytes */
    UCP_FEATURE_WAKEUP        = UCS_BIT(4), /**< Sleeping until an event */
    UCP_FEATURE_STREAM        = UCS_BIT(5), /**< Byte streams */
    UCP_FEATURE_AM            = UCS_BIT(6), /**< Active messages */
    UCP_FEATURE_EXPORTED_MEMH = UCS_BIT(7), /**< Importing another context's memory */
    UCP_FEATURE_DEVICE        = UCS_BIT(8)  /**< Accepted; see device/ucp_host.h */
};

/** Valid fields of ucp_params_t. */
enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES          = UCS_BIT(0), /**< features */
    UCP_PARAM_FIELD_REQUEST_SIZE      = UCS_BIT(1), /**< request_size */
    UCP_PARAM_FIELD_REQUEST_INIT      = UCS_BIT(2), /**< request_init */
    UCP_PARAM_FIELD_REQUEST_CLEANUP   = UCS_BIT(3), /**< request_cleanup */
    UCP_PARAM_FIELD_TAG_SENDER_MASK   = UCS_BIT(4), /**< tag_sender_mask */
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = UCS_BIT(5), /**< mt_workers_shared */
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = UCS_BIT(6), /**< estimated_num_eps */
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = UCS_BIT(7), /**< estimated_num_ppn */
    UCP_PARAM_FIELD_NAME              = UCS_BIT(8), /**< name */
    UCP_PARAM_FIELD_NODE_LOCAL_ID     = UCS_BIT(9)  /**< node_local_id */
};

/** Options of ucp_init(). Only features is required. */
typedef struct ucp_params {
    uint64_t field_mask;                            /**< From ucp_params_field */
    uint64_t features;                              /**< From ucp_feature */
    size_t request_size;                            /**< The user's bytes at each request pointer */
    ucp_request_init_callback_t request_init;       /**< Prepares them; UCP never writes there */
    ucp_request_cleanup_callback_t request_cleanup; /**< Undoes that */
    uint64_t tag_sender_mask;                       /**< Hint: tag bits that name the sender */
    int mt_workers_shared;                          /**< Nonzero if threads share the context */
    size_t estimated_num_eps;                       /**< Hint: endpoints per worker */
    size_t estimated_num_ppn;                       /**< Hint: processes on this host */
    const char *name;                               /**< For the log */
    size_t node_local_id;                           /**< Hint: this process's rank on its host */
} ucp_params_t;

/** What ucp_init() calls, naming the headers' version. Older versions are accepted. */
ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p);

/**
 * Create a context on the devices that @a config allows. With NULL, the settings are read afresh.
 *
 * @return UCS_OK and a context to destroy with ucp_cleanup(); UCS_ERR_NO_DEVICE if no transport is
 *         left to use; or another error.
 */
static inline ucs_status_t ucp_init(const ucp_params_t *params, const ucp_config_t *config,
                                    ucp_context_h *context_p)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context_p);
}

/** Destroy a context, once its workers are destroyed and its memory is unmapped. */
void ucp_cleanup(ucp_context_h context);

/** What ucp_context_query() is asked for. */
enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE        = UCS_BIT(0), /**< request_size */
    UCP_ATTR_FIELD_THREAD_MODE         = UCS_BIT(1), /**< thread_mode */
    UCP_ATTR_FIELD_MEMORY_TYPES        = UCS_BIT(2), /**< memory_types */
    UCP_ATTR_FIELD_NAME                = UCS_BIT(3), /**< name */
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = UCS_BIT(4)  /**< device_counter_size */
};

/** Facts about a context. */
typedef struct ucp_context_attr {
    uint64_t field_mask;            /**< From ucp_context_attr_field */
    size_t request_size;            /**< UCP's bytes before each request pointer */
    ucs_thread_mode_t thread_mode;  /**< Whether threads may share it */
    uint64_t memory_types;          /**< A bit for each usable ucs_memory_type_t */
    char name[UCP_ENTITY_NAME_MAX]; /**< As given, or made up */
    size_t device_counter_size;     /**< For ucp_device_counter_init() */
} ucp_context_attr_t;

/** Fill the fields that the mask names. Returns UCS_OK. */
ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);

/** List the context's memory domains and transports, in the form that Open MPI parses. */
void ucp_context_print_info(const ucp_context_h context, FILE *stream);

END_C_DECLS

#endif
