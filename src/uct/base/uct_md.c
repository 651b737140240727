/*
 * uct_md.c - the calls on a memory domain, and the domain of transports that need no keys.
 */
#include <uct/base/uct_iface.h>

#include <uct/api/v2/uct_v2.h>

#include <stdlib.h>
#include <string.h>

struct uct_device_list {
    const char *tl_name;
    uct_tl_resource_desc_t *entries;
    unsigned count;
};

const char *uct_device_type_names[] = {
    [UCT_DEVICE_TYPE_NET]  = "network",
    [UCT_DEVICE_TYPE_SHM]  = "intra-node",
    [UCT_DEVICE_TYPE_ACC]  = "accelerator",
    [UCT_DEVICE_TYPE_SELF] = "loopback",
};

ucs_status_t uct_md_open(uct_component_h component, const char *md_name,
                         const uct_md_config_t *config, uct_md_h *md_p)
{
    if (component->md_open == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    return component->md_open(component, md_name, config, md_p);
}

void uct_md_close(uct_md_h md)
{
    md->ops->close(md);
}

ucs_status_t uct_md_query(uct_md_h md, uct_md_attr_t *attr)
{
    memset(attr, 0, sizeof(*attr));
    memset(&attr->local_cpus, 0xff, sizeof(attr->local_cpus));
    snprintf(attr->component_name, sizeof(attr->component_name), "%s", md->component->name);
    attr->cap.access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);

    ucs_status_t status = md->ops->query(md, attr);
    if (attr->cap.flags & UCT_MD_FLAG_REG) {
        attr->cap.reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    }
    if (attr->cap.flags & UCT_MD_FLAG_ALLOC) {
        attr->cap.alloc_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    }
    return status;
}

ucs_status_t uct_device_list_add(uct_device_list_t *list, const char *dev_name,
                                 uct_device_type_t type, ucs_sys_device_t sys_device)
{
    if (strlen(dev_name) >= UCT_DEVICE_NAME_MAX) {
        ucs_diag("skipping device %s: its name is too long", dev_name);
        return UCS_OK;
    }

    uct_tl_resource_desc_t *entries =
        reallocarray(list->entries, list->count + 1, sizeof(*entries));
    if (entries == NULL) {
        ucs_error("cannot allocate the list of %s devices", list->tl_name);
        return UCS_ERR_NO_MEMORY;
    }

    uct_tl_resource_desc_t *entry = &entries[list->count++];
    list->entries                 = entries;
    *entry = (uct_tl_resource_desc_t){.dev_type = type, .sys_device = sys_device};
    snprintf(entry->tl_name, sizeof(entry->tl_name), "%s", list->tl_name);
    strcpy(entry->dev_name, dev_name);
    return UCS_OK;
}

ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **resources_p,
                                       unsigned *num_resources_p)
{
    uct_device_list_t list = {0};

    for (uct_tl_t *const *tl = md->component->tls; (tl != NULL) && (*tl != NULL); ++tl) {
        list.tl_name        = (*tl)->name;
        ucs_status_t status = (*tl)->query_devices(md, &list);
        if (status == UCS_ERR_NO_MEMORY) {
            free(list.entries);
            return status;
        }
        /* One transport's trouble must not hide the devices of the others. */
        if (status != UCS_OK) {
            ucs_debug("cannot list the devices of %s: %s", list.tl_name, ucs_status_string(status));
        }
    }

    *resources_p     = list.entries;
    *num_resources_p = list.count;
    return UCS_OK;
}

void uct_release_tl_resource_list(uct_tl_resource_desc_t *resources)
{
    free(resources);
}

bool uct_md_tl_joins_devices(uct_md_h md, const char *tl_name)
{
    const uct_tl_t *tl = uct_component_find_tl(md->component, tl_name);

    return (tl != NULL) && tl->joins_devices;
}

ucs_status_t uct_md_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p)
{
    if (flags & UCT_MD_MEM_GVA) {
        return UCS_ERR_UNSUPPORTED;
    }
    if ((address == NULL) || (length == 0)) {
        ucs_log((flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                "cannot register %zu bytes at %p: the range is empty", length, address);
        return UCS_ERR_INVALID_PARAM;
    }
    if (md->ops->mem_reg == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    return md->ops->mem_reg(md, address, length, flags, memh_p);
}

void uct_md_mem_retire(uct_md_h md, uct_mem_h memh, unsigned flags)
{
    if (md->ops->mem_retire != NULL) {
        md->ops->mem_retire(md, memh, flags);
    }
}

bool uct_md_find_shared(uct_md_h md, const void *address, size_t length, uct_shared_range_t *range,
                        void *key)
{
    return (md->ops->find_shared != NULL) && md->ops->find_shared(md, address, length, range, key);
}

bool uct_md_mem_share(uct_md_h md, uct_mem_h memh)
{
    if (md->ops->mem_share != NULL) {
        md->ops->mem_share(md, memh);
    }
    return md->ops->mem_share != NULL;
}

unsigned uct_md_traits(uct_md_h md)
{
    return (md->ops->traits != NULL) ? md->ops->traits(md) : 0;
}

ucs_status_t uct_md_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    return (md->ops->mem_dereg != NULL) ? md->ops->mem_dereg(md, memh) : UCS_ERR_UNSUPPORTED;
}

ucs_status_t uct_md_mem_advise(uct_md_h md, uct_mem_h memh, void *address, size_t length,
                               uct_mem_advice_t advice)
{
    if ((address == NULL) || (length == 0)) {
        return UCS_ERR_INVALID_PARAM;
    }
    if (md->ops->mem_advise == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    return md->ops->mem_advise(md, memh, address, length, advice);
}

ucs_status_t uct_md_mkey_pack(uct_md_h md, uct_mem_h memh, void *rkey_buffer)
{
    return (md->ops->mkey_pack != NULL) ? md->ops->mkey_pack(md, memh, rkey_buffer) : UCS_OK;
}

ucs_status_t uct_md_mkey_pack_v2(uct_md_h md, uct_mem_h memh, void *address, size_t length,
                                 const uct_md_mkey_pack_params_t *params, void *mkey_buffer)
{
    /* The flags ask for invalidation or for export, and no domain offers either. */
    if (UCT_PARAM(params, UCT_MD_MKEY_PACK_FIELD_FLAGS, flags, 0) != 0) {
        return UCS_ERR_UNSUPPORTED;
    }
    return uct_md_mkey_pack(md, memh, mkey_buffer);
}

/* These two tell accelerator memory from host memory, and no domain knows any of the former. */
ucs_status_t uct_md_mem_query(uct_md_h md, const void *address, size_t length,
                              uct_md_mem_attr_t *mem_attr)
{
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t uct_md_detect_memory_type(uct_md_h md, const void *address, size_t length,
                                       ucs_memory_type_t *mem_type_p)
{
    return UCS_ERR_UNSUPPORTED;
}

/* No domain has UCT_MD_FLAG_SOCKADDR: socket addresses are for connection managers. */
int uct_md_is_sockaddr_accessible(uct_md_h md, const ucs_sock_addr_t *sockaddr,
                                  uct_sockaddr_accessibility_t mode)
{
    return 0;
}

static void uct_keyless_md_close(uct_md_h md)
{
    free(md);
}

static ucs_status_t uct_keyless_md_query(uct_md_h md, uct_md_attr_t *attr)
{
    attr->cap.flags   = UCT_MD_FLAG_REG;
    attr->cap.max_reg = SIZE_MAX;
    return UCS_OK;
}

static ucs_status_t uct_keyless_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                                        uct_mem_h *memh_p)
{
    *memh_p = md; /* Anything but UCT_MEM_HANDLE_NULL. */
    return UCS_OK;
}

static ucs_status_t uct_keyless_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    return UCS_OK;
}

ucs_status_t uct_keyless_md_open(uct_component_h component, const char *md_name,
                                 const uct_md_config_t *config, uct_md_h *md_p)
{
    static const uct_md_ops_t ops = {
        .close     = uct_keyless_md_close,
        .query     = uct_keyless_md_query,
        .mem_reg   = uct_keyless_mem_reg,
        .mem_dereg = uct_keyless_mem_dereg,
    };

    uct_md_h md = malloc(sizeof(*md));
    if (md == NULL) {
        ucs_error("cannot allocate memory domain %s", md_name);
        return UCS_ERR_NO_MEMORY;
    }

    *md   = (uct_md_t){.ops = &ops, .component = component};
    *md_p = md;
    return UCS_OK;
}
