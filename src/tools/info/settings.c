/* settings.c - every setting, with its value in this environment (-c). */

#include "info.h"

#include <tools/common/json.h>
#include <ucs/config/parser.h>

#include <stdlib.h>

typedef struct {
    const char *title;
    void *values;
    void *defaults;
    const char *filter;
} table_t;

static void print_value(const char *key, const ucs_config_leaf_t *leaf, const void *options)
{
    const ucs_config_parser_t *parser = &leaf->field->parser;
    char text[4096];

    parser->write(text, sizeof(text), UCS_PTR_BYTE_OFFSET(options, leaf->offset), parser->arg);
    json_string(key, text);
}

static const char *full_name(const ucs_config_leaf_t *leaf, unsigned prefix, char *name, size_t max)
{
    snprintf(name, max, UCS_DEFAULT_ENV_PREFIX "%s%s", leaf->prefixes[prefix], leaf->field->name);
    return name;
}

static ucs_status_t print_setting(const ucs_config_leaf_t *leaf, void *arg)
{
    const table_t *table = arg;
    char text[512];

    full_name(leaf, 0, text, sizeof(text));
    if ((table->filter != NULL) && (strstr(text, table->filter) == NULL)) {
        return UCS_OK;
    }

    json_open_object(NULL);
    json_string("name", text);
    json_open_array("inherits");
    for (unsigned i = 1; i < leaf->num_prefixes; i++) {
        json_string(NULL, full_name(leaf, i, text, sizeof(text)));
    }
    json_close();
    json_string("group", table->title);
    print_value("value", leaf, table->values);
    print_value("default", leaf, table->defaults);
    leaf->field->parser.help(text, sizeof(text), leaf->field->parser.arg);
    json_string("syntax", text);
    json_string("help", leaf->field->doc ? leaf->field->doc : "");
    json_close();
    return UCS_OK;
}

static void print_table(ucs_config_global_list_entry_t *entry, const char *filter)
{
    table_t table = {entry->name, tool_alloc(1, entry->size), tool_alloc(1, entry->size), filter};

    /* As text too, so that a wrong value fails the command. */
    tool_check(ucs_config_parser_fill_opts(table.values, entry, NULL, 0), "read the settings");
    if (info_json) {
        tool_check(ucs_config_parser_set_default_values(table.defaults, entry->table),
                   "read the defaults");
        ucs_config_parser_walk(entry->table, entry->prefix, print_setting, &table);
        ucs_config_parser_release_opts(table.defaults, entry->table);
    }
    ucs_config_parser_release_opts(table.values, entry->table);
    free(table.defaults);
    free(table.values);
}

void info_print_settings(ucs_config_print_flags_t flags, const char *filter)
{
    ucs_config_global_list_entry_t *entry;

    info_open_list("settings");
    ucs_list_for_each (entry, &ucs_config_global_list, list) {
        print_table(entry, filter);
    }
    info_close();

    if (!info_json) {
        ucs_config_parser_print_all_opts(stdout, UCS_DEFAULT_ENV_PREFIX, flags,
                                         &ucs_config_global_list, filter);
    }
}
