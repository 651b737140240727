/*
 * async_int.h - what the handler table and a context's lock ask of each other.
 */
#ifndef UCS_ASYNC_INT_H
#define UCS_ASYNC_INT_H

#include <ucs/async/async.h>

/** Run the handlers that wait for a context which this thread has taken, and free it. */
void ucs_async_serve_missed(ucs_async_context_t *async);

/** Free a context whatever its bits. Only under the table's lock, where no event can be missed. */
void ucs_async_context_release(ucs_async_context_t *async);

#endif
