/*
 * global_opts.h - the settings of the whole process, read when libucs is loaded.
 */
#ifndef UCS_GLOBAL_OPTS_H
#define UCS_GLOBAL_OPTS_H

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdio.h>

BEGIN_C_DECLS

/** The name of the setting that turns off warnings about unknown variables. */
#define UCS_GLOBAL_OPTS_WARN_UNUSED_CONFIG "WARN_UNUSED_ENV_VARS"

/**
 * The values. Programs link to this object, so it has the size and the offsets that it has in UCX;
 * the unused members stand where UCX keeps settings that Weft does not have.
 */
typedef struct {
    ucs_log_component_config_t log_component; /**< UCX_LOG_LEVEL and UCX_LOG_FILE_FILTER */
    char *log_file;                           /**< UCX_LOG_FILE */
    size_t log_file_size;                     /**< UCX_LOG_FILE_SIZE */
    unsigned log_file_rotate;                 /**< UCX_LOG_FILE_ROTATE */
    uint64_t unused1[3];                      /**< Zero */
    uint64_t handle_errors;                   /**< UCX_HANDLE_ERRORS; see ucs_handle_error_t */
    UCS_CONFIG_ARRAY_FIELD(int, signals) error_signals; /**< UCX_ERROR_SIGNALS */
    uint32_t unused2[7];                                /**< Zero */
    ucs_log_level_t log_level_trigger;                  /**< UCX_LOG_LEVEL_TRIGGER */
    int warn_unused_env_vars;                           /**< UCX_WARN_UNUSED_ENV_VARS */
    char *stats_dest;                                   /**< UCX_STATS_DEST */
    uint64_t unused3[6];                                /**< Zero */
    uint64_t profile_mode;                              /**< UCX_PROFILE_MODE */
    char *profile_file;                                 /**< UCX_PROFILE_FILE */
    size_t profile_log_size;                            /**< UCX_PROFILE_LOG_SIZE */
#ifdef __x86_64__
    uint64_t unused4[28]; /**< Zero */
#else
    uint64_t unused4[24]; /**< Zero */
#endif
} ucs_global_opts_t;

/** Read it freely; change it with ucs_global_opts_set_value(). */
extern ucs_global_opts_t ucs_global_opts;

/**
 * Change one setting, such as "LOG_LEVEL".
 *
 * @return UCS_OK, UCS_ERR_NO_ELEM for an unknown name, or UCS_ERR_INVALID_PARAM for a wrong value.
 */
ucs_status_t ucs_global_opts_set_value(const char *name, const char *value);

/** Write one setting as text of at most @a max bytes. UCS_ERR_NO_ELEM for an unknown name. */
ucs_status_t ucs_global_opts_get_value(const char *name, char *value, size_t max);

/** Print them all, in the form of a ucx.conf. */
void ucs_global_opts_print(FILE *stream, ucs_config_print_flags_t print_flags);

END_C_DECLS

#endif
