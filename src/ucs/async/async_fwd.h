/*
 * async_fwd.h - what a UCT program needs of the async thread: a context to give to its worker.
 */
#ifndef UCS_ASYNC_FWD_H
#define UCS_ASYNC_FWD_H

#include <ucs/config/types.h>
#include <ucs/time/time_def.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/** A lock that keeps background handlers away from the objects that share it. */
typedef struct ucs_async_context ucs_async_context_t;

/**
 * Allocate a context whose handlers are run as @a mode says. Starts no thread yet.
 *
 * @return UCS_OK, UCS_ERR_INVALID_PARAM for an unknown mode, or UCS_ERR_NO_MEMORY.
 */
ucs_status_t ucs_async_context_create(ucs_async_mode_t mode, ucs_async_context_t **async_p);

/** Free @a async. Destroy the workers that use it first. */
void ucs_async_context_destroy(ucs_async_context_t *async);

/** Run the UCS_ASYNC_MODE_POLL handlers of @a async (NULL: of every context) that are due. */
void ucs_async_poll(ucs_async_context_t *async);

END_C_DECLS

#endif
