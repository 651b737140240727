/*
 * global_opts.c - the settings of the whole process, and what libucs does when it is loaded.
 */
#include <ucs/config/global_opts.h>

#include <ucs/config/parser.h>
#include <ucs/debug/crash.h>
#include <ucs/debug/log.h>
#include <ucs/profile/profile.h>

#define UCS_GLOBAL_OPT(member) offsetof(ucs_global_opts_t, member)

ucs_global_opts_t ucs_global_opts = {.log_component = {UCS_LOG_LEVEL_WARN, "UCX", NULL},
                                     .log_file_size = UCS_MEMUNITS_INF};

static const char *const ucs_handle_error_names[] = {[UCS_HANDLE_ERROR_BACKTRACE] = "bt",
                                                     [UCS_HANDLE_ERROR_FREEZE]    = "freeze",
                                                     [UCS_HANDLE_ERROR_DEBUG]     = "debug",
                                                     [UCS_HANDLE_ERROR_NONE]      = "none",
                                                     NULL};

static ucs_config_array_t ucs_config_array_signals = {sizeof(int), UCS_CONFIG_TYPE_SIGNO};

static ucs_config_field_t ucs_global_opts_table[] = {
    {"LOG_LEVEL", "warn",
     "How much to log. The levels after debug need a build with --enable-debug.",
     UCS_GLOBAL_OPT(log_component), UCS_CONFIG_TYPE_LOG_COMP},

    {"LOG_FILE_FILTER", "*", "Log only from the source files that match this shell pattern.",
     UCS_GLOBAL_OPT(log_component.file_filter), UCS_CONFIG_TYPE_STRING},

    {"LOG_LEVEL_TRIGGER", "fatal",
     "Abort the process at a message of this level or a graver one, to find where it comes from.",
     UCS_GLOBAL_OPT(log_level_trigger), UCS_CONFIG_TYPE_ENUM(ucs_log_level_names)},

    {"LOG_FILE", "stdout",
     "Where to log: stdout, stderr, or a file to append to. In its name, %p is the process id and "
     "%h the host.",
     UCS_GLOBAL_OPT(log_file), UCS_CONFIG_TYPE_STRING},

    {"LOG_FILE_SIZE", "inf", "The size past which a log file starts again.",
     UCS_GLOBAL_OPT(log_file_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"LOG_FILE_ROTATE", "0",
     "How many full log files to keep, as FILE.1 (the newest), FILE.2 and so on.",
     UCS_GLOBAL_OPT(log_file_rotate), UCS_CONFIG_TYPE_UINT},

    {"HANDLE_ERRORS", "none",
     "What a process does when it crashes: bt prints a backtrace, and freeze or debug also waits "
     "for a debugger. With none, Weft takes no signal.",
     UCS_GLOBAL_OPT(handle_errors), UCS_CONFIG_TYPE_BITMAP(ucs_handle_error_names)},

    {"ERROR_SIGNALS", "ILL,SEGV,BUS,FPE", "The signals that UCX_HANDLE_ERRORS applies to.",
     UCS_GLOBAL_OPT(error_signals), UCS_CONFIG_TYPE_ARRAY(signals)},

    {"WARN_UNUSED_ENV_VARS", "y", "Warn of UCX_ variables that are not settings.",
     UCS_GLOBAL_OPT(warn_unused_env_vars), UCS_CONFIG_TYPE_BOOL},

    {"STATS_DEST", "",
     "Where to write counters, named as for UCX_LOG_FILE; empty keeps none. Needs a build with "
     "--enable-stats.",
     UCS_GLOBAL_OPT(stats_dest), UCS_CONFIG_TYPE_STRING},

    {"PROFILE_MODE", "",
     "Either word records UCP calls and requests as a Chrome trace. Needs a build with "
     "--enable-profiling.",
     UCS_GLOBAL_OPT(profile_mode), UCS_CONFIG_TYPE_BITMAP(ucs_profile_mode_names)},

    {"PROFILE_FILE", "ucx_%h_%p.json",
     "Where to write the trace at exit, named as for UCX_LOG_FILE.", UCS_GLOBAL_OPT(profile_file),
     UCS_CONFIG_TYPE_STRING},

    {"PROFILE_LOG_SIZE", "32m",
     "Memory for the trace. When it is full, the oldest events make room.",
     UCS_GLOBAL_OPT(profile_log_size), UCS_CONFIG_TYPE_MEMUNITS},

    {0}};

UCS_CONFIG_REGISTER_TABLE(ucs_global_opts_table, "Logging and diagnostics", "", ucs_global_opts_t,
                          &ucs_config_global_list)

ucs_status_t ucs_global_opts_set_value(const char *name, const char *value)
{
    ucs_status_t status =
        ucs_config_parser_set_value(&ucs_global_opts, ucs_global_opts_table, NULL, name, value);

    if (status != UCS_OK) {
        return status;
    }
    if (strcasecmp(name, "LOG_FILE") == 0) {
        ucs_log_set_file(ucs_global_opts.log_file);
    } else if ((strcasecmp(name, "HANDLE_ERRORS") == 0) ||
               (strcasecmp(name, "ERROR_SIGNALS") == 0)) {
        ucs_crash_update_handlers();
    }
    return UCS_OK;
}

ucs_status_t ucs_global_opts_get_value(const char *name, char *value, size_t max)
{
    return ucs_config_parser_get_value(&ucs_global_opts, ucs_global_opts_table, name, value, max);
}

void ucs_global_opts_print(FILE *stream, ucs_config_print_flags_t print_flags)
{
    ucs_config_parser_print_opts(stream, UCS_CONFIG_GET_TABLE(ucs_global_opts_table)->name,
                                 &ucs_global_opts, ucs_global_opts_table, NULL, NULL, print_flags,
                                 NULL);
}

__attribute__((constructor)) static void ucs_global_opts_load(void)
{
    /* This may be any program, and its output a pipe, so until it is loaded stdout is spared. */
    ucs_log_set_file("stderr");

    /* Loading cannot fail, so a wrong value draws a warning and leaves the default. */
    if (ucs_config_parser_fill_opts(&ucs_global_opts, UCS_CONFIG_GET_TABLE(ucs_global_opts_table),
                                    NULL, 1) != UCS_OK) {
        return;
    }

    ucs_crash_update_handlers();
    if (ucs_global_opts.profile_mode != 0) {
#ifdef ENABLE_PROFILING
        ucs_profile_init(ucs_global_opts.profile_mode, ucs_global_opts.profile_file,
                         ucs_global_opts.profile_log_size, &ucs_profile_default_ctx);
#else
        ucs_warn("UCX_PROFILE_MODE has no effect: this build lacks --enable-profiling");
#endif
    }
#ifndef ENABLE_STATS
    if (ucs_global_opts.stats_dest[0] != '\0') {
        ucs_warn("UCX_STATS_DEST has no effect: this build lacks --enable-stats");
    }
#endif
    ucs_log_set_file(ucs_global_opts.log_file);
}
