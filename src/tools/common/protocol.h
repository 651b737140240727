/*
 * protocol.h - joining two processes through UCP.
 */
#ifndef TOOLS_PROTOCOL_H
#define TOOLS_PROTOCOL_H

#include <ucp/api/ucp.h>

/** Both sides call this. If @a mode is PEER, the endpoint's failure ends the process. */
ucp_ep_h tool_ep_connect(ucp_worker_h worker, int channel, ucp_err_handling_mode_t mode,
                         uint32_t address_flags);

/** Writes the transports of @a ep, as in "posix/memory cma/memory". */
void tool_ep_transports(ucp_ep_h ep, char *text, size_t max);

/** Progresses until the operation that returned @a request ends. Fails as tool_check() does. */
void tool_request_wait(ucp_worker_h worker, ucs_status_ptr_t request, const char *action);

/** Like channel_sync(), but progresses until the peer has called it too. */
void tool_worker_sync(ucp_worker_h worker, int channel);

#endif
