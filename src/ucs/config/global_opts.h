/*
 * global_opts.h - the settings of the whole process, read when libucs is loaded.
 */
#ifndef UCS_GLOBAL_OPTS_H
#define UCS_GLOBAL_OPTS_H

#include <ucs/config/parser.h>

BEGIN_C_DECLS

typedef struct {
    ucs_log_level_t log_level;
    char *log_file;
    int warn_unused_env_vars;
    char *stats_dest;
    uint64_t profile_mode;
    char *profile_file;
    size_t profile_log_size;
} ucs_global_opts_t;

extern ucs_global_opts_t ucs_global_opts;

/** Change one, such as "LOG_LEVEL". Results are those of ucs_config_parser_set_value(). */
ucs_status_t ucs_global_opts_set_value(const char *name, const char *value);

ucs_status_t ucs_global_opts_get_value(const char *name, char *value, size_t max);

END_C_DECLS

#endif
