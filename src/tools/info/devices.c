/* devices.c - the memory domains, transports and devices of this host (-d). */

#include "info.h"

#include <tools/common/transport.h>
#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#define LABEL_WIDTH 20

typedef struct {
    uint64_t bit;
    const char *name;
} flag_name_t;

static void print_flags(const char *label, uint64_t flags, const flag_name_t *names)
{
    char text[256] = "";

    for (; names->name != NULL; names++) {
        if (flags & names->bit) {
            ucs_string_appendf(text, sizeof(text), "%s%s", *text ? ", " : "", names->name);
        }
    }
    if (*text != '\0') {
        info_text(label, "%s", text);
    }
}

#define PRINT_FLAGS(label, flags, ...) print_flags(label, flags, (flag_name_t[]){__VA_ARGS__, {0}})

static void print_limits(const uct_iface_attr_t *attr)
{
    const struct {
        uint64_t flag;
        const char *label;
        size_t bytes;
    } limits[] = {
        {UCT_IFACE_FLAG_PUT_SHORT, "put_short", attr->cap.put.max_short},
        {UCT_IFACE_FLAG_PUT_BCOPY, "put_bcopy", attr->cap.put.max_bcopy},
        {UCT_IFACE_FLAG_PUT_ZCOPY, "put_zcopy", attr->cap.put.max_zcopy},
        {UCT_IFACE_FLAG_GET_SHORT, "get_short", attr->cap.get.max_short},
        {UCT_IFACE_FLAG_GET_BCOPY, "get_bcopy", attr->cap.get.max_bcopy},
        {UCT_IFACE_FLAG_GET_ZCOPY, "get_zcopy", attr->cap.get.max_zcopy},
        {UCT_IFACE_FLAG_AM_SHORT, "am_short", attr->cap.am.max_short},
        {UCT_IFACE_FLAG_AM_BCOPY, "am_bcopy", attr->cap.am.max_bcopy},
        {UCT_IFACE_FLAG_AM_ZCOPY, "am_zcopy", attr->cap.am.max_zcopy},
        {UCT_IFACE_FLAG_AM_ZCOPY, "am header", attr->cap.am.max_hdr},
    };

    for (unsigned i = 0; i < ucs_static_array_size(limits); i++) {
        if (attr->cap.flags & limits[i].flag) {
            info_limit(limits[i].label, limits[i].bytes);
        }
    }
}

static void print_atomics(const char *const *labels, uint64_t narrow, uint64_t wide)
{
    for (unsigned op = 0; labels[op] != NULL; op++) {
        bool has32 = narrow & UCS_BIT(op), has64 = wide & UCS_BIT(op);

        if (has32 || has64) {
            info_text(labels[op], "%s bit", !has64 ? "32" : !has32 ? "64" : "32, 64");
        }
    }
}

static void print_abilities(const uct_iface_attr_t *attr)
{
    static const char *const posted[]   = {"atomic_add", "atomic_and", "atomic_or", "atomic_xor",
                                           NULL};
    static const char *const fetching[] = {"atomic_fadd", "atomic_fand", "atomic_for",
                                           "atomic_fxor", "atomic_swap", "atomic_cswap",
                                           NULL};

    info_number("bandwidth", (attr->bandwidth.dedicated + attr->bandwidth.shared) / UCS_MBYTE,
                "MB/sec");
    info_number("latency", attr->latency.c * 1e9, "nsec");
    info_number("overhead", attr->overhead * 1e9, "nsec");
    print_limits(attr);
    PRINT_FLAGS("domain", attr->cap.flags, {UCT_IFACE_FLAG_ATOMIC_CPU, "cpu"},
                {UCT_IFACE_FLAG_ATOMIC_DEVICE, "device"});
    print_atomics(posted, attr->cap.atomic32.op_flags, attr->cap.atomic64.op_flags);
    print_atomics(fetching, attr->cap.atomic32.fop_flags, attr->cap.atomic64.fop_flags);
    PRINT_FLAGS("connection", attr->cap.flags, {UCT_IFACE_FLAG_CONNECT_TO_EP, "to ep"},
                {UCT_IFACE_FLAG_CONNECT_TO_IFACE, "to iface"});
    info_number("device priority", attr->priority, "");
    info_number("device address", attr->device_addr_len, "bytes");
    info_number("iface address", attr->iface_addr_len, "bytes");
    info_number("ep address", attr->ep_addr_len, "bytes");
    PRINT_FLAGS("error handling", attr->cap.flags,
                {UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE, "peer failure"},
                {UCT_IFACE_FLAG_EP_CHECK, "ep_check"}, {UCT_IFACE_FLAG_EP_KEEPALIVE, "keepalive"});
}

static bool print_resource(const tool_domain_t *domain, const uct_tl_resource_desc_t *resource)
{
    tool_link_t link;
    ucs_status_t status = tool_link_open(&link, domain, resource, UCS_ASYNC_MODE_THREAD);

    info_open(NULL, 14);
    info_text("Transport", "%s", resource->tl_name);
    info_text("Device", "%s", resource->dev_name);
    info_text("Type", "%s", uct_device_type_names[resource->dev_type]);
    if (status == UCS_OK) {
        info_open("capabilities", LABEL_WIDTH);
        print_abilities(&link.attr);
        info_close();
    } else {
        info_text("Error", "%s", ucs_status_string(status));
    }
    info_close();
    tool_link_close(&link);
    return status == UCS_OK;
}

static void print_memory_abilities(const uct_md_attr_t *attr)
{
    info_text("Component", "%s", attr->component_name);
    if (attr->cap.flags & UCT_MD_FLAG_ALLOC) {
        info_limit("allocate", attr->cap.max_alloc);
    }
    if (attr->cap.flags & UCT_MD_FLAG_REG) {
        info_limit("register", attr->cap.max_reg);
    }
    if (attr->cap.flags & UCT_MD_FLAG_NEED_RKEY) {
        info_number("remote key", attr->rkey_packed_size, "bytes");
    }
}

static bool is_wanted(const uct_tl_resource_desc_t *resource, const char *transport)
{
    return (transport == NULL) || (strcmp(resource->tl_name, transport) == 0);
}

static bool print_domain(const tool_domain_t *domain, const char *transport)
{
    bool is_shown = (transport == NULL);
    bool ok       = (domain->status == UCS_OK);

    for (unsigned i = 0; i < domain->num_resources; i++) {
        is_shown |= is_wanted(&domain->resources[i], transport);
    }
    if (!is_shown) {
        return true;
    }

    info_open(NULL, 13);
    info_text("Memory domain", "%s", domain->name);
    if (ok) {
        print_memory_abilities(&domain->attr);
    } else {
        info_text("Error", "%s", ucs_status_string(domain->status));
    }
    info_open_list("transports");
    for (unsigned i = 0; i < domain->num_resources; i++) {
        if (is_wanted(&domain->resources[i], transport)) {
            ok &= print_resource(domain, &domain->resources[i]);
        }
    }
    info_close();
    info_close();
    return ok;
}

static void print_connection_managers(void)
{
    uct_component_h *components;
    unsigned count;

    tool_check(uct_query_components(&components, &count), "list components");
    info_open_list("connection managers");
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                                                   UCT_COMPONENT_ATTR_FIELD_FLAGS};

        tool_check(uct_component_query(components[i], &attr), "query a component");
        if (attr.flags & UCT_COMPONENT_FLAG_CM) {
            info_open(NULL, 0);
            info_text("Connection manager", "%s", attr.name);
            info_close();
        }
    }
    info_close();
    uct_release_component_list(components);
}

bool info_print_devices(const char *transport)
{
    const tool_domain_t *domain;
    tool_domains_t all;
    bool ok = true;

    tool_domains_open(&all);
    if (transport != NULL) {
        tool_domains_find(&all, transport, "", &domain);
    }

    info_open_list("memory domains");
    for (unsigned i = 0; i < all.count; i++) {
        ok &= print_domain(&all.domains[i], transport);
    }
    info_close();
    tool_domains_close(&all);

    if (transport == NULL) {
        print_connection_managers();
    }
    return ok;
}
