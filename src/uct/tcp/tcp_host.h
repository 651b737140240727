/*
 * tcp_host.h - this host's devices, and which of their IPs an interface publishes.
 */
#ifndef UCT_TCP_HOST_H
#define UCT_TCP_HOST_H

#include <uct/base/uct_component.h>
#include <uct/tcp/tcp_socket.h>

#include <net/if.h>

typedef enum {
    UCT_TCP_INET,
    UCT_TCP_INET6
} uct_tcp_family_t;

/** One IP of a device that is up. */
typedef struct uct_tcp_link {
    char device[IF_NAMESIZE]; /* Or the label of the IP, such as eth0:1. */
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

/** Uses the IPs that @a devices (names joined by commas) have in @a families, if they fit. */
ucs_status_t uct_tcp_host_init(uct_tcp_host_t *host, const char *devices,
                               const uct_tcp_family_t *families, unsigned num_families);
void uct_tcp_host_cleanup(uct_tcp_host_t *host);

/** What to listen on so that every used IP answers. */
struct in6_addr uct_tcp_host_listen_ip(const uct_tcp_host_t *host);

/** Whether the interface is meant to be reached at @a ip, an IP of this host. */
bool uct_tcp_host_answers_at(const uct_tcp_host_t *host, const struct in6_addr *ip);

bool uct_tcp_host_uses_device(const uct_tcp_host_t *host, const char *device);

/** The link in use that has @a ip, or NULL. */
const uct_tcp_link_t *uct_tcp_host_link_with(const uct_tcp_host_t *host, const struct in6_addr *ip);

/** The link in use by which packets leave for @a ip of another host, or NULL. */
const uct_tcp_link_t *uct_tcp_host_link_to(const uct_tcp_host_t *host, const struct in6_addr *ip);

/** The device's own name, without the label of the IP. */
void uct_tcp_link_base_name(const uct_tcp_link_t *link, char name[IF_NAMESIZE]);

/** Whether it uses any IP that another host could reach. */
bool uct_tcp_host_has_way_out(const uct_tcp_host_t *host);

bool uct_tcp_link_is_on_network(const uct_tcp_link_t *link, const struct in6_addr *ip);

uint64_t uct_tcp_stack_id(void);

static inline uct_tcp_family_t uct_tcp_ip_family(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) ? UCT_TCP_INET : UCT_TCP_INET6;
}

static inline struct in6_addr uct_tcp_ipv4(in_addr_t ip)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), htonl(ip)}};
}

static inline bool uct_tcp_ip_is_localhost(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip) && (ip->s6_addr32[3] == htonl(INADDR_LOOPBACK));
}

#endif
