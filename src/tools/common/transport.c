/* transport.c - finding UCT's transports, and joining two processes through one of them. */

#include "transport.h"
#include "channel.h"
#include "tool.h"

#include <ucs/sys/string.h>
#include <uct/api/uct_ext.h>

#include <stdlib.h>

static ucs_status_t open_domain(tool_domain_t *domain)
{
    uct_md_config_t *config;

    ucs_status_t status = uct_md_config_read(domain->component, NULL, NULL, &config);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_md_open(domain->component, domain->name, config, &domain->md);
    uct_config_release(config);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_md_query(domain->md, &domain->attr);
    if (status == UCS_OK) {
        status = uct_md_query_tl_resources(domain->md, &domain->resources, &domain->num_resources);
    }
    if (status != UCS_OK) {
        uct_md_close(domain->md);
    }
    return status;
}

static void add_component(tool_domains_t *all, uct_component_h component)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};

    tool_check(uct_component_query(component, &attr), "count memory domains");
    attr.field_mask |= UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = tool_alloc(attr.md_resource_count, sizeof(*attr.md_resources));
    tool_check(uct_component_query(component, &attr), "list memory domains");

    for (unsigned i = 0; i < attr.md_resource_count; i++) {
        all->domains = reallocarray(all->domains, all->count + 1, sizeof(*all->domains));
        tool_check(all->domains ? UCS_OK : UCS_ERR_NO_MEMORY, "list memory domains");

        tool_domain_t *domain = &all->domains[all->count++];
        *domain               = (tool_domain_t){.component = component};
        ucs_strncpy_safe(domain->name, attr.md_resources[i].md_name, sizeof(domain->name));
        domain->status = open_domain(domain);
    }
    free(attr.md_resources);
}

void tool_domains_open(tool_domains_t *all)
{
    uct_component_h *components;
    unsigned count;

    *all = (tool_domains_t){0};
    tool_check(uct_query_components(&components, &count), "list components");
    for (unsigned i = 0; i < count; i++) {
        add_component(all, components[i]);
    }
    uct_release_component_list(components);
}

void tool_domains_close(tool_domains_t *all)
{
    for (unsigned i = 0; i < all->count; i++) {
        if (all->domains[i].status == UCS_OK) {
            uct_release_tl_resource_list(all->domains[i].resources);
            uct_md_close(all->domains[i].md);
        }
    }
    free(all->domains);
}

const uct_tl_resource_desc_t *tool_domains_find(const tool_domains_t *all, const char *transport,
                                                const char *device, const tool_domain_t **domain_p)
{
    char present[768] = "";

    for (unsigned i = 0; i < all->count; i++) {
        for (unsigned j = 0; j < all->domains[i].num_resources; j++) {
            const uct_tl_resource_desc_t *resource = &all->domains[i].resources[j];

            if ((strcmp(resource->tl_name, transport) == 0) &&
                ((*device == '\0') || (strcmp(resource->dev_name, device) == 0))) {
                *domain_p = &all->domains[i];
                return resource;
            }
            ucs_string_appendf(present, sizeof(present), " " UCT_TL_RESOURCE_DESC_FMT,
                               UCT_TL_RESOURCE_DESC_ARG(resource));
        }
    }
    tool_fail("this host has no '%s%s%s'; it has%s", transport, *device ? "/" : "", device,
              present);
}

static ucs_status_t endpoint_failed(void *arg, uct_ep_h ep, ucs_status_t status)
{
    tool_fail("the connection failed: %s", ucs_status_string(status));
}

ucs_status_t tool_link_open(tool_link_t *link, const tool_domain_t *domain,
                            const uct_tl_resource_desc_t *resource, ucs_async_mode_t mode)
{
    uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                      UCT_IFACE_PARAM_FIELD_ERR_HANDLER,
        .open_mode   = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {resource->tl_name, resource->dev_name},
        .err_handler = endpoint_failed,
    };
    uct_iface_config_t *config;

    *link = (tool_link_t){.domain = domain};
    tool_check(ucs_async_context_create(mode, &link->async), "create an async context");
    tool_check(uct_worker_create(link->async, UCS_THREAD_MODE_SINGLE, &link->worker),
               "create a worker");

    ucs_status_t status =
        uct_md_iface_config_read(domain->md, resource->tl_name, NULL, NULL, &config);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_iface_open(domain->md, link->worker, &params, config, &link->iface);
    uct_config_release(config);
    if (status != UCS_OK) {
        link->iface = NULL;
        return status;
    }

    uct_iface_progress_enable(link->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    return uct_iface_query(link->iface, &link->attr);
}

/* Frees @a mine. */
static void *trade(int channel, void *mine, size_t length)
{
    void *theirs = channel_exchange(channel, mine, length);

    free(mine);
    return theirs;
}

static void connect_endpoint(tool_link_t *link, int channel)
{
    const uct_iface_attr_t *attr = &link->attr;
    uct_ep_params_t params       = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = link->iface};
    void *device                 = tool_alloc(1, attr->device_addr_len);
    void *iface                  = tool_alloc(1, attr->iface_addr_len);

    tool_check(uct_iface_get_device_address(link->iface, device), "get the device's address");
    tool_check(uct_iface_get_address(link->iface, iface), "get the interface's address");
    device = trade(channel, device, attr->device_addr_len);
    iface  = trade(channel, iface, attr->iface_addr_len);
    if (!uct_iface_is_reachable(link->iface, device, iface)) {
        tool_fail("cannot reach the other side: %s",
                  uct_iface_why_unreachable(link->iface, device, iface));
    }

    if (attr->cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr   = device;
        params.iface_addr = iface;
        tool_check(uct_ep_create(&params, &link->ep), "connect");
    } else {
        void *ep = tool_alloc(1, attr->ep_addr_len);

        tool_check(uct_ep_create(&params, &link->ep), "create an endpoint");
        tool_check(uct_ep_get_address(link->ep, ep), "get the endpoint's address");
        ep = trade(channel, ep, attr->ep_addr_len);
        tool_check(uct_ep_connect_to_ep(link->ep, device, ep), "connect");
        free(ep);
    }
    free(iface);
    free(device);
}

static void share_memory(tool_link_t *link, int channel)
{
    const tool_domain_t *domain = link->domain;
    uint64_t *address =
        channel_exchange(channel, &(uint64_t){(uintptr_t)link->memory.address}, sizeof(uint64_t));

    link->remote_address = *address;
    free(address);

    if (domain->attr.cap.flags & UCT_MD_FLAG_NEED_RKEY) {
        void *key = tool_alloc(1, domain->attr.rkey_packed_size);

        tool_check(uct_md_mkey_pack(domain->md, link->memory.memh, key), "pack a memory key");
        key = trade(channel, key, domain->attr.rkey_packed_size);
        tool_check(uct_rkey_unpack(domain->component, key, &link->remote_key),
                   "attach the other side's memory");
        free(key);
    }
}

void tool_link_connect(tool_link_t *link, int channel, size_t length, unsigned memory_flags)
{
    tool_check(uct_iface_mem_alloc(link->iface, length, UCT_MD_MEM_ACCESS_ALL | memory_flags,
                                   "test buffers", &link->memory),
               "allocate registered memory");
    share_memory(link, channel);
    connect_endpoint(link, channel);
    channel_sync(channel);
}

void tool_link_close(tool_link_t *link)
{
    if (link->ep != NULL) {
        uct_ep_destroy(link->ep);
        if (link->domain->attr.cap.flags & UCT_MD_FLAG_NEED_RKEY) {
            uct_rkey_release(link->domain->component, &link->remote_key);
        }
        uct_iface_mem_free(&link->memory);
    }
    if (link->iface != NULL) {
        uct_iface_close(link->iface);
    }
    uct_worker_destroy(link->worker);
    ucs_async_context_destroy(link->async);
}
