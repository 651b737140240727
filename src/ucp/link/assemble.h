/*
 * assemble.h - receiving an eager message that comes in several pieces.
 *
 * A sender finishes one such message before it starts the next, so the pieces need no header.
 */
#ifndef UCP_ASSEMBLE_H
#define UCP_ASSEMBLE_H

#include <ucp/base/ep.h>

/* Fills the request's cursor with these bytes and those that follow, then drops a reference. */
void ucp_assemble_start(ucp_ep_t *ep, ucp_request_t *req, const void *data, size_t length);

/* A request over a descriptor's data that ends in finish. NULL has lost the input. */
ucp_request_t *ucp_assemble_filler(ucp_ep_t *ep, ucp_recv_desc_t *desc,
                                   uct_completion_callback_t finish);

void ucp_assemble_abort(ucp_ep_t *ep, ucs_status_t status);

ucp_msg_handler_t ucp_assemble_on_more;
ucp_msg_locator_t ucp_assemble_locate;

#endif
