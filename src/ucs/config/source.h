/*
 * source.h - the variables that the user has set, in ucx.conf and the environment. Private to
 * libucs.
 */
#ifndef UCS_SOURCE_H
#define UCS_SOURCE_H

#include <ucs/config/parser.h>

BEGIN_C_DECLS

#define UCS_CONFIG_NAME_MAX 128

/** More bytes than any type's value has. */
#define UCS_CONFIG_VALUE_MAX 1024

typedef struct {
    const char *full_name; /**< As the user wrote it. */
    const char *name;      /**< What follows the prefix. */
    const char *value;
    const char *origin; /**< "FILE:LINE", or NULL for the environment. */
    unsigned strength;  /**< Of its source: file, prefixed in a file, environment, prefixed. */
} ucs_config_var_t;

typedef ucs_status_t (*ucs_config_var_func_t)(const ucs_config_var_t *var, void *arg);

/**
 * Visit the variables that start with @a env_prefix or its last word ("MPI_UCX_", "UCX_"), weakest
 * first, until a visit returns other than UCS_OK.
 */
ucs_status_t ucs_config_for_each_var(const char *env_prefix, ucs_config_var_func_t visit,
                                     void *arg);

/** False if this text was given before: one fault draws one message, however often it is read. */
bool ucs_config_first_mention(const char *text);

/** Which of its prefixes makes @a name the name of @a leaf, 0 being the outermost; or -1. */
int ucs_config_leaf_match(const ucs_config_leaf_t *leaf, const char *name);

/** An alias is a second name for another field's value, and has no default. UCC has some. */
static inline bool ucs_config_leaf_is_alias(const ucs_config_leaf_t *leaf)
{
    return leaf->field->dfl_value == NULL;
}

END_C_DECLS

#endif
