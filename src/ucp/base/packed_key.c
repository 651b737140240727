/*
 * packed_key.c - see packed_key.h.
 */
#include <ucp/base/packed_key.h>

const ucp_rkey_entry_hdr_t *ucp_packed_key_next(const ucp_rkey_hdr_t *hdr,
                                                const ucp_rkey_entry_hdr_t *entry)
{
    size_t at =
        (entry == NULL) ? sizeof(*hdr) : ((uintptr_t)(entry + 1) - (uintptr_t)hdr + entry->length);

    if (at + sizeof(*entry) > hdr->seal.length) {
        return NULL;
    }
    entry = UCS_PTR_BYTE_OFFSET(hdr, at);
    return (at + sizeof(*entry) + entry->length <= hdr->seal.length) ? entry : NULL;
}

bool ucp_packed_key_unpack(const ucp_md_t *md, const ucp_rkey_entry_hdr_t *entry,
                           uct_rkey_bundle_t *bundle)
{
    return (entry->component_id == md->component_id) &&
           (entry->length == md->attr.rkey_packed_size) &&
           (uct_rkey_unpack(md->component, entry + 1, bundle) == UCS_OK);
}

void *ucp_packed_key_attach(const ucp_context_t *context, const ucp_rkey_hdr_t *hdr,
                            const ucp_rkey_entry_hdr_t *entry, uct_component_h *component_p,
                            uct_rkey_bundle_t *bundle)
{
    for (const ucp_md_t *md = context->mds; md < context->mds + context->num_mds; md++) {
        void *first, *last;

        if (!(md->attr.cap.flags & UCT_MD_FLAG_RKEY_PTR) ||
            !ucp_packed_key_unpack(md, entry, bundle)) {
            continue;
        }
        if ((uct_rkey_ptr(md->component, bundle, hdr->address, &first) == UCS_OK) &&
            (uct_rkey_ptr(md->component, bundle, hdr->address + hdr->length - 1, &last) ==
             UCS_OK) &&
            (first <= last)) {
            *component_p = md->component;
            return first;
        }
        uct_rkey_release(md->component, bundle);
        break;
    }
    return NULL;
}
