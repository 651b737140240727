/*
 * tcp_address.c - the form of a device address, and which of a peer's IPs to try first.
 *
 * The ranking only saves time. Whether an IP leads to the peer is settled by dialing it.
 */
#include <uct/tcp/tcp_address.h>

#include <string.h>

typedef enum {
    UCT_TCP_PATH_LOOPBACK,
    UCT_TCP_PATH_SUBNET, /* On the network of a device in use. */
    UCT_TCP_PATH_ROUTED,
    UCT_TCP_PATH_UNWANTED, /* On the network of a device that the user left out. */
    UCT_TCP_PATH_NONE
} uct_tcp_path_t;

static unsigned uct_tcp_address_num_listed(const uct_tcp_device_addr_t *address)
{
    return 31 - __builtin_clz(address->layout | 1);
}

static size_t uct_tcp_address_ip_size(const uct_tcp_device_addr_t *address, unsigned index)
{
    return (address->layout & UCS_BIT(index)) ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}

size_t uct_tcp_address_pack(const uct_tcp_host_t *host, void *buffer)
{
    uct_tcp_device_addr_t *address = buffer;
    size_t length                  = sizeof(*address);
    unsigned count                 = 0;

    *address = (uct_tcp_device_addr_t){.stack_id = host->stack_id};
    for (unsigned i = 0; i < host->num_used; ++i) {
        const struct in6_addr *ip = &host->links[i].ip;

        if (uct_tcp_ip_is_localhost(ip)) {
            address->has_localhost = true;
            continue;
        }
        address->layout |= (uct_tcp_ip_family(ip) == UCT_TCP_INET6) << count;
        size_t size = uct_tcp_address_ip_size(address, count++);
        memcpy((char *)buffer + length, (const char *)(ip + 1) - size, size);
        length += size;
    }
    address->layout |= UCS_BIT(count);
    return length;
}

bool uct_tcp_address_is_valid(const void *buffer, size_t length)
{
    const uct_tcp_device_addr_t *address = buffer;
    size_t expected                      = sizeof(*address);

    if ((length < expected) || (address->layout == 0)) {
        return false;
    }
    for (unsigned i = 0; i < uct_tcp_address_num_listed(address); ++i) {
        expected += uct_tcp_address_ip_size(address, i);
    }
    return length == expected;
}

unsigned uct_tcp_address_unpack(const void *buffer, struct in6_addr ips[UCT_TCP_MAX_IPS])
{
    const uct_tcp_device_addr_t *address = buffer;
    const char *next                     = (const char *)(address + 1);
    unsigned count                       = 0;

    for (; count < uct_tcp_address_num_listed(address); ++count) {
        size_t size = uct_tcp_address_ip_size(address, count);

        ips[count] = uct_tcp_ipv4(INADDR_ANY);
        memcpy(ips[count].s6_addr + sizeof(ips[0]) - size, next, size);
        next += size;
    }
    if (address->has_localhost) {
        ips[count++] = uct_tcp_ipv4(INADDR_LOOPBACK);
    }
    return count;
}

static uct_tcp_path_t uct_tcp_path_to(const uct_tcp_host_t *host, const struct in6_addr *ip,
                                      bool same_stack)
{
    uct_tcp_path_t path = UCT_TCP_PATH_ROUTED;

    if (uct_tcp_ip_is_loopback(ip)) {
        return same_stack ? UCT_TCP_PATH_LOOPBACK : UCT_TCP_PATH_NONE;
    }
    if (same_stack) {
        return UCT_TCP_PATH_SUBNET;
    }

    for (unsigned i = 0; i < host->num_links; ++i) {
        const uct_tcp_link_t *link = &host->links[i];

        if (IN6_ARE_ADDR_EQUAL(&link->ip, ip)) {
            return UCT_TCP_PATH_NONE; /* Both hosts have it, as with Docker's bridge. */
        }
        if ((path == UCT_TCP_PATH_ROUTED) && uct_tcp_link_is_on_network(link, ip)) {
            path = uct_tcp_host_uses_device(host, link->device) ? UCT_TCP_PATH_SUBNET
                                                                : UCT_TCP_PATH_UNWANTED;
        }
    }
    return uct_tcp_host_has_way_out(host) ? path : UCT_TCP_PATH_NONE;
}

unsigned uct_tcp_address_candidates(const uct_tcp_host_t *host, const void *buffer,
                                    struct in6_addr ips[UCT_TCP_MAX_IPS])
{
    const uct_tcp_device_addr_t *address = buffer;
    const uct_tcp_device_addr_t own      = {.stack_id = host->stack_id};
    uct_tcp_path_t paths[UCT_TCP_MAX_IPS];
    unsigned num_ips = uct_tcp_address_unpack(address, ips);
    unsigned count   = 0;

    for (unsigned i = 0; i < num_ips; ++i) {
        struct in6_addr ip  = ips[i];
        uct_tcp_path_t path = uct_tcp_path_to(host, &ip, address->stack_id == own.stack_id);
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
