/*
 * transport.h - finding UCT's transports, and joining two processes through one of them.
 */
#ifndef TOOLS_TRANSPORT_H
#define TOOLS_TRANSPORT_H

#include <uct/api/uct.h>

typedef struct {
    uct_component_h component;
    char name[UCT_MD_NAME_MAX];
    ucs_status_t status; /**< Of opening it. After an error the rest is empty. */
    uct_md_h md;
    uct_md_attr_t attr;
    uct_tl_resource_desc_t *resources;
    unsigned num_resources;
} tool_domain_t;

/** Every memory domain of this host. */
typedef struct {
    tool_domain_t *domains;
    unsigned count;
} tool_domains_t;

/** An interface on a worker of its own, and what it knows of one peer. */
typedef struct {
    const tool_domain_t *domain;
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_iface_h iface;
    uct_iface_attr_t attr;

    uct_ep_h ep;                   /**< This and the rest come from tool_link_connect(). */
    uct_allocated_memory_t memory; /**< What the peer may access. */
    uint64_t remote_address;       /**< The peer's counterpart. */
    uct_rkey_bundle_t remote_key;
} tool_link_t;

void tool_domains_open(tool_domains_t *all);
void tool_domains_close(tool_domains_t *all);

/** Finds a transport on @a device, or on its first one for "". Fails with a list of what exists. */
const uct_tl_resource_desc_t *tool_domains_find(const tool_domains_t *all, const char *transport,
                                                const char *device, const tool_domain_t **domain_p);

/** Close @a link whatever this returns. */
ucs_status_t tool_link_open(tool_link_t *link, const tool_domain_t *domain,
                            const uct_tl_resource_desc_t *resource, ucs_async_mode_t mode);

/** Both sides call this. Each gets an endpoint, @a length bytes, and access to the other's. */
void tool_link_connect(tool_link_t *link, int channel, size_t length, unsigned memory_flags);

void tool_link_close(tool_link_t *link);

#endif
