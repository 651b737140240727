/*
 * tcp_host.c - see tcp_host.h.
 *
 * Any one IP may be the only way in, so all are published, but for those that add no network. If
 * they do not fit, the ones that are least likely to lead to another host are left out.
 */
#include <uct/tcp/tcp_host.h>

#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* For a device that does not tell its speed. */
#define UCT_TCP_DEFAULT_MBPS 1000

bool uct_tcp_link_is_on_network(const uct_tcp_link_t *link, const struct in6_addr *ip)
{
    for (unsigned i = 0; i < 4; ++i) {
        if ((link->ip.s6_addr32[i] ^ ip->s6_addr32[i]) & link->mask.s6_addr32[i]) {
            return false;
        }
    }
    return uct_tcp_ip_family(&link->ip) == uct_tcp_ip_family(ip);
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

bool uct_tcp_host_uses_device(const uct_tcp_host_t *host, const char *device)
{
    return uct_tcp_host_lists_device(host, host->num_used, device);
}

void uct_tcp_link_base_name(const uct_tcp_link_t *link, char name[IF_NAMESIZE])
{
    snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(link->device, ":"), link->device);
}

/* Whether @a name stands for the link: its label, or its device if labels are all that has. */
static bool uct_tcp_link_is_named(const uct_tcp_host_t *host, const uct_tcp_link_t *link,
                                  const char *name)
{
    char base[IF_NAMESIZE];

    if (strcmp(link->device, name) == 0) {
        return true;
    }

    uct_tcp_link_base_name(link, base);
    if (strcmp(base, name) != 0) {
        return false;
    }
    for (unsigned i = 0; i < host->num_links; ++i) {
        if ((strcmp(host->links[i].device, name) == 0) &&
            (uct_tcp_ip_family(&host->links[i].ip) == uct_tcp_ip_family(&link->ip))) {
            return false;
        }
    }
    return true;
}

static bool uct_tcp_host_is_first_with_name(const uct_tcp_host_t *host, unsigned index,
                                            const char *name)
{
    for (unsigned i = 0; i < index; ++i) {
        if (uct_tcp_link_is_named(host, &host->links[i], name)) {
            return false;
        }
    }
    return uct_tcp_link_is_named(host, &host->links[index], name);
}

ucs_status_t uct_tcp_query_devices(uct_md_h md, uct_device_list_t *list)
{
    uct_tcp_host_t host;
    ucs_status_t status = uct_tcp_host_scan(&host);

    for (unsigned i = 0; (i < host.num_links) && (status == UCS_OK); ++i) {
        char base[IF_NAMESIZE];
        const char *names[] = {base, host.links[i].device};

        uct_tcp_link_base_name(&host.links[i], base);
        for (unsigned n = strcmp(names[0], names[1]) == 0; (n < 2) && (status == UCS_OK); ++n) {
            if (uct_tcp_host_is_first_with_name(&host, i, names[n])) {
                status = uct_device_list_add(list, names[n], UCT_DEVICE_TYPE_NET,
                                             UCS_SYS_DEVICE_ID_UNKNOWN);
            }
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

static bool uct_tcp_link_is_listed(const uct_tcp_host_t *host, const uct_tcp_link_t *link,
                                   const char *list)
{
    for (;;) {
        size_t length = strcspn(list, ",");
        char name[IF_NAMESIZE + 1];

        snprintf(name, sizeof(name), "%.*s", (int)length, list);
        if (uct_tcp_link_is_named(host, link, name)) {
            return true;
        }
        if (list[length] == '\0') {
            return false;
        }
        list += length + 1;
    }
}

/* Whether whoever can reach the link's IP can reach one that is used already. */
static bool uct_tcp_link_is_redundant(const uct_tcp_host_t *host, const uct_tcp_link_t *link)
{
    for (unsigned i = 0; i < host->num_used; ++i) {
        const uct_tcp_link_t *used = &host->links[i];

        if (uct_tcp_ip_is_loopback(&link->ip) ? uct_tcp_ip_is_loopback(&used->ip)
                                              : ((strcmp(used->device, link->device) == 0) &&
                                                 uct_tcp_link_is_on_network(used, &link->ip))) {
            return true;
        }
    }
    return false;
}

/* The kernel's tables have a line for each route. A default one has zeros where it leads. */
static bool uct_tcp_device_has_default_route(const char *device, uct_tcp_family_t family)
{
    bool is_ipv4 = family == UCT_TCP_INET;
    FILE *table  = fopen(is_ipv4 ? "/proc/net/route" : "/proc/net/ipv6_route", "re");
    bool found   = false;
    char line[256], name[IF_NAMESIZE], prefix[9];

    if (table == NULL) {
        return false;
    }
    while (!found && (fgets(line, sizeof(line), table) != NULL)) {
        int count = is_ipv4
                        ? sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", name, prefix)
                        : sscanf(line, "%*s %8s %*s %*s %*s %*s %*s %*s %*s %15s", prefix, name);
        found = (count == 2) && (strcmp(name, device) == 0) && (prefix[strspn(prefix, "0")] == 0);
    }
    fclose(table);
    return found;
}

/* Whether it is of a kind that containers and virtual machines are attached with. */
static bool uct_tcp_device_is_virtual(const char *device)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request        = {.ifr_data = (void *)&info};
    int fd                      = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd >= 0) {
        strcpy(request.ifr_name, device);
        ioctl(fd, SIOCETHTOOL, &request);
        close(fd);
    }
    return (strcmp(info.driver, "veth") == 0) || (strcmp(info.driver, "bridge") == 0) ||
           (strcmp(info.driver, "tun") == 0);
}

/*
 * Higher for a used link that is likelier to be needed. The speed of a virtual device means
 * nothing, but an uplink is older than the containers that use it.
 */
static uint64_t uct_tcp_link_worth(const uct_tcp_host_t *host, unsigned index)
{
    const uct_tcp_link_t *link = &host->links[index];
    char device[IF_NAMESIZE];

    if (uct_tcp_ip_is_loopback(&link->ip)) {
        return UINT64_MAX;
    }

    uct_tcp_link_base_name(link, device);
    bool is_virtual = uct_tcp_device_is_virtual(device);
    uint64_t rank   = (4 * uct_tcp_device_has_default_route(device, uct_tcp_ip_family(&link->ip))) +
                    (2 * !is_virtual) + !uct_tcp_host_lists_device(host, index, link->device);
    return (rank << 32) + (is_virtual ? (UINT32_MAX - if_nametoindex(device)) : link->mbps);
}

/* Stops using links until the rest fit in an address. Those keep their order. */
static ucs_status_t uct_tcp_host_fit(uct_tcp_host_t *host)
{
    unsigned limit = UCT_TCP_MAX_LISTED, total = host->num_used;

    for (unsigned i = 0; i < total; ++i) {
        limit += uct_tcp_ip_is_localhost(&host->links[i].ip);
    }
    if (total <= limit) {
        return UCS_OK;
    }

    uint64_t *worths = calloc(total, sizeof(*worths));
    if (worths == NULL) {
        return uct_tcp_fail("allocate the list of network devices");
    }
    for (unsigned i = 0; i < total; ++i) {
        worths[i] = uct_tcp_link_worth(host, i);
    }

    host->num_used = 0;
    for (unsigned i = 0; i < total; ++i) {
        uct_tcp_link_t link = host->links[i];
        unsigned num_better = 0;

        for (unsigned j = 0; j < total; ++j) {
            num_better += (worths[j] > worths[i]) || ((worths[j] == worths[i]) && (j < i));
        }
        if (num_better < limit) {
            host->links[i]                = host->links[host->num_used];
            host->links[host->num_used++] = link;
        }
    }
    free(worths);
    ucs_diag("tcp: publishing %u of %u IPs; UCX_NET_DEVICES can choose others", limit, total);
    return UCS_OK;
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
                uct_tcp_link_is_listed(host, link, devices) &&
                !uct_tcp_link_is_redundant(host, link)) {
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

    host->stack_id = uct_tcp_stack_id();
    status         = uct_tcp_host_fit(host);
    if (status != UCS_OK) {
        uct_tcp_host_cleanup(host);
    }
    return status;
}

const uct_tcp_link_t *uct_tcp_host_link_with(const uct_tcp_host_t *host, const struct in6_addr *ip)
{
    for (unsigned i = 0; i < host->num_used; ++i) {
        if (IN6_ARE_ADDR_EQUAL(&host->links[i].ip, ip)) {
            return &host->links[i];
        }
    }
    return NULL;
}

const uct_tcp_link_t *uct_tcp_host_link_to(const uct_tcp_host_t *host, const struct in6_addr *ip)
{
    if (uct_tcp_ip_is_loopback(ip) || (uct_tcp_host_link_with(host, ip) != NULL)) {
        return NULL;
    }

    /* First, since a device that is down for the moment has no route. */
    for (unsigned i = 0; i < host->num_links; ++i) {
        if (uct_tcp_link_is_on_network(&host->links[i], ip)) {
            return (i < host->num_used) ? &host->links[i] : NULL;
        }
    }

    /* Connecting a datagram socket sends nothing, and has the kernel choose its own end. */
    uct_tcp_sockaddr_t remote = uct_tcp_sockaddr(ip, 1), local = {0};
    int fd = socket(remote.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return NULL;
    }
    if (connect(fd, &remote.any, uct_tcp_sockaddr_length(&remote)) == 0) {
        local = uct_tcp_socket_local(fd);
    }
    close(fd);

    struct in6_addr local_ip = uct_tcp_sockaddr_ip(&local.any);
    return uct_tcp_host_link_with(host, &local_ip);
}

bool uct_tcp_host_has_way_out(const uct_tcp_host_t *host)
{
    return (host->num_used > 1) || !uct_tcp_ip_is_loopback(&host->links[0].ip);
}

/* One port for several IPs is open on all of the host's, but a lone device keeps to its own. */
bool uct_tcp_host_answers_at(const uct_tcp_host_t *host, const struct in6_addr *ip)
{
    for (unsigned i = 0; i < host->num_used; ++i) {
        if (IN6_ARE_ADDR_EQUAL(&host->links[i].ip, ip) ||
            (strcmp(host->links[i].device, host->links[0].device) != 0)) {
            return true;
        }
    }
    return false;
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
    return uct_tcp_ipv4(INADDR_ANY);
}

uint64_t uct_tcp_stack_id(void)
{
    return ucs_get_system_id() + ucs_sys_get_ns(UCS_SYS_NS_TYPE_NET);
}
