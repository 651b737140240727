/*
 * ib_gid.c - see ib_gid.h.
 */
#include "ib_gid.h"

#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Higher is better: RoCE v2 can be routed, and link-local addresses cannot. */
static int uct_ib_gid_rank(const uct_ib_gid_t *entry)
{
    const struct in6_addr *ip = (const struct in6_addr *)&entry->gid;

    if (entry->type != UCT_IB_GID_TYPE_ROCE_V2) {
        return 0;
    }
    return IN6_IS_ADDR_V4MAPPED(ip) ? 3 : IN6_IS_ADDR_LINKLOCAL(ip) ? 1 : 2;
}

static bool uct_ib_gid_read_attr(const uct_ib_md_t *md, const uct_ib_gid_t *entry, const char *name,
                                 char text[IF_NAMESIZE + 1])
{
    if (ucs_read_file_str(text, IF_NAMESIZE + 1, "%s/ports/%u/gid_attrs/%s/%u",
                          md->context->device->ibdev_path, entry->port, name, entry->index) <= 0) {
        return false;
    }
    text[strcspn(text, "\n")] = '\0';
    return true;
}

/* One entry at a time, as every rdma-core can. */
static size_t uct_ib_gid_list_slowly(const uct_ib_md_t *md, uint8_t port, unsigned length,
                                     uct_ib_gid_t *entries)
{
    char text[IF_NAMESIZE + 1];
    size_t count = 0;

    for (unsigned index = 0; index < ucs_min(length, UINT8_MAX + 1U); ++index) {
        uct_ib_gid_t *entry = &entries[count];

        *entry = (uct_ib_gid_t){.index = index, .port = port};
        if ((ibv_query_gid(md->context, port, index, &entry->gid) != 0) ||
            (entry->gid.global.interface_id == 0)) {
            continue;
        }
        if (uct_ib_gid_read_attr(md, entry, "types", text) && !strcmp(text, "RoCE v2")) {
            entry->type = UCT_IB_GID_TYPE_ROCE_V2;
        }
        if (uct_ib_gid_read_attr(md, entry, "ndevs", text)) {
            entry->ifindex = if_nametoindex(text);
        }
        ++count;
    }
    return count;
}

bool uct_ib_gid_choose(uct_ib_md_t *md, uint8_t port, const struct ibv_port_attr *attr,
                       unsigned long wanted, uct_ib_gid_t *gid)
{
    if (attr->link_layer != IBV_LINK_LAYER_ETHERNET) {
        wanted = (wanted == UCS_ULUNITS_AUTO) ? 0 : wanted;
        *gid   = (uct_ib_gid_t){.index = wanted, .port = port};
        return (wanted <= UINT8_MAX) &&
               (ibv_query_gid(md->context, port, wanted, &gid->gid) == 0) &&
               (gid->gid.global.interface_id != 0);
    }

    size_t room           = (size_t)attr->gid_tbl_len * md->limits.phys_port_cnt;
    uct_ib_gid_t *entries = calloc(room, sizeof(*entries));
    ssize_t count         = -1;
    int best_rank         = -1;

    if (entries == NULL) {
        return false;
    }
    if (uct_ib_newer.query_gid_table != NULL) {
        count = uct_ib_newer.query_gid_table(md->context, entries, room, 0, sizeof(*entries));
    }
    if (count < 0) {
        count = uct_ib_gid_list_slowly(md, port, attr->gid_tbl_len, entries);
    }
    for (const uct_ib_gid_t *entry = entries; entry < entries + count; ++entry) {
        if ((entry->port == port) && (entry->index <= UINT8_MAX) &&
            ((wanted == UCS_ULUNITS_AUTO) || (wanted == entry->index)) &&
            (uct_ib_gid_rank(entry) > best_rank)) {
            *gid      = *entry;
            best_rank = uct_ib_gid_rank(gid);
        }
    }
    free(entries);
    return best_rank >= 0;
}

static void uct_ib_gid_add_attr(struct nlmsghdr *header, int type, const void *data, size_t length)
{
    struct rtattr attr = {.rta_len = RTA_LENGTH(length), .rta_type = type};
    char *end          = (char *)header + header->nlmsg_len;

    memcpy(end, &attr, sizeof(attr));
    memcpy(end + sizeof(attr), data, length);
    header->nlmsg_len += RTA_SPACE(length);
}

bool uct_ib_gid_is_routed(unsigned ifindex, const uint8_t *own, const uint8_t *peer)
{
    union {
        struct nlmsghdr header;
        char bytes[512];
    } message = {{NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST, 0, 0}};
    struct in6_addr ip;

    memcpy(&ip, peer, sizeof(ip));
    if ((ifindex == 0) || IN6_IS_ADDR_LINKLOCAL(&ip) || !memcmp(own, peer, sizeof(ip))) {
        return true;
    }

    size_t length      = IN6_IS_ADDR_V4MAPPED(&ip) ? sizeof(struct in_addr) : sizeof(ip);
    size_t offset      = sizeof(ip) - length;
    struct rtmsg route = {.rtm_family  = (offset != 0) ? AF_INET : AF_INET6,
                          .rtm_dst_len = 8 * length,
                          .rtm_src_len = 8 * length,
                          .rtm_flags   = RTM_F_FIB_MATCH};

    memcpy(message.bytes + NLMSG_HDRLEN, &route, sizeof(route));
    uct_ib_gid_add_attr(&message.header, RTA_DST, peer + offset, length);
    uct_ib_gid_add_attr(&message.header, RTA_SRC, own + offset, length);
    uct_ib_gid_add_attr(&message.header, RTA_OIF, &ifindex, sizeof(ifindex));

    int fd  = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    int err = 0;
    if (fd < 0) {
        return true;
    }
    if ((send(fd, &message, message.header.nlmsg_len, 0) > 0) &&
        (recv(fd, &message, sizeof(message), MSG_DONTWAIT) >= (ssize_t)NLMSG_LENGTH(sizeof(err))) &&
        (message.header.nlmsg_type == NLMSG_ERROR)) {
        memcpy(&err, message.bytes + NLMSG_HDRLEN, sizeof(err));
    }
    close(fd);

    /* IPv4 says ENETUNREACH when the source is not in this network namespace. */
    return (err != -EHOSTUNREACH) && ((err != -ENETUNREACH) || (offset != 0));
}
