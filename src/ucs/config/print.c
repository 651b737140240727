/*
 * print.c - prints settings in a form that reads back as a ucx.conf.
 */
#include <ucs/config/source.h>

#include <ucs/sys/math.h>

#include <stdlib.h>

#define UCS_CONFIG_TEXT_MAX  4096
#define UCS_CONFIG_DOC_WIDTH 96

typedef struct {
    FILE *stream;
    const char *title; /* NULL once it is printed */
    const void *opts;
    void *defaults; /* NULL unless they are to be commented out */
    const char *env_prefix;
    ucs_config_print_flags_t flags;
    const char *filter;
} ucs_config_printer_t;

static void ucs_config_print_comment(FILE *stream, const char *text)
{
    while (*text != '\0') {
        int length = strcspn(text, "\n");

        if (length > UCS_CONFIG_DOC_WIDTH) {
            const char *space = memrchr(text, ' ', UCS_CONFIG_DOC_WIDTH);
            length            = (space == NULL) ? length : (space - text);
        }
        fprintf(stream, "# %.*s\n", length, text);
        text += length + (text[length] != '\0');
    }
}

static void ucs_config_print_doc(const ucs_config_printer_t *printer, const ucs_config_leaf_t *leaf)
{
    const ucs_config_field_t *field = leaf->field;
    char syntax[512];

    field->parser.help(syntax, sizeof(syntax), field->parser.arg);
    fprintf(printer->stream, "#\n");
    ucs_config_print_comment(printer->stream, field->doc ?: "");
    fprintf(printer->stream, "#\n# syntax:    %s\n", syntax);
    for (unsigned i = 1; i < leaf->num_prefixes; ++i) {
        if (strcmp(leaf->prefixes[i], leaf->prefixes[i - 1]) != 0) {
            fprintf(printer->stream, "# inherits:  %s%s%s\n", printer->env_prefix,
                    leaf->prefixes[i], field->name);
        }
    }
    fprintf(printer->stream, "#\n");
}

static ucs_status_t ucs_config_print_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    char name[UCS_CONFIG_NAME_MAX], value[UCS_CONFIG_TEXT_MAX] = "",
                                    usual[UCS_CONFIG_TEXT_MAX] = "";
    const ucs_config_parser_t *parser                          = &leaf->field->parser;
    ucs_config_printer_t *printer                              = arg;

    snprintf(name, sizeof(name), "%s%s%s", printer->env_prefix, leaf->prefixes[0],
             leaf->field->name);
    if (ucs_config_leaf_is_alias(leaf) ||
        ((printer->filter != NULL) && (strcasestr(name, printer->filter) == NULL))) {
        return UCS_OK;
    }

    if ((printer->flags & UCS_CONFIG_PRINT_HEADER) && (printer->title != NULL)) {
        fprintf(printer->stream, "\n#\n# %s\n#\n\n", printer->title);
        printer->title = NULL;
    }
    if (!(printer->flags & UCS_CONFIG_PRINT_CONFIG)) {
        return UCS_OK;
    }
    if (printer->flags & UCS_CONFIG_PRINT_DOC) {
        ucs_config_print_doc(printer, leaf);
    }

    parser->write(value, sizeof(value), UCS_PTR_BYTE_OFFSET(printer->opts, leaf->offset),
                  parser->arg);
    if (printer->defaults != NULL) {
        parser->write(usual, sizeof(usual), UCS_PTR_BYTE_OFFSET(printer->defaults, leaf->offset),
                      parser->arg);
    }

    bool commented    = (printer->defaults != NULL) && (strcmp(value, usual) == 0);
    const char *quote = (strpbrk(value, "#;") == NULL) ? ""
                        : (strchr(value, '"') == NULL) ? "\""
                                                       : "'";
    fprintf(printer->stream, "%s%s=%s%s%s\n%s", commented ? "# " : "", name, quote, value, quote,
            (printer->flags & UCS_CONFIG_PRINT_DOC) ? "\n" : "");
    return UCS_OK;
}

static ucs_status_t ucs_config_bound_size(const ucs_config_leaf_t *leaf, void *arg)
{
    *(size_t *)arg = ucs_max(*(size_t *)arg, leaf->offset + UCS_CONFIG_VALUE_MAX);
    return UCS_OK;
}

static void *ucs_config_make_defaults(ucs_config_field_t *fields)
{
    size_t size = 1;

    ucs_config_parser_walk(fields, NULL, ucs_config_bound_size, &size);

    void *defaults = calloc(1, size);
    if ((defaults != NULL) && (ucs_config_parser_set_default_values(defaults, fields) != UCS_OK)) {
        free(defaults);
        return NULL;
    }
    return defaults;
}

void ucs_config_parser_print_opts(FILE *stream, const char *title, const void *opts,
                                  ucs_config_field_t *fields, const char *table_prefix,
                                  const char *env_prefix, ucs_config_print_flags_t flags,
                                  const char *filter)
{
    ucs_config_printer_t printer = {stream, title, opts, NULL, env_prefix ?: UCS_DEFAULT_ENV_PREFIX,
                                    flags,  filter};

    if (flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT) {
        printer.defaults = ucs_config_make_defaults(fields);
    }
    ucs_config_parser_walk(fields, table_prefix, ucs_config_print_leaf, &printer);
    if (printer.defaults != NULL) {
        ucs_config_parser_release_opts(printer.defaults, fields);
        free(printer.defaults);
    }
}

void ucs_config_parser_print_all_opts(FILE *stream, const char *env_prefix,
                                      ucs_config_print_flags_t flags, ucs_list_link_t *config_list,
                                      const char *filter)
{
    ucs_config_global_list_entry_t *entry;

    ucs_list_for_each (entry, config_list, list) {
        void *opts = calloc(1, entry->size);

        if ((opts != NULL) && (ucs_config_parser_fill_opts(opts, entry, env_prefix, 1) == UCS_OK)) {
            ucs_config_parser_print_opts(stream, entry->name, opts, entry->table, entry->prefix,
                                         env_prefix, flags, filter);
            ucs_config_parser_release_opts(opts, entry->table);
        }
        free(opts);
    }
}
