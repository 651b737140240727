/*
 * foreign.h - what Weft does with the settings of UCX that none of its own tables has.
 * Private to libucs.
 */
#ifndef UCS_FOREIGN_H
#define UCS_FOREIGN_H

#include <ucs/config/source.h>

typedef enum {
    UCS_FOREIGN_HARMLESS, /**< It tunes what Weft does not have, and is ignored in silence. */
    UCS_FOREIGN_WORKS,    /**< It is another name for a setting of Weft's. */
    UCS_FOREIGN_MATTERS   /**< Ignoring it changes what the user meant, so it draws a warning. */
} ucs_foreign_class_t;

/** Each of the prefixes with each of the names is a setting. Spaces divide both lists. */
typedef struct {
    ucs_foreign_class_t kind;
    const char *prefixes; /**< NULL for none. */
    const char *names;    /**< Shell patterns. */
    const char *usual;    /**< Values that ask for nothing, as ucx_info -f writes them; or NULL. */
    const char *target;   /**< If it works: Weft's prefix in place of UCX's, or a whole name. */
    const char *value;    /**< If it works: what the target gets, or NULL for the user's value. */
    const char *effect;   /**< If it matters: what Weft does in its place. */
} ucs_foreign_row_t;

/** The first row that has a name decides. Those that work come first; a row of zeros ends it. */
extern const ucs_foreign_row_t ucs_foreign_rows[];

/** The row of @a name (without "UCX_"), or NULL. */
const ucs_foreign_row_t *ucs_foreign_find(const char *name);

/** Whether @a value is one of the usual values of @a row, or is empty. */
bool ucs_foreign_is_usual(const ucs_foreign_row_t *row, const char *value);

/**
 * If @a var sets one of Weft's settings under UCX's name, give it Weft's name, which is written to
 * @a buf (UCS_CONFIG_NAME_MAX bytes).
 *
 * @return 0 if it does not; otherwise its rank, up to UCS_FOREIGN_MAX_RANK, among such names.
 */
unsigned ucs_foreign_translate(ucs_config_var_t *var, char *buf);

#define UCS_FOREIGN_MAX_RANK 4

/** Malformed values that UCX runs with. Both lists are of shell patterns. */
typedef struct {
    const char *names;
    const char *values;
} ucs_foreign_slip_t;

extern const ucs_foreign_slip_t ucs_foreign_slips[];

/** Whether UCX would run with @a var, whose value Weft cannot read. */
bool ucs_foreign_is_slip(const ucs_config_var_t *var);

#endif
