/*
 * mm_md.c - allocation and remote keys. A memory handle and a key's handle are both segments.
 */
#include "mm_md.h"

#include <uct/sm/base/sm_host.h>

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t host;
    uct_mm_seg_id_t id;
    uint64_t address; /* In the owner. */
    uint64_t size;
    uint64_t offset;
} uct_mm_packed_rkey_t;

static ucs_config_field_t uct_mm_md_common_table[] = {
    {"HUGETLB_MODE", "n",
     "Whether shared memory uses huge pages: y, n or try. They are reserved in full when a\n"
     "segment is made, whereas ordinary pages cost nothing until they are used.",
     offsetof(uct_mm_md_config_t, hugetlb), UCS_CONFIG_TYPE_TERNARY},

    {"DIR", UCT_MM_DIR_AUTO,
     "A directory through which processes in different network namespaces share memory. Each\n"
     "keeps a socket there. With auto it is /dev/shm, and a socket is made only when a peer in "
     "the\n"
     "same IPC namespace asks. With none, such peers use another transport.",
     offsetof(uct_mm_md_config_t, dir), UCS_CONFIG_TYPE_STRING},

    {0}};

ucs_config_field_t uct_mm_md_config_table[] = {
    {"MM_", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(uct_mm_md_common_table)},

    {0}};

static void uct_mm_md_close(uct_md_h md)
{
    uct_mm_heap_close(&((uct_mm_md_t *)md)->heap);
    free(md);
}

static ucs_status_t uct_mm_md_query(uct_md_h md, uct_md_attr_t *attr)
{
    attr->cap.flags =
        UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_FIXED | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_RKEY_PTR;
    attr->cap.max_alloc       = PTRDIFF_MAX;
    attr->cap.alloc_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    attr->rkey_packed_size    = sizeof(uct_mm_packed_rkey_t);
    return UCS_OK;
}

static ucs_status_t uct_mm_mem_alloc(uct_md_h tl_md, size_t *length_p, void **address_p,
                                     unsigned flags, const char *name, uct_mem_h *memh_p)
{
    uct_mm_md_t *md            = (uct_mm_md_t *)tl_md;
    uct_mm_seg_params_t params = {.size    = *length_p,
                                  .address = (flags & UCT_MD_MEM_FLAG_FIXED) ? *address_p : NULL,
                                  .dir     = md->dir,
                                  .hugetlb = md->hugetlb,
                                  .quiet   = flags & UCT_MD_MEM_FLAG_HIDE_ERRORS};
    uct_mm_seg_t *seg;

    ucs_status_t status = uct_mm_seg_create(md->mapper, &params, &seg);
    if (status == UCS_OK) {
        uct_mm_share_add(seg);
        *address_p = seg->base;
        *length_p  = seg->size;
        *memh_p    = seg;
    }
    return status;
}

static ucs_status_t uct_mm_mem_free(uct_md_h md, uct_mem_h memh)
{
    uct_mm_share_remove(memh);
    uct_mm_seg_destroy(memh);
    return UCS_OK;
}

static ucs_status_t uct_mm_mkey_pack(uct_md_h md, uct_mem_h memh, void *buffer)
{
    const uct_mm_seg_t *seg  = memh;
    uct_mm_packed_rkey_t key = {uct_sm_host_id(), seg->id, (uintptr_t)seg->base, seg->size,
                                seg->offset};

    memcpy(buffer, &key, sizeof(key));
    return UCS_OK;
}

static bool uct_mm_find_shared(uct_md_h tl_md, const void *address, size_t length,
                               uct_shared_range_t *range, void *buffer)
{
    const uct_mm_md_t *md = (uct_mm_md_t *)tl_md;
    uct_mm_share_t share;

    if (!uct_mm_share_find(md->mapper, &md->heap, address, length, &share)) {
        return false;
    }
    *range = share.range;
    if (buffer != NULL) {
        uct_mm_packed_rkey_t key = {uct_sm_host_id(), share.id, range->address, range->length,
                                    share.offset};

        memcpy(buffer, &key, sizeof(key));
    }
    return true;
}

static const uct_md_ops_t uct_mm_md_ops = {
    .close       = uct_mm_md_close,
    .query       = uct_mm_md_query,
    .mem_alloc   = uct_mm_mem_alloc,
    .mem_free    = uct_mm_mem_free,
    .mkey_pack   = uct_mm_mkey_pack,
    .find_shared = uct_mm_find_shared,
};

static const uct_mm_mapper_t *uct_mm_component_mapper(uct_component_h component)
{
    return ((uct_mm_component_t *)component)->mapper;
}

ucs_status_t uct_mm_md_open(uct_component_h component, const char *md_name,
                            const uct_md_config_t *config, uct_md_h *md_p)
{
    const uct_mm_md_config_t *mm_config = (const uct_mm_md_config_t *)config;
    size_t dir_size                     = strlen(mm_config->dir) + 1;

    uct_mm_md_t *md = malloc(sizeof(*md) + dir_size);
    if (md == NULL) {
        ucs_error("cannot allocate the memory domain %s", md_name);
        return UCS_ERR_NO_MEMORY;
    }

    *md = (uct_mm_md_t){.super   = {&uct_mm_md_ops, component},
                        .mapper  = uct_mm_component_mapper(component),
                        .hugetlb = mm_config->hugetlb};
    memcpy(md->dir, mm_config->dir, dir_size);
    if (md->mapper->has_descriptors) {
        uct_mm_heap_open(&md->heap, md->dir);
    }
    *md_p = &md->super;
    return UCS_OK;
}

/* A shortage of descriptors is left to whoever opens the device, who will name it. */
ucs_status_t uct_mm_query_devices(uct_md_h md, uct_device_list_t *list)
{
    static atomic_bool has_warned;
    int fd = uct_mm_socket();

    if ((fd >= 0) || ((errno != EAFNOSUPPORT) && (errno != EPERM) && (errno != EACCES))) {
        uct_mm_socket_close(&fd);
        return uct_sm_query_devices(md, list);
    }
    if (!atomic_exchange(&has_warned, true)) {
        ucs_warn(
            "shared memory is not used, since it needs local sockets and they are refused: %m");
    }
    return UCS_OK;
}

ucs_status_t uct_mm_rkey_unpack(uct_component_h component, const void *buffer,
                                uct_rkey_bundle_t *bundle)
{
    uct_mm_packed_rkey_t key;
    uct_mm_seg_t *seg;

    memcpy(&key, buffer, sizeof(key));
    if (key.host != uct_sm_host_id()) {
        return UCS_ERR_UNREACHABLE;
    }

    ucs_status_t status = uct_mm_seg_attach_part(uct_mm_component_mapper(component), &key.id,
                                                 key.offset, key.size, &seg);
    if (status != UCS_OK) {
        return status;
    }
    if (seg->mapped != key.size) {
        uct_mm_seg_detach(seg);
        return UCS_ERR_UNREACHABLE;
    }

    bundle->rkey   = (uintptr_t)seg->base - key.address;
    bundle->handle = seg;
    return UCS_OK;
}

ucs_status_t uct_mm_rkey_ptr(uct_component_h component, const uct_rkey_bundle_t *bundle,
                             uint64_t remote_addr, void **addr_p)
{
    const uct_mm_seg_t *seg = bundle->handle;

    if (remote_addr + bundle->rkey - (uintptr_t)seg->base >= seg->size) {
        return UCS_ERR_INVALID_ADDR;
    }
    return uct_sm_rkey_ptr(component, bundle, remote_addr, addr_p);
}

void uct_mm_rkey_release(uct_component_h component, const uct_rkey_bundle_t *bundle)
{
    uct_mm_seg_detach(bundle->handle);
}
