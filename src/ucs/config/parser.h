/*
 * parser.h - tables of settings, filled from defaults, ucx.conf and the environment.
 *
 *     static ucs_config_field_t posix_table[] = {
 *         {"MM_", "FIFO_SIZE=128", NULL, offsetof(posix_config_t, super),
 * UCS_CONFIG_TYPE_TABLE(mm_table)},
 *         {"DIR", "/tmp", "Help.", offsetof(posix_config_t, dir), UCS_CONFIG_TYPE_STRING},
 *         {0}};
 *     UCS_CONFIG_REGISTER_TABLE(posix_table, "posix transport", "POSIX_", posix_config_t,
 * &ucs_config_global_list)
 *
 * A field answers to the prefix of each table round it (UCX_MM_FIFO_SIZE, UCX_POSIX_FIFO_SIZE). The
 * strongest source wins, and within a source the outermost prefix. A sub-table's default overrides
 * its fields' defaults, as "A=1;B=2". UCC is compiled against these layouts and signatures.
 */
#ifndef UCS_PARSER_H
#define UCS_PARSER_H

#include <ucs/config/value.h>
#include <ucs/datastruct/list.h>

#include <stdio.h>

BEGIN_C_DECLS

#define UCS_DEFAULT_ENV_PREFIX "UCX_"

typedef struct ucs_config_field {
    const char *name; /**< NULL ends a table. */
    const char *dfl_value;
    const char *doc;
    size_t offset;
    ucs_config_parser_t parser;
} ucs_config_field_t;

typedef struct ucs_config_global_list_entry {
    const char *name;   /**< A title. */
    const char *prefix; /**< Such as "TCP_"; may be "" or NULL. */
    ucs_config_field_t *table;
    size_t size; /**< Of the struct that the table describes. */
    ucs_list_link_t list;
    uint8_t flags; /**< Unused; it keeps the layout. */
} ucs_config_global_list_entry_t;

/** Every registered table. It changes only while a library is loaded or unloaded. */
extern ucs_list_link_t ucs_config_global_list;

#define UCS_CONFIG_TYPE_TABLE(table)                                                     \
    {                                                                                    \
        ucs_config_sscanf_table, NULL, ucs_config_clone_table, ucs_config_release_table, \
            ucs_config_help_table, ucs_config_doc_nop, table                             \
    }

ucs_config_read_func_t ucs_config_sscanf_table;
ucs_config_clone_func_t ucs_config_clone_table;
ucs_config_release_func_t ucs_config_release_table;
ucs_config_help_func_t ucs_config_help_table;

/** Keeps an entry that the caller defined in @a registry while its library is loaded. */
#define UCS_CONFIG_REGISTER_TABLE_ENTRY(entry, registry) \
    UCS_CONFIG_REGISTER_AS(__COUNTER__, entry, registry)
#define UCS_CONFIG_REGISTER_AS(id, entry, registry) UCS_CONFIG_REGISTER_HOOKS(id, entry, registry)
#define UCS_CONFIG_REGISTER_HOOKS(id, entry, registry)                       \
    __attribute__((constructor)) static void ucs_config_register_##id(void)  \
    {                                                                        \
        ucs_list_add_tail(registry, &(entry)->list);                         \
    }                                                                        \
    __attribute__((destructor)) static void ucs_config_unregister_##id(void) \
    {                                                                        \
        ucs_list_del(&(entry)->list);                                        \
    }

/** Defines and registers the entry that UCS_CONFIG_GET_TABLE(@a table) points to. */
#define UCS_CONFIG_REGISTER_TABLE(table, title, prefix, type, registry) \
    static ucs_config_global_list_entry_t table##_config_entry = {      \
        title, prefix, table, sizeof(type), {NULL, NULL}, 0};           \
    UCS_CONFIG_REGISTER_TABLE_ENTRY(&table##_config_entry, registry)

#define UCS_CONFIG_GET_TABLE(table) (&table##_config_entry)

/**
 * Fill @a opts from every source. @a env_prefix is "UCX_" (or NULL), or one such as "MPI_UCX_",
 * whose variables then override the plain ones.
 *
 * A wrong value is logged once per process. It is skipped with @a ignore_errors; otherwise the
 * result is UCS_ERR_INVALID_PARAM. After a failure there is nothing to release.
 */
ucs_status_t ucs_config_parser_fill_opts(void *opts, ucs_config_global_list_entry_t *entry,
                                         const char *env_prefix, int ignore_errors);

ucs_status_t ucs_config_parser_set_default_values(void *opts, ucs_config_field_t *fields);

ucs_status_t ucs_config_parser_clone_opts(const void *src, void *dst, ucs_config_field_t *fields);

void ucs_config_parser_release_opts(void *opts, ucs_config_field_t *fields);

/**
 * Change one setting. @a name has no "UCX_"; it may start with @a prefix (the table's own, or
 * NULL) or a sub-table's, or be bare.
 *
 * @return UCS_OK; UCS_ERR_NO_ELEM, silently, for an unknown name; UCS_ERR_INVALID_PARAM, logged,
 *         for a wrong value, which leaves the old one in place.
 */
ucs_status_t ucs_config_parser_set_value(void *opts, ucs_config_field_t *fields, const char *prefix,
                                         const char *name, const char *value);

/** Write one setting as text. UCS_ERR_NO_ELEM for an unknown name. */
ucs_status_t ucs_config_parser_get_value(void *opts, ucs_config_field_t *fields, const char *name,
                                         char *value, size_t max);

/** Print as a valid ucx.conf. @a filter is NULL, or text that a name must contain. */
void ucs_config_parser_print_opts(FILE *stream, const char *title, const void *opts,
                                  ucs_config_field_t *fields, const char *table_prefix,
                                  const char *env_prefix, ucs_config_print_flags_t flags,
                                  const char *filter);

/** Fill and print each table of @a config_list. */
void ucs_config_parser_print_all_opts(FILE *stream, const char *env_prefix,
                                      ucs_config_print_flags_t flags, ucs_list_link_t *config_list,
                                      const char *filter);

/** @a value if it is within the bounds; else the nearer bound, with one warning about @a name. */
double ucs_config_fit(const char *name, double value, double min, double max);

/** A field, as a walk finds it. */
typedef struct {
    const ucs_config_field_t *field;
    size_t offset;               /**< From the start of the outermost struct. */
    const char *const *prefixes; /**< Those it answers to, outermost first; none is NULL. */
    unsigned num_prefixes;
} ucs_config_leaf_t;

typedef ucs_status_t (*ucs_config_visit_func_t)(const ucs_config_leaf_t *leaf, void *arg);

/** Visit each field, through sub-tables, until a visit returns other than UCS_OK. */
ucs_status_t ucs_config_parser_walk(const ucs_config_field_t *fields, const char *prefix,
                                    ucs_config_visit_func_t visit, void *arg);

/** Whether a registered table has a setting of this full name (without "UCX_"), or of which it is
 * UCX's name. */
int ucs_config_global_list_has_field(const char *name);

/** Whether @a name (without "UCX_") is one of UCX's that Weft accepts and has no use for. */
bool ucs_config_is_ignored(const char *name);

/** Warn, once, if @a name is ignored and that changes what @a value asks for. @a origin may be
 * NULL. */
void ucs_config_warn_if_it_matters(const char *name, const char *value, const char *origin);

/** The same for each variable of the environment and ucx.conf. */
void ucs_config_warn_unsupported(const char *env_prefix);

/** Write the registered name (without "UCX_") that @a name may be a misspelling of, if any. */
bool ucs_config_nearest_field(const char *name, char *buf, size_t max);

/** @a nearest is a whole variable's name, or NULL. @a origin is a file, or NULL. */
typedef void (*ucs_config_unused_func_t)(const char *name, const char *nearest, const char *origin,
                                         void *arg);

/** Report each variable of the environment and ucx.conf that is neither registered nor ignored. */
void ucs_config_for_each_unused(const char *env_prefix, ucs_config_unused_func_t report, void *arg);

/** Warn of the unsupported, and unless UCX_WARN_UNUSED_ENV_VARS=n of the unused, once per process.
 */
void ucs_config_warn_unused_env_vars(const char *env_prefix);

/** Read the ucx.conf files again, as is done by itself before the first fill. */
void ucs_config_parse_config_files(void);

/** Read one more file, which overrides those before it. UCS_ERR_IO_ERROR (logged) if it cannot. */
ucs_status_t ucs_config_add_file(const char *path);

END_C_DECLS

#endif
