/*
 * export.c - see export.h.
 */
#include <ucp/base/export.h>

#include <ucp/base/packed_key.h>
#include <ucp/base/seal.h>
#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t ucp_export_lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(ucp_exports);

void ucp_export_offer(ucp_mem_t *memh)
{
    pthread_mutex_lock(&ucp_export_lock);
    if (memh->exporter == 0) {
        ucs_list_add_tail(&ucp_exports, &memh->export_link);
    }
    memh->exporter = getpid();
    pthread_mutex_unlock(&ucp_export_lock);
}

void ucp_export_withdraw(ucp_mem_t *memh)
{
    if (memh->exporter != 0) {
        pthread_mutex_lock(&ucp_export_lock);
        ucs_list_del(&memh->export_link);
        memh->exporter = 0;
        pthread_mutex_unlock(&ucp_export_lock);
    }
}

/* A forked child inherits the list, but its memory is only a copy. */
static bool ucp_export_is_ours(const ucp_rkey_hdr_t *hdr)
{
    const ucp_mem_t *memh;
    bool is_ours = false;

    pthread_mutex_lock(&ucp_export_lock);
    ucs_list_for_each (memh, &ucp_exports, export_link) {
        if ((memh->region == hdr->region) && ((uintptr_t)memh->address == hdr->address) &&
            (memh->length == hdr->length)) {
            is_ours = memh->exporter == getpid();
            break;
        }
    }
    pthread_mutex_unlock(&ucp_export_lock);
    return is_ours;
}

static void *ucp_export_attach(const ucp_context_t *context, const ucp_rkey_hdr_t *hdr,
                               uct_component_h *component_p, uct_rkey_bundle_t *bundle)
{
    const ucp_rkey_entry_hdr_t *entry = NULL;
    void *attached                    = NULL;

    while ((attached == NULL) && ((entry = ucp_packed_key_next(hdr, entry)) != NULL)) {
        attached = ucp_packed_key_attach(context, hdr, entry, component_p, bundle);
    }
    return attached;
}

static ucs_status_t ucp_export_map(ucp_mem_t *memh, const ucp_rkey_hdr_t *hdr)
{
    size_t length       = ucs_align_up(memh->length, ucs_get_page_size());
    ucs_status_t status = UCS_OK;
    uct_component_h component;
    uct_rkey_bundle_t bundle;

    /* Reserved first, or the attachment itself could land there. */
    bool is_reserved = ucp_mem_reserve(memh->address, length);
    void *attached   = ucp_export_attach(memh->context, hdr, &component, &bundle);

    if (attached == NULL) {
        ucs_error("cannot import a memory handle: it is no longer mapped, or its memory is not "
                  "shared with this process. That takes UCP_MEM_MAP_ALLOCATE, one host, and a "
                  "shared-memory transport on both sides");
        status = UCS_ERR_UNREACHABLE;
    } else if (!is_reserved) {
        ucs_error("cannot import a memory handle: its addresses, %zu bytes at %p, are in use in "
                  "this process",
                  memh->length, (void *)memh->address);
        status = UCS_ERR_ALREADY_EXISTS;
    } else if (mremap(attached, 0, length, MREMAP_MAYMOVE | MREMAP_FIXED, memh->address) ==
               MAP_FAILED) { /* an old size of 0 makes a second mapping of the same pages */
        ucs_error("cannot import a memory handle: mapping %zu bytes at %p failed: %m", memh->length,
                  (void *)memh->address);
        status = UCS_ERR_IO_ERROR;
    } else {
        memh->allocation = (uct_allocated_memory_t){
            .address = memh->address, .length = length, .method = UCT_ALLOC_METHOD_MMAP};
    }

    if (attached != NULL) {
        uct_rkey_release(component, &bundle);
    }
    if ((status != UCS_OK) && is_reserved) {
        munmap(memh->address, length);
    }
    return status;
}

ucs_status_t ucp_export_import(ucp_mem_t *memh, const void *buffer)
{
    const ucp_rkey_hdr_t *hdr = buffer;

    if (ucp_unseal(buffer, SIZE_MAX, UCP_MAGIC_EXPORT, "exported memory handle") < sizeof(*hdr)) {
        return UCS_ERR_INVALID_PARAM;
    }
    memh->length  = hdr->length;
    memh->address = (hdr->length > 0) ? (char *)(uintptr_t)hdr->address : NULL;
    memh->prot &= hdr->prot;
    return ((hdr->length == 0) || ucp_export_is_ours(hdr)) ? UCS_OK : ucp_export_map(memh, hdr);
}
