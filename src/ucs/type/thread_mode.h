/*
 * thread_mode.h - how threads may share an object.
 */
#ifndef UCS_THREAD_MODE_H
#define UCS_THREAD_MODE_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** The caller's promise about threads. */
typedef enum {
    UCS_THREAD_MODE_SINGLE,     /**< Only the thread that created it uses it. */
    UCS_THREAD_MODE_SERIALIZED, /**< Any thread does, but never two at once. */
    UCS_THREAD_MODE_MULTI,      /**< Any thread at any time; the library locks. */
    UCS_THREAD_MODE_LAST        /**< The number of modes. */
} ucs_thread_mode_t;

/** A word for each mode; ends with NULL. */
extern const char *ucs_thread_mode_names[];

END_C_DECLS

#endif
