/*
 * tcp_address.h - this host's devices, the address that lists them, and the ways to a peer's.
 */
#ifndef UCT_TCP_ADDRESS_H
#define UCT_TCP_ADDRESS_H

#include <uct/base/uct_component.h>
#include <uct/tcp/tcp_socket.h>

#include <net/if.h>

#define UCT_TCP_MAX_DEVICE_ADDR \
    (sizeof(uct_tcp_device_addr_t) + (UCT_TCP_MAX_IPS * sizeof(struct in6_addr)))

typedef enum {
    UCT_TCP_INET,
    UCT_TCP_INET6
} uct_tcp_family_t;

/** One IP of a device that is up. */
typedef struct uct_tcp_link {
    char device[IF_NAMESIZE];
    struct in6_addr ip;
    struct in6_addr mask;
    unsigned mbps; /* 0 unless the interface uses this IP. */
} uct_tcp_link_t;

typedef struct uct_tcp_host {
    uint64_t stack_id;
    unsigned num_links;
    unsigned num_used;     /* At most UCT_TCP_MAX_IPS. */
    uct_tcp_link_t *links; /* The used ones come first, fastest first. */
} uct_tcp_host_t;

ucs_status_t uct_tcp_query_devices(uct_md_h md, uct_device_list_t *list);

/** Names the device that has @a ip, or gives an empty name. */
void uct_tcp_device_name(const struct in6_addr *ip, char name[UCT_DEVICE_NAME_MAX]);

/** Uses one IP of each of @a devices (names joined by commas): of the first family that it has. */
ucs_status_t uct_tcp_host_init(uct_tcp_host_t *host, const char *devices,
                               const uct_tcp_family_t *families, unsigned num_families);
void uct_tcp_host_cleanup(uct_tcp_host_t *host);

/** What to listen on so that every used IP answers. */
struct in6_addr uct_tcp_host_listen_ip(const uct_tcp_host_t *host);

uint64_t uct_tcp_stack_id(void);

/** Writes the device address, at most UCT_TCP_MAX_DEVICE_ADDR bytes, and returns its length. */
size_t uct_tcp_address_pack(const uct_tcp_host_t *host, void *buffer);

bool uct_tcp_address_is_valid(const void *address, size_t length);

/** Lists the IPs of a peer's device address that are worth trying, best first. Returns how many. */
unsigned uct_tcp_address_candidates(const uct_tcp_host_t *host, const void *address,
                                    struct in6_addr ips[UCT_TCP_MAX_IPS]);

#endif
