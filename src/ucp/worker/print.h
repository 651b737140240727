/*
 * print.h - UCP explaining its choices.
 */
#ifndef UCP_PRINT_H
#define UCP_PRINT_H

#include <ucp/base/ep.h>

/*
 * For UCX_PROTO_INFO and the info log level, once for each kind of endpoint. reasons says for each
 * of the worker's interfaces why it was passed over, or is NULL.
 */
void ucp_print_choice(const ucp_ep_t *ep, const char *const *reasons);

#endif
