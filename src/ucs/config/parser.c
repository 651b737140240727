/*
 * parser.c - fills, changes, copies and releases the struct that a table describes.
 *
 * Every operation is a walk over the table's leaves. A value is replaced only by one that is known
 * to parse, so a wrong setting never damages the struct.
 */
#include <ucs/config/foreign.h>

#include <ucs/debug/assert.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <stdlib.h>

#define UCS_CONFIG_MAX_DEPTH  8
#define UCS_CONFIG_DEPRECATED SIZE_MAX /* an offset, in UCC's tables */

/* What the visits of this file work on. */
typedef struct {
    void *opts;
    const void *src;
    const char *name;
    const char *value;
    char *buf;
    size_t max;
    size_t count; /* of leaves done, or still to undo */
    const char *env_prefix;
    bool ignore_errors;
} ucs_config_job_t;

UCS_LIST_HEAD(ucs_config_global_list);

static bool ucs_config_is_table(const ucs_config_field_t *field)
{
    return field->parser.write == NULL;
}

static ucs_status_t ucs_config_walk(const ucs_config_field_t *fields, size_t base,
                                    const char **prefixes, unsigned depth,
                                    ucs_config_visit_func_t visit, void *arg)
{
    ucs_status_t status = UCS_OK;

    for (const ucs_config_field_t *field = fields; (status == UCS_OK) && (field->name != NULL);
         ++field) {
        if (field->offset == UCS_CONFIG_DEPRECATED) {
            continue;
        }
        if (ucs_config_is_table(field)) {
            ucs_assert_always(depth < UCS_CONFIG_MAX_DEPTH);
            prefixes[depth] = field->name;
            status = ucs_config_walk(field->parser.arg, base + field->offset, prefixes, depth + 1,
                                     visit, arg);
        } else {
            /* Outer tables with no prefix do not take a sub-table's away. */
            unsigned first = 0;
            while ((first + 1 < depth) && (prefixes[first][0] == '\0')) {
                ++first;
            }
            status = visit(
                &(ucs_config_leaf_t){field, base + field->offset, prefixes + first, depth - first},
                arg);
        }
    }
    return status;
}

ucs_status_t ucs_config_parser_walk(const ucs_config_field_t *fields, const char *prefix,
                                    ucs_config_visit_func_t visit, void *arg)
{
    const char *prefixes[UCS_CONFIG_MAX_DEPTH] = {prefix ?: ""};

    return (fields == NULL) ? UCS_OK : ucs_config_walk(fields, 0, prefixes, 1, visit, arg);
}

int ucs_config_leaf_match(const ucs_config_leaf_t *leaf, const char *name)
{
    for (unsigned i = 0; i < leaf->num_prefixes; ++i) {
        size_t length = strlen(leaf->prefixes[i]);

        if ((strncasecmp(name, leaf->prefixes[i], length) == 0) &&
            (strcasecmp(name + length, leaf->field->name) == 0)) {
            return i;
        }
    }
    return -1;
}

static bool ucs_config_leaf_has_name(const ucs_config_leaf_t *leaf, const char *name)
{
    return (ucs_config_leaf_match(leaf, name) >= 0) || (strcasecmp(name, leaf->field->name) == 0);
}

static ucs_status_t ucs_config_read(const ucs_config_field_t *field, const char *text, void *dest)
{
    errno = 0;
    if (field->parser.read(text, dest, field->parser.arg) == 1) {
        return UCS_OK;
    }
    if (errno == ENOMEM) {
        ucs_error("out of memory for the setting %s", field->name);
        return UCS_ERR_NO_MEMORY;
    }
    return UCS_ERR_INVALID_PARAM;
}

static ucs_status_t ucs_config_assign(const ucs_config_leaf_t *leaf, void *opts, const char *text)
{
    max_align_t trial[UCS_CONFIG_VALUE_MAX / sizeof(max_align_t)] = {0};
    const ucs_config_parser_t *parser                             = &leaf->field->parser;
    char *copy                                                    = strdup(text);

    if (copy == NULL) {
        ucs_error("out of memory for the setting %s", leaf->field->name);
        return UCS_ERR_NO_MEMORY;
    }

    /* A table does not give the size of a value, so the trial cannot simply be moved in. */
    text                = ucs_string_trim(copy);
    ucs_status_t status = ucs_config_read(leaf->field, text, trial);
    if (status == UCS_OK) {
        parser->release(trial, parser->arg);
        parser->release(UCS_PTR_BYTE_OFFSET(opts, leaf->offset), parser->arg);
        status = ucs_config_read(leaf->field, text, UCS_PTR_BYTE_OFFSET(opts, leaf->offset));
    }
    free(copy);
    return status;
}

static void ucs_config_describe_fault(const ucs_config_leaf_t *leaf, const ucs_config_var_t *var,
                                      char *buf, size_t max)
{
    char syntax[512];

    leaf->field->parser.help(syntax, sizeof(syntax), leaf->field->parser.arg);
    snprintf(buf, max, "%s%sinvalid value '%.200s' for %s: expected %s", var->origin ?: "",
             (var->origin != NULL) ? ": " : "", var->value, var->full_name, syntax);
}

/* Releasing, and building with a way back */

static ucs_status_t ucs_config_release_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    ucs_config_job_t *job = arg;

    if (!ucs_config_leaf_is_alias(leaf) && (job->count > 0)) {
        leaf->field->parser.release(UCS_PTR_BYTE_OFFSET(job->opts, leaf->offset),
                                    leaf->field->parser.arg);
        --job->count;
    }
    return UCS_OK;
}

void ucs_config_parser_release_opts(void *opts, ucs_config_field_t *fields)
{
    ucs_config_parser_walk(fields, NULL, ucs_config_release_leaf,
                           &(ucs_config_job_t){.opts = opts, .count = SIZE_MAX});
}

static ucs_status_t ucs_config_build_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    const ucs_config_field_t *field = leaf->field;
    ucs_config_job_t *job           = arg;
    void *dest                      = UCS_PTR_BYTE_OFFSET(job->opts, leaf->offset);
    ucs_status_t status;

    if (ucs_config_leaf_is_alias(leaf)) {
        return UCS_OK;
    }

    if (job->src != NULL) {
        status = field->parser.clone(UCS_PTR_BYTE_OFFSET(job->src, leaf->offset), dest,
                                     field->parser.arg);
    } else {
        status = ucs_config_read(field, field->dfl_value, dest);
        if (status == UCS_ERR_INVALID_PARAM) {
            ucs_error("the setting %s has an invalid default '%s'", field->name, field->dfl_value);
        }
    }
    job->count += (status == UCS_OK);
    return status;
}

/* Copies src, or takes the defaults if that is NULL. */
static ucs_status_t ucs_config_build(void *opts, const void *src, const ucs_config_field_t *fields)
{
    ucs_config_job_t job = {.opts = opts, .src = src};
    ucs_status_t status  = ucs_config_parser_walk(fields, NULL, ucs_config_build_leaf, &job);

    if (status != UCS_OK) {
        ucs_config_parser_walk(fields, NULL, ucs_config_release_leaf, &job);
    }
    return status;
}

ucs_status_t ucs_config_parser_clone_opts(const void *src, void *dst, ucs_config_field_t *fields)
{
    return ucs_config_build(dst, src, fields);
}

/* Applies the defaults that tables give their sub-tables, innermost first. */
static ucs_status_t ucs_config_override_defaults(void *opts, const ucs_config_field_t *fields)
{
    ucs_status_t status = UCS_OK;

    for (const ucs_config_field_t *field = fields;
         (status == UCS_OK) && (field != NULL) && (field->name != NULL); ++field) {
        if (ucs_config_is_table(field) && (field->dfl_value != NULL)) {
            void *inner = UCS_PTR_BYTE_OFFSET(opts, field->offset);

            status = ucs_config_override_defaults(inner, field->parser.arg);
            if (status == UCS_OK) {
                status = ucs_config_read(field, field->dfl_value, inner);
            }
        }
    }
    return status;
}

ucs_status_t ucs_config_parser_set_default_values(void *opts, ucs_config_field_t *fields)
{
    ucs_status_t status = ucs_config_build(opts, NULL, fields);
    if (status != UCS_OK) {
        return status;
    }

    status = ucs_config_override_defaults(opts, fields);
    if (status != UCS_OK) {
        ucs_config_parser_release_opts(opts, fields);
    }
    return status;
}

/* One setting by name */

static ucs_status_t ucs_config_set_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    ucs_config_job_t *job = arg;
    char message[1024];

    if (!ucs_config_leaf_has_name(leaf, job->name)) {
        return UCS_OK;
    }

    ++job->count;
    ucs_status_t status = ucs_config_assign(leaf, job->opts, job->value);
    if (status == UCS_ERR_INVALID_PARAM) {
        ucs_config_describe_fault(leaf,
                                  &(ucs_config_var_t){.full_name = job->name, .value = job->value},
                                  message, sizeof(message));
        ucs_error("%s", message);
    }
    return status;
}

ucs_status_t ucs_config_parser_set_value(void *opts, ucs_config_field_t *fields, const char *prefix,
                                         const char *name, const char *value)
{
    ucs_config_var_t var = {.name = name, .value = value};
    char own_name[UCS_CONFIG_NAME_MAX];

    ucs_foreign_translate(&var, own_name);

    ucs_config_job_t job = {.opts = opts, .name = var.name, .value = var.value};
    ucs_status_t status  = ucs_config_parser_walk(fields, prefix, ucs_config_set_leaf, &job);

    return (job.count == 0) ? UCS_ERR_NO_ELEM : status;
}

static ucs_status_t ucs_config_get_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    const ucs_config_parser_t *parser = &leaf->field->parser;
    ucs_config_job_t *job             = arg;

    if ((job->count == 0) && ucs_config_leaf_has_name(leaf, job->name)) {
        parser->write(job->buf, job->max, UCS_PTR_BYTE_OFFSET(job->opts, leaf->offset),
                      parser->arg);
        ++job->count;
    }
    return UCS_OK;
}

ucs_status_t ucs_config_parser_get_value(void *opts, ucs_config_field_t *fields, const char *name,
                                         char *value, size_t max)
{
    ucs_config_job_t job = {.opts = opts, .name = name, .buf = value, .max = max};

    if (max == 0) {
        return UCS_ERR_BUFFER_TOO_SMALL;
    }
    ucs_config_parser_walk(fields, NULL, ucs_config_get_leaf, &job);
    return (job.count == 0) ? UCS_ERR_NO_ELEM : UCS_OK;
}

/* Filling from the user's variables */

/* The strongest variable found so far for one leaf. */
typedef struct {
    const ucs_config_leaf_t *leaf;
    const ucs_config_job_t *job;
    int rank;
    char fault[1024]; /* empty if its value was good */
    bool is_slip;     /* UCX runs with that fault, so it must not stop a job */
} ucs_config_choice_t;

static ucs_status_t ucs_config_consider(const ucs_config_var_t *as_written, void *arg)
{
    ucs_config_choice_t *choice = arg;
    ucs_config_var_t var        = *as_written;
    char name[UCS_CONFIG_NAME_MAX];

    /* UCX's names for a setting are narrower than Weft's, so they win within a source. */
    unsigned narrowness = ucs_foreign_translate(&var, name);
    int level           = ucs_config_leaf_match(choice->leaf, var.name);
    int rank = ((var.strength + 1) * UCS_CONFIG_MAX_DEPTH - level) * (UCS_FOREIGN_MAX_RANK + 1) +
               narrowness;

    if ((level < 0) || (rank < choice->rank)) {
        return UCS_OK;
    }

    choice->rank        = rank;
    choice->fault[0]    = '\0';
    ucs_status_t status = ucs_config_assign(choice->leaf, choice->job->opts, var.value);
    if (status != UCS_ERR_INVALID_PARAM) {
        return status;
    }

    /* Not an error yet: a stronger variable may override it. */
    ucs_config_describe_fault(choice->leaf, &var, choice->fault, sizeof(choice->fault));
    choice->is_slip = ucs_foreign_is_slip(&var);
    return UCS_OK;
}

static ucs_status_t ucs_config_fill_leaf(const ucs_config_leaf_t *leaf, void *arg)
{
    const ucs_config_job_t *job = arg;
    ucs_config_choice_t choice  = {.leaf = leaf, .job = job};
    ucs_status_t status = ucs_config_for_each_var(job->env_prefix, ucs_config_consider, &choice);

    if ((status != UCS_OK) || (choice.fault[0] == '\0')) {
        return status;
    }

    bool is_ignored = job->ignore_errors || choice.is_slip;
    if (ucs_config_first_mention(choice.fault)) {
        ucs_log(is_ignored ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_ERROR, "%s%s", choice.fault,
                choice.is_slip ? "; it is ignored" : "");
    }
    return is_ignored ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

ucs_status_t ucs_config_parser_fill_opts(void *opts, ucs_config_global_list_entry_t *entry,
                                         const char *env_prefix, int ignore_errors)
{
    ucs_config_job_t job = {.opts = opts, .env_prefix = env_prefix, .ignore_errors = ignore_errors};

    ucs_status_t status = ucs_config_parser_set_default_values(opts, entry->table);
    if (status != UCS_OK) {
        return status;
    }

    status = ucs_config_parser_walk(entry->table, entry->prefix, ucs_config_fill_leaf, &job);
    if (status != UCS_OK) {
        ucs_config_parser_release_opts(opts, entry->table);
    }
    return status;
}

double ucs_config_fit(const char *name, double value, double min, double max)
{
    double fitted = ucs_min(ucs_max(value, min), max);

    if ((fitted != value) && ucs_config_first_mention(name)) {
        ucs_warn("%s must be from %.10g to %.10g; using %.10g", name, min, max, fitted);
    }
    return fitted;
}

/* A sub-table as a type. Unlike other types, it reads into a value that is already built. */

int ucs_config_sscanf_table(const char *text, void *dest, const void *arg)
{
    char *copy = strdup(text), *rest = copy;
    ucs_status_t status = (copy == NULL) ? UCS_ERR_NO_MEMORY : UCS_OK;

    while ((status == UCS_OK) && (rest != NULL)) {
        char *value      = strsep(&rest, ";");
        const char *name = ucs_string_trim(strsep(&value, "="));

        if (*name != '\0') {
            status = ucs_config_parser_set_value(dest, (ucs_config_field_t *)arg, NULL, name,
                                                 value ?: "");
        }
        if (status == UCS_ERR_NO_ELEM) {
            ucs_error("a table's default names the unknown setting %s", name);
        }
    }
    free(copy);
    return status == UCS_OK;
}

ucs_status_t ucs_config_clone_table(const void *src, void *dest, const void *arg)
{
    return ucs_config_build(dest, src, arg);
}

void ucs_config_release_table(void *value, const void *arg)
{
    ucs_config_parser_release_opts(value, (ucs_config_field_t *)arg);
}

void ucs_config_help_table(char *buf, size_t max, const void *arg)
{
    ucs_strncpy_safe(buf, "NAME=value;NAME=value", max);
}
