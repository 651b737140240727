/* tool.c - how the tools fail, and how they read arguments. */

#include "tool.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/string.h>

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void (*tool_error_hook)(const char *message);
const char *tool_error_place;

void tool_exit(int code, const char *format, ...)
{
    char message[1024] = "";
    va_list args;

    if (tool_error_place != NULL) {
        snprintf(message, sizeof(message), "%s: ", tool_error_place);
    }
    va_start(args, format);
    vsnprintf(message + strlen(message), sizeof(message) - strlen(message), format, args);
    va_end(args);

    fflush(stdout);
    if (tool_error_hook != NULL) {
        tool_error_hook(message);
    } else {
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    }
    /* Not exit(): other threads may still be inside the libraries. */
    _exit(code);
}

void *tool_alloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);

    if (memory == NULL) {
        tool_fail("cannot allocate %zu times %zu bytes", count, size);
    }
    return memory;
}

void tool_log_to_stderr(void)
{
    if (strcmp(ucs_global_opts.log_file, "stdout") == 0) {
        ucs_global_opts_set_value("LOG_FILE", "stderr");
    }
}

static tool_log_func_t tool_log_taker;

static ucs_log_func_rc_t tool_log_handler(const char *file, unsigned line, const char *function,
                                          ucs_log_level_t level,
                                          const ucs_log_component_config_t *component,
                                          const char *format, va_list args)
{
    char message[4096];

    if (level > UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    vsnprintf(message, sizeof(message), format, args);
    tool_log_taker(message);
    return UCS_LOG_FUNC_RC_STOP;
}

void tool_take_warnings(tool_log_func_t take)
{
    if (tool_log_taker != NULL) {
        ucs_log_pop_handler();
    }
    tool_log_taker = take;
    if (take != NULL) {
        ucs_log_push_handler(tool_log_handler);
    }
}

void tool_flush_output(void)
{
    if ((fflush(stdout) != 0) || ferror(stdout)) {
        tool_fail("cannot write the output: %m");
    }
}

void tool_bad_option(int result, char *const *argv)
{
    char letter[]    = {'-', optopt, '\0'};
    const char *name = ((optopt > 0) && (optopt < 128)) ? letter : argv[optind - 1];

    if (result == ':') {
        tool_usage_error("option %s needs a value", name);
    }
    tool_usage_error("unknown option %s; see --help", name);
}

uint64_t tool_parse_number(const char *option, const char *text, uint64_t min, uint64_t max)
{
    char *end;

    errno          = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || (*end != '\0') || (errno != 0) || (value < min) ||
        (value > max)) {
        tool_usage_error("%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", option, min,
                         max, text);
    }
    return value;
}

size_t tool_parse_size(const char *option, const char *text)
{
    size_t size;

    if ((ucs_str_to_memunits(text, &size) != UCS_OK) || (size >= UCS_MEMUNITS_AUTO)) {
        tool_usage_error("%s takes a size such as 512, 8k or 2m, not '%s'", option, text);
    }
    return size;
}

unsigned tool_parse_choice(const char *option, const char *text, const char *const *choices)
{
    char list[512] = "";
    unsigned count;

    for (count = 0; choices[count] != NULL; count++) {
        if (strcmp(text, choices[count]) == 0) {
            return count;
        }
        ucs_string_appendf(list, sizeof(list), "%s%s", count ? ", " : "", choices[count]);
    }

    const char *nearest = ucs_string_nearest(text, choices, count);
    if (nearest != NULL) {
        tool_usage_error("%s does not take '%s'; did you mean '%s'?", option, text, nearest);
    }
    tool_usage_error("%s does not take '%s', only %s", option, text, list);
}
