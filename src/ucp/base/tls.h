/*
 * tls.h - what the names in UCX_TLS stand for.
 */
#ifndef UCP_TLS_H
#define UCP_TLS_H

#include <ucp/base/context.h>

/* Whether the list lets a transport through. */
bool ucp_tls_allows(const ucs_config_allow_list_t *tls, const char *tl_name);

/* Whether the transport is also worth opening beside those that the context has so far. */
bool ucp_tls_selects(const ucp_context_t *context, const char *tl_name);

/* Warns of names that are no transport, and of RDMA that is asked for where TCP will stand in. */
void ucp_tls_warn(const ucp_context_t *context, const char *available);

#endif
