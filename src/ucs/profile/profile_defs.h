/*
 * profile_defs.h - starting and ending a recording. Only Weft's own calls add events to one.
 */
#ifndef UCS_PROFILE_DEFS_H
#define UCS_PROFILE_DEFS_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

enum {
    UCS_PROFILE_MODE_ACCUM,
    UCS_PROFILE_MODE_LOG,
    UCS_PROFILE_MODE_LAST
};

typedef struct ucs_profile_context ucs_profile_context_t;

extern const char *ucs_profile_mode_names[];

/** Start a recording of at most @a max_size bytes. @a modes has a bit per mode; 0 records nothing.
 */
ucs_status_t ucs_profile_init(unsigned modes, const char *file_name, size_t max_size,
                              ucs_profile_context_t **ctx_p);

/** Write the file, and free @a ctx. */
void ucs_profile_cleanup(ucs_profile_context_t *ctx);

END_C_DECLS

#endif
