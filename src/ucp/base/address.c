/*
 * address.c - see address.h, and wire.h for the layout.
 */
#include <ucp/base/address.h>

#include <ucp/base/seal.h>
#include <ucs/debug/log.h>

#include <stdlib.h>

typedef struct UCS_S_PACKED {
    ucp_seal_t seal;
    uint64_t uuid;
} ucp_address_hdr_t;

ucs_status_t ucp_address_of_iface(const ucp_iface_t *iface, void *buffer,
                                  ucp_address_entry_t *entry)
{
    uct_iface_addr_t *iface_addr = UCS_PTR_BYTE_OFFSET(buffer, iface->attr.device_addr_len);
    ucs_status_t status          = UCS_OK;

    *entry = (ucp_address_entry_t){iface->tl_id,
                                   iface->resource->md_index,
                                   iface->attr.device_addr_len,
                                   iface->attr.iface_addr_len,
                                   buffer,
                                   iface_addr};
    if (entry->dev_addr_length > 0) {
        status = uct_iface_get_device_address(iface->uct, buffer);
    }
    if ((status == UCS_OK) && (entry->iface_addr_length > 0)) {
        status = uct_iface_get_address(iface->uct, iface_addr);
    }
    return status;
}

ucs_status_t ucp_address_pack(const ucp_worker_t *worker, uint64_t ifaces, void *buffer,
                              size_t *length_p)
{
    size_t length = sizeof(ucp_address_hdr_t);

    for (unsigned i = 0; i < worker->num_ifaces; i++) {
        const ucp_iface_t *iface     = worker->ifaces[i];
        ucp_address_entry_hdr_t *hdr = UCS_PTR_BYTE_OFFSET(buffer, length);
        size_t size = sizeof(*hdr) + iface->attr.device_addr_len + iface->attr.iface_addr_len;
        ucp_address_entry_t entry;

        if (!(ifaces & UCS_BIT(i)) || (iface->resource->desc.dev_type == UCT_DEVICE_TYPE_SELF)) {
            continue;
        }
        if ((length + size > UCP_ADDRESS_MAX) ||
            (ucs_max(iface->attr.device_addr_len, iface->attr.iface_addr_len) > UINT8_MAX)) {
            ucs_error("the worker's address has no room for %s/%s; set UCX_NET_DEVICES",
                      iface->resource->desc.tl_name, iface->devices);
            return UCS_ERR_EXCEEDS_LIMIT;
        }

        memset(hdr, 0, size);
        ucs_status_t status = ucp_address_of_iface(iface, hdr + 1, &entry);
        if (status != UCS_OK) {
            return status;
        }
        *hdr = (ucp_address_entry_hdr_t){entry.tl_id, entry.md_index, entry.dev_addr_length,
                                         entry.iface_addr_length};
        length += size;
    }

    ((ucp_address_hdr_t *)buffer)->uuid = worker->uuid;
    ucp_seal(buffer, length, UCP_MAGIC_ADDRESS);
    *length_p = length;
    return UCS_OK;
}

ucs_status_t ucp_address_create(const ucp_worker_t *worker, uint64_t ifaces,
                                ucp_address_t **address_p, size_t *length_p)
{
    void *buffer = calloc(1, UCP_ADDRESS_MAX);

    if (buffer == NULL) {
        ucs_error("cannot pack a worker address: out of memory");
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = ucp_address_pack(worker, ifaces, buffer, length_p);
    if (status != UCS_OK) {
        free(buffer);
        return status;
    }
    *address_p = buffer;
    return UCS_OK;
}

ucs_status_t ucp_address_unpack(const void *buffer, size_t max_length,
                                ucp_unpacked_address_t *address)
{
    size_t length = ucp_unseal(buffer, max_length, UCP_MAGIC_ADDRESS, "worker address");
    size_t at     = sizeof(ucp_address_hdr_t);

    if (length == 0) {
        return UCS_ERR_INVALID_PARAM;
    }

    for (address->count = 0;
         (at + sizeof(ucp_address_entry_hdr_t) <= length) && (address->count < UCP_MAX_IFACES);
         address->count++) {
        const ucp_address_entry_hdr_t *hdr = UCS_PTR_BYTE_OFFSET(buffer, at);

        address->entries[address->count] =
            (ucp_address_entry_t){hdr->tl_id,
                                  hdr->md_index,
                                  hdr->dev_addr_length,
                                  hdr->iface_addr_length,
                                  (const void *)(hdr + 1),
                                  UCS_PTR_BYTE_OFFSET(hdr + 1, hdr->dev_addr_length)};
        at += sizeof(*hdr) + hdr->dev_addr_length + hdr->iface_addr_length;
    }
    if (at != length) {
        ucs_error("the worker address is malformed");
        return UCS_ERR_INVALID_PARAM;
    }
    address->packed = buffer;
    address->length = length;
    address->uuid   = ((const ucp_address_hdr_t *)buffer)->uuid;
    return UCS_OK;
}

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr)
{
    ucp_unpacked_address_t unpacked;
    ucs_status_t status = ucp_address_unpack(address, SIZE_MAX, &unpacked);

    if ((status == UCS_OK) && (attr->field_mask & UCP_WORKER_ADDRESS_ATTR_FIELD_UID)) {
        attr->worker_uid = unpacked.uuid;
    }
    return status;
}

void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
    free(address);
}
