/*
 * settings.c - fuzzes ucx.conf and every type of value.
 *
 * The input is read as a file, and is also given whole to each type. Whatever a type accepts
 * must print as text that it accepts again.
 */
#include <ucs/config/parser.h>
#include <ucs/debug/assert.h>

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SLOT 32 /* bytes: room for any value */

static const char *words[] = {"one", "two", "off", NULL};

static ucs_config_field_t inner_table[] = {{"A", "1", "", 0, UCS_CONFIG_TYPE_INT}, {0}};

static ucs_config_field_t table[] = {{"IN_", "A=2", NULL, 0, UCS_CONFIG_TYPE_TABLE(inner_table)},
                                     {"B", "1", "", 1 * SLOT, UCS_CONFIG_TYPE_UINT},
                                     {"C", "1", "", 2 * SLOT, UCS_CONFIG_TYPE_ULUNITS},
                                     {"D", "1", "", 3 * SLOT, UCS_CONFIG_TYPE_DOUBLE},
                                     {"E", "y", "", 4 * SLOT, UCS_CONFIG_TYPE_BOOL},
                                     {"F", "y", "", 5 * SLOT, UCS_CONFIG_TYPE_TERNARY},
                                     {"G", "y", "", 6 * SLOT, UCS_CONFIG_TYPE_ON_OFF_AUTO},
                                     {"H", "1", "", 7 * SLOT, UCS_CONFIG_TYPE_TIME},
                                     {"I", "1", "", 8 * SLOT, UCS_CONFIG_TYPE_TIME_UNITS},
                                     {"J", "1", "", 9 * SLOT, UCS_CONFIG_TYPE_MEMUNITS},
                                     {"K", "1", "", 10 * SLOT, UCS_CONFIG_TYPE_THRESH},
                                     {"L", "1", "", 11 * SLOT, UCS_CONFIG_TYPE_RANGE_SPEC},
                                     {"M", "one", "", 12 * SLOT, UCS_CONFIG_TYPE_ENUM(words)},
                                     {"N", "one", "", 13 * SLOT, UCS_CONFIG_TYPE_BITMAP(words)},
                                     {"X", "", "", 14 * SLOT, UCS_CONFIG_TYPE_STRING},
                                     {"Y", "", "", 15 * SLOT, UCS_CONFIG_TYPE_STRING_ARRAY},
                                     {"Z", "all", "", 16 * SLOT, UCS_CONFIG_TYPE_ALLOW_LIST},
                                     {0}};

typedef struct {
    uint64_t slots[17][SLOT / sizeof(uint64_t)];
} opts_t;

UCS_CONFIG_REGISTER_TABLE(table, "fuzz", "", opts_t, &ucs_config_global_list)

static ucs_log_func_rc_t discard(const char *file, unsigned line, const char *function,
                                 ucs_log_level_t level, const ucs_log_component_config_t *component,
                                 const char *format, va_list args)
{
    char message[4096];

    /* Formatted, so that the sanitizer checks the arguments. */
    vsnprintf(message, sizeof(message), format, args);
    return UCS_LOG_FUNC_RC_STOP;
}

static void read_as_file(const uint8_t *data, size_t size)
{
    int fd = memfd_create("ucx.conf", MFD_CLOEXEC);
    char path[32];

    ucs_assert_always(write(fd, data, size) == (ssize_t)size);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    ucs_config_parse_config_files();
    ucs_config_add_file(path);
    close(fd);
}

static void read_as_value(opts_t *opts, const char *name, const char *text)
{
    char printed[128];

    if (ucs_config_parser_set_value(opts, table, NULL, name, text) == UCS_OK) {
        ucs_config_parser_get_value(opts, table, name, printed, sizeof(printed));

        /* Free text may be cut short here, or lose another pair of quotes. */
        ucs_status_t status = ucs_config_parser_set_value(opts, table, NULL, name, printed);
        ucs_assert_always((status == UCS_OK) || (name[0] >= 'X'));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    opts_t opts, copy;

    ucs_log_push_handler(discard);
    read_as_file(data, size);
    ucs_config_warn_unused_env_vars("MPI_UCX_");
    ucs_assert_always(
        ucs_config_parser_fill_opts(&opts, UCS_CONFIG_GET_TABLE(table), "MPI_UCX_", 1) == UCS_OK);

    for (const char *name = "ABCDEFGHIJKLMNXYZ"; *name != '\0'; ++name) {
        read_as_value(&opts, (char[]){*name, '\0'}, text);
    }
    ucs_assert_always(ucs_config_parser_clone_opts(&opts, &copy, table) == UCS_OK);
    ucs_config_parser_release_opts(&opts, table);
    ucs_config_parser_release_opts(&copy, table);
    ucs_log_pop_handler();
    free(text);
    return 0;
}
