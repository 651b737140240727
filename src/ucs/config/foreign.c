/*
 * foreign.c - looks names up in the table of UCX's settings.
 */
#include <ucs/config/foreign.h>

#include <ucs/sys/math.h>

#include <fnmatch.h>

/* Steps over the word at *list_p, and returns its length. */
static size_t ucs_foreign_take_word(const char **list_p)
{
    size_t length = strcspn(*list_p, " ");

    *list_p += length + ((*list_p)[length] == ' ');
    return length;
}

static bool ucs_foreign_list_has(const char *patterns, const char *text)
{
    while (*patterns != '\0') {
        char pattern[UCS_CONFIG_NAME_MAX];
        const char *word = patterns;

        ucs_strncpy_safe(pattern, word,
                         ucs_min(ucs_foreign_take_word(&patterns) + 1, sizeof(pattern)));
        if (fnmatch(pattern, text, FNM_CASEFOLD) == 0) {
            return true;
        }
    }
    return false;
}

/* Returns what follows the prefix in name and the number of that prefix, or NULL. */
static const char *ucs_foreign_match(const ucs_foreign_row_t *row, const char *name,
                                     unsigned *index_p)
{
    const char *prefixes = row->prefixes ?: "";

    *index_p = 0;
    do {
        const char *prefix = prefixes;
        size_t length      = ucs_foreign_take_word(&prefixes);

        if ((strncasecmp(name, prefix, length) == 0) &&
            ucs_foreign_list_has(row->names, name + length)) {
            return name + length;
        }
        ++*index_p;
    } while (*prefixes != '\0');
    return NULL;
}

const ucs_foreign_row_t *ucs_foreign_find(const char *name)
{
    unsigned index;

    for (const ucs_foreign_row_t *row = ucs_foreign_rows; row->names != NULL; ++row) {
        if (ucs_foreign_match(row, name, &index) != NULL) {
            return row;
        }
    }
    return NULL;
}

bool ucs_foreign_is_usual(const ucs_foreign_row_t *row, const char *value)
{
    char copy[64];
    const char *text = ucs_string_trim(ucs_strncpy_safe(copy, value, sizeof(copy)));

    return (*text == '\0') || ucs_foreign_list_has(row->usual ?: "", text);
}

unsigned ucs_foreign_translate(ucs_config_var_t *var, char *buf)
{
    for (const ucs_foreign_row_t *row = ucs_foreign_rows; row->kind == UCS_FOREIGN_WORKS; ++row) {
        unsigned index;
        const char *bare = ucs_foreign_match(row, var->name, &index);

        if (bare == NULL) {
            continue;
        }

        /* A file that UCX wrote has every default, which must not undo the lines that were edited.
         */
        if (((var->origin != NULL) || (row->value != NULL)) &&
            ucs_foreign_is_usual(row, var->value)) {
            return 0;
        }

        bool is_prefix = (row->target[strlen(row->target) - 1] == '_');
        snprintf(buf, UCS_CONFIG_NAME_MAX, "%s%s", row->target, is_prefix ? bare : "");
        var->name  = buf;
        var->value = row->value ?: var->value;
        return UCS_FOREIGN_MAX_RANK - ucs_min(index, UCS_FOREIGN_MAX_RANK - 1);
    }
    return 0;
}

bool ucs_foreign_is_slip(const ucs_config_var_t *var)
{
    for (const ucs_foreign_slip_t *slip = ucs_foreign_slips; slip->names != NULL; ++slip) {
        if (ucs_foreign_list_has(slip->names, var->name) &&
            ucs_foreign_list_has(slip->values, var->value)) {
            return true;
        }
    }
    return false;
}
