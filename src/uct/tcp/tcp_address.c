/*
 * tcp_address.c - which IPs to publish, and which of a peer's to try first.
 *
 * The ranking only saves time. Whether an IP leads to the peer is settled by dialing it.
 */
#include <uct/tcp/tcp_address.h>

#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For a device that does not tell its speed. */
#define UCT_TCP_DEFAULT_MBPS 1000

typedef enum {
    UCT_TCP_PATH_LOOPBACK,
    UCT_TCP_PATH_SUBNET, /* On the network of a device in use. */
    UCT_TCP_PATH_ROUTED,
    UCT_TCP_PATH_UNWANTED, /* On the network of a device that the user left out. */
    UCT_TCP_PATH_NONE
} uct_tcp_path_t;

static uct_tcp_family_t uct_tcp_ip_family(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? UCT_TCP_INET : UCT_TCP_INET6;
}

static bool uct_tcp_ifaddr_is_usable(const struct ifaddrs *entry)
{
    const unsigned up = IFF_UP | IFF_RUNNING;

    if ((entry->ifa_addr == NULL) || ((entry->ifa_flags & up) != up)) {
        return false;
    }
    /* A link-local IP means nothing without the name of a device on the peer's host. */
    return (entry->ifa_addr->sa_family == AF_INET) ||
           ((entry->ifa_addr->sa_family == AF_INET6) &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr));
}

/* Lists the links, with none in use. */
static ucs_status_t uct_tcp_host_scan(uct_tcp_host_t *host)
{
    struct ifaddrs *entries;
    size_t count = 1;

    *host = (uct_tcp_host_t){0};
    if (getifaddrs(&entries) != 0) {
        return uct_tcp_fail("list the network devices");
    }

    for (struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        count += uct_tcp_ifaddr_is_usable(entry);
    }
    host->links = calloc(count, sizeof(*host->links));
    if (host->links == NULL) {
        ucs_status_t status = uct_tcp_fail("allocate the list of network devices");
        freeifaddrs(entries);
        return status;
    }

    for (struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        if (uct_tcp_ifaddr_is_usable(entry)) {
            uct_tcp_link_t *link = &host->links[host->num_links++];
            snprintf(link->device, sizeof(link->device), "%s", entry->ifa_name);
            link->ip   = uct_tcp_sockaddr_ip(entry->ifa_addr);
            link->mask = uct_tcp_sockaddr_ip(entry->ifa_netmask);
        }
    }
    freeifaddrs(entries);
    return UCS_OK;
}

void uct_tcp_host_cleanup(uct_tcp_host_t *host)
{
    free(host->links);
}

static bool uct_tcp_host_lists_device(const uct_tcp_host_t *host, unsigned num_links,
                                      const char *device)
{
    for (unsigned i = 0; i < num_links; ++i) {
        if (strcmp(host->links[i].device, device) == 0) {
            return true;
        }
    }
    return false;
}

ucs_status_t uct_tcp_query_devices(uct_md_h md, uct_device_list_t *list)
{
    uct_tcp_host_t host;
    ucs_status_t status = uct_tcp_host_scan(&host);

    for (unsigned i = 0; (i < host.num_links) && (status == UCS_OK); ++i) {
        if (!uct_tcp_host_lists_device(&host, i, host.links[i].device)) {
            status = uct_device_list_add(list, host.links[i].device, UCT_DEVICE_TYPE_NET,
                                         UCS_SYS_DEVICE_ID_UNKNOWN);
        }
    }
    uct_tcp_host_cleanup(&host);
    return status;
}

void uct_tcp_device_name(const struct in6_addr *ip, char name[UCT_DEVICE_NAME_MAX])
{
    uct_tcp_host_t host;

    name[0] = '\0';
    uct_tcp_host_scan(&host);
    for (unsigned i = 0; i < host.num_links; ++i) {
        const uct_tcp_link_t *link = &host.links[i];
        if (IN6_ARE_ADDR_EQUAL(&link->ip, ip) ||
            (uct_tcp_ip_is_loopback(&link->ip) && uct_tcp_ip_is_loopback(ip))) {
            strcpy(name, link->device);
        }
    }
    uct_tcp_host_cleanup(&host);
}

static unsigned uct_tcp_device_mbps(const char *device)
{
    char text[16];
    int mbps = 0;

    /* A bridge reports the speed of its fastest port, often a container's: rank it below a link. */
    if (ucs_read_file_str(text, sizeof(text), "/sys/class/net/%s/bridge/stp_state", device) > 0) {
        return UCT_TCP_DEFAULT_MBPS - 1;
    }
    if (ucs_read_file_str(text, sizeof(text), "/sys/class/net/%s/speed", device) > 0) {
        mbps = atoi(text);
    }
    return (mbps > 0) ? mbps : UCT_TCP_DEFAULT_MBPS;
}

static bool uct_tcp_name_is_listed(const char *name, const char *list)
{
    for (;;) {
        size_t length = strcspn(list, ",");
        if ((length == strlen(name)) && (memcmp(list, name, length) == 0)) {
            return true;
        }
        if (list[length] == '\0') {
            return false;
        }
        list += length + 1;
    }
}

/* Moves a link in among the used ones, behind those that are as fast. */
static void uct_tcp_host_use(uct_tcp_host_t *host, unsigned index)
{
    uct_tcp_link_t link = host->links[index];

    link.mbps = uct_tcp_device_mbps(link.device);
    for (; (index > 0) && (host->links[index - 1].mbps < link.mbps); --index) {
        host->links[index] = host->links[index - 1];
    }
    host->links[index] = link;
    ++host->num_used;
}

ucs_status_t uct_tcp_host_init(uct_tcp_host_t *host, const char *devices,
                               const uct_tcp_family_t *families, unsigned num_families)
{
    ucs_status_t status = uct_tcp_host_scan(host);
    if (status != UCS_OK) {
        return status;
    }

    for (unsigned f = 0; f < num_families; ++f) {
        for (unsigned i = host->num_used; i < host->num_links; ++i) {
            const uct_tcp_link_t *link = &host->links[i];
            if ((uct_tcp_ip_family(&link->ip) == families[f]) &&
                uct_tcp_name_is_listed(link->device, devices) &&
                !uct_tcp_host_lists_device(host, host->num_used, link->device)) {
                uct_tcp_host_use(host, i);
            }
        }
    }

    if (host->num_used == 0) {
        ucs_error("tcp: no device among '%s' is up with an address that UCX_TCP_AF_PRIO allows",
                  devices);
        uct_tcp_host_cleanup(host);
        return UCS_ERR_NO_DEVICE;
    }

    if (host->num_used > UCT_TCP_MAX_IPS) {
        ucs_diag("tcp: using the %d fastest of %u devices; UCX_NET_DEVICES can name others",
                 UCT_TCP_MAX_IPS, host->num_used);
        host->num_used = UCT_TCP_MAX_IPS;
    }
    host->stack_id = uct_tcp_stack_id();
    return UCS_OK;
}

struct in6_addr uct_tcp_host_listen_ip(const uct_tcp_host_t *host)
{
    if (host->num_used == 1) {
        return host->links[0].ip;
    }

    for (unsigned i = 0; i < host->num_used; ++i) {
        if (uct_tcp_ip_family(&host->links[i].ip) == UCT_TCP_INET6) {
            return in6addr_any;
        }
    }
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), INADDR_ANY}};
}

uint64_t uct_tcp_stack_id(void)
{
    return ucs_get_system_id() + ucs_sys_get_ns(UCS_SYS_NS_TYPE_NET);
}

static size_t uct_tcp_address_ip_size(const uct_tcp_device_addr_t *address, unsigned index)
{
    return (address->ipv6_mask & UCS_BIT(index)) ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}

size_t uct_tcp_address_pack(const uct_tcp_host_t *host, void *buffer)
{
    uct_tcp_device_addr_t *address = buffer;
    size_t length                  = sizeof(*address);

    *address = (uct_tcp_device_addr_t){.stack_id = host->stack_id, .num_ips = host->num_used};
    for (unsigned i = 0; i < host->num_used; ++i) {
        const struct in6_addr *ip = &host->links[i].ip;

        address->ipv6_mask |= (uct_tcp_ip_family(ip) == UCT_TCP_INET6) << i;
        size_t size = uct_tcp_address_ip_size(address, i);
        memcpy((char *)buffer + length, (const char *)(ip + 1) - size, size);
        length += size;
    }
    return length;
}

bool uct_tcp_address_is_valid(const void *buffer, size_t length)
{
    const uct_tcp_device_addr_t *address = buffer;
    size_t expected                      = sizeof(*address);

    if ((length < expected) || (address->num_ips > UCT_TCP_MAX_IPS)) {
        return false;
    }
    for (unsigned i = 0; i < address->num_ips; ++i) {
        expected += uct_tcp_address_ip_size(address, i);
    }
    return length == expected;
}

static bool uct_tcp_link_is_on_network(const uct_tcp_link_t *link, const struct in6_addr *ip)
{
    for (unsigned i = 0; i < 4; ++i) {
        if ((link->ip.s6_addr32[i] ^ ip->s6_addr32[i]) & link->mask.s6_addr32[i]) {
            return false;
        }
    }
    return true;
}

static uct_tcp_path_t uct_tcp_path_to(const uct_tcp_host_t *host, const struct in6_addr *ip,
                                      bool same_stack)
{
    uct_tcp_path_t path = UCT_TCP_PATH_ROUTED;
    bool has_way_out    = false;

    if (uct_tcp_ip_is_loopback(ip)) {
        return same_stack ? UCT_TCP_PATH_LOOPBACK : UCT_TCP_PATH_NONE;
    }
    if (same_stack) {
        return UCT_TCP_PATH_SUBNET;
    }

    for (unsigned i = 0; i < host->num_links; ++i) {
        const uct_tcp_link_t *link = &host->links[i];
        bool used                  = i < host->num_used;

        if (IN6_ARE_ADDR_EQUAL(&link->ip, ip)) {
            return UCT_TCP_PATH_NONE; /* Both hosts have it, as with Docker's bridge. */
        }
        has_way_out |= used && !uct_tcp_ip_is_loopback(&link->ip);
        if ((path == UCT_TCP_PATH_ROUTED) &&
            (uct_tcp_ip_family(&link->ip) == uct_tcp_ip_family(ip)) &&
            uct_tcp_link_is_on_network(link, ip)) {
            path = uct_tcp_host_lists_device(host, host->num_used, link->device)
                       ? UCT_TCP_PATH_SUBNET
                       : UCT_TCP_PATH_UNWANTED;
        }
    }
    return has_way_out ? path : UCT_TCP_PATH_NONE;
}

unsigned uct_tcp_address_candidates(const uct_tcp_host_t *host, const void *buffer,
                                    struct in6_addr ips[UCT_TCP_MAX_IPS])
{
    const uct_tcp_device_addr_t *address = buffer;
    const char *next                     = (const char *)(address + 1);
    uct_tcp_path_t paths[UCT_TCP_MAX_IPS];
    unsigned count = 0;

    for (unsigned i = 0; i < address->num_ips; ++i) {
        struct in6_addr ip = {.s6_addr32 = {0, 0, htonl(0xffff), 0}};
        size_t size        = uct_tcp_address_ip_size(address, i);

        memcpy(ip.s6_addr + sizeof(ip) - size, next, size);
        next += size;

        uct_tcp_path_t path = uct_tcp_path_to(host, &ip, address->stack_id == host->stack_id);
        if (path == UCT_TCP_PATH_NONE) {
            continue;
        }

        unsigned place = count++;
        for (; (place > 0) && (paths[place - 1] > path); --place) {
            paths[place] = paths[place - 1];
            ips[place]   = ips[place - 1];
        }
        paths[place] = path;
        ips[place]   = ip;
    }
    return count;
}
