/*
 * packed_key.h - reading the entries of a remote key or an exported handle, once it is unsealed.
 */
#ifndef UCP_PACKED_KEY_H
#define UCP_PACKED_KEY_H

#include <ucp/base/context.h>
#include <ucp/base/wire.h>

/* The whole entry after this one, or the first if it is NULL. NULL at the end. */
const ucp_rkey_entry_hdr_t *ucp_packed_key_next(const ucp_rkey_hdr_t *hdr,
                                                const ucp_rkey_entry_hdr_t *entry);

/* Whether the entry is of this domain's kind and unpacks. If so, the caller releases the bundle. */
bool ucp_packed_key_unpack(const ucp_md_t *md, const ucp_rkey_entry_hdr_t *entry,
                           uct_rkey_bundle_t *bundle);

/* Where the entry maps the whole region in this process, until the bundle is released. Or NULL. */
void *ucp_packed_key_attach(const ucp_context_t *context, const ucp_rkey_hdr_t *hdr,
                            const ucp_rkey_entry_hdr_t *entry, uct_component_h *component_p,
                            uct_rkey_bundle_t *bundle);

#endif
