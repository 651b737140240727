/*
 * ucp.h - UCP, the protocol layer: messages and remote memory access over the best transports.
 *
 * Create a context (context.h), then a worker for each thread (worker.h), then an endpoint for each
 * peer (ep.h). Communicate by tags (tag.h), active messages (am.h), streams (stream.h) or remote
 * memory access (mem.h, rma.h). request.h has the rules that every non-blocking call follows.
 *
 * A structure with a field_mask is read and written only in the fields that the mask names, and is
 * not kept after the call. Callbacks run only inside the program's own calls to UCP. They may start
 * operations and free requests, but must not progress the worker.
 */

#ifndef UCP_API_UCP_H
#define UCP_API_UCP_H

/* Some configure scripts search the text of this file for UCP_PARAM_FIELD_NAME (see context.h). */

#include <ucp/api/am.h>
#include <ucp/api/context.h>
#include <ucp/api/dt.h>
#include <ucp/api/ep.h>
#include <ucp/api/mem.h>
#include <ucp/api/request.h>
#include <ucp/api/rma.h>
#include <ucp/api/stream.h>
#include <ucp/api/tag.h>
#include <ucp/api/ucp_compat.h>
#include <ucp/api/worker.h>

#endif
