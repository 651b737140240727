/*
 * ib_port.c - a port's partition and settings, and making paths to its peers.
 */
#include "ib_port.h"
#include "ib_gid.h"

#include <ucs/debug/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <endian.h>
#include <errno.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define UCT_IB_HOP_LIMIT          255
#define UCT_IB_PKEY_FULL_MEMBER   0x8000
#define UCT_IB_GID_PREFIX_SIZE    8
#define UCT_IB_GID_IPV4_OFFSET    12
#define UCT_IB_ROCE_TRAFFIC_CLASS 106

static uct_ib_network_t uct_ib_gid_network(const uct_ib_md_t *md, const struct ibv_port_attr *attr,
                                           const uct_ib_gid_t *entry)
{
    if (md->is_efa) {
        return UCT_IB_NET_EFA;
    }
    if (attr->link_layer != IBV_LINK_LAYER_ETHERNET) {
        return UCT_IB_NET_INFINIBAND;
    }
    if (entry->type != UCT_IB_GID_TYPE_ROCE_V2) {
        return UCT_IB_NET_ROCE_V1;
    }
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&entry->gid) ? UCT_IB_NET_ROCE_IPV4
                                                                      : UCT_IB_NET_ROCE_IPV6;
}

static bool uct_ib_is_roce_v2(uct_ib_network_t network)
{
    return (network == UCT_IB_NET_ROCE_IPV6) || (network == UCT_IB_NET_ROCE_IPV4);
}

/* Two limited members of a partition cannot talk to each other, so full membership comes first. */
static bool uct_ib_choose_pkey(uct_ib_port_t *port, const struct ibv_port_attr *attr,
                               const char *setting)
{
    bool is_auto = !strcasecmp(setting, "auto");
    bool found   = false;
    char *end;
    unsigned long wanted = strtoul(setting, &end, 16);
    __be16 raw;

    if (!is_auto && ((*end != '\0') || (wanted > UINT16_MAX))) {
        ucs_error("UCX_IB_PKEY=%s is neither auto nor a hexadecimal number of 16 bits", setting);
        return false;
    }
    for (uint16_t index = 0; index < attr->pkey_tbl_len; ++index) {
        uint16_t pkey =
            (ibv_query_pkey(port->md->context, port->number, index, &raw) == 0) ? be16toh(raw) : 0;
        uint16_t partition = pkey & ~UCT_IB_PKEY_FULL_MEMBER;

        if ((partition == 0) || (!is_auto && (partition != (wanted & ~UCT_IB_PKEY_FULL_MEMBER)))) {
            continue;
        }
        if (!found || (pkey != partition)) {
            port->pkey_index   = index;
            port->address.pkey = pkey;
            found              = true;
        }
        if (pkey != partition) {
            break;
        }
    }
    if (!found && !is_auto) {
        ucs_error("%s:%u is not in the partition that UCX_IB_PKEY=%s names",
                  uct_ib_md_name(port->md), port->number, setting);
    }
    return found || is_auto;
}

static bool uct_ib_pkeys_match(uint16_t own, uint16_t peer)
{
    return (own == 0) || (peer == 0) ||
           (!((own ^ peer) & ~UCT_IB_PKEY_FULL_MEMBER) && ((own | peer) & UCT_IB_PKEY_FULL_MEMBER));
}

/* Sites set their switches up for the card's own class, or else for UCX's. */
static uint8_t uct_ib_default_traffic_class(const uct_ib_port_t *port)
{
    unsigned value;
    char text[64];

    if (!uct_ib_is_roce_v2(port->address.network)) {
        return 0;
    }
    return ((ucs_read_file_str(text, sizeof(text), "%s/tc/%u/traffic_class",
                               port->md->context->device->ibdev_path, port->number) > 0) &&
            (sscanf(text, "Global tclass=%u", &value) == 1) && (value <= UINT8_MAX))
               ? value
               : UCT_IB_ROCE_TRAFFIC_CLASS;
}

static double uct_ib_bandwidth(const struct ibv_port_attr *attr)
{
    /* Both fields have one bit set. Rates are of one lane after encoding, SDR to NDR. */
    static const double lanes[] = {1, 4, 8, 12, 2};
    static const double gbits[] = {2, 4, 8, 10, 13.6, 25, 50, 100};
    unsigned width              = __builtin_ctz(attr->active_width | UCS_BIT(4));
    unsigned speed              = __builtin_ctz(attr->active_speed | UCS_BIT(7));

    return lanes[width] * gbits[speed] * 1e9 / 8;
}

static bool uct_ib_port_is_active(uct_ib_md_t *md, unsigned port, struct ibv_port_attr *attr)
{
    return (port <= md->limits.phys_port_cnt) && (ibv_query_port(md->context, port, attr) == 0) &&
           (attr->state == IBV_PORT_ACTIVE);
}

ucs_status_t uct_ib_query_ports(uct_md_h uct_md, uct_device_list_t *list)
{
    uct_ib_md_t *md     = uct_ib_md(uct_md);
    ucs_status_t status = UCS_OK;
    char name[IBV_SYSFS_NAME_MAX + 16];
    struct ibv_port_attr attr;
    uct_ib_gid_t gid;

    for (unsigned port = 1; (port <= md->limits.phys_port_cnt) && (status == UCS_OK); ++port) {
        if (uct_ib_port_is_active(md, port, &attr) &&
            uct_ib_gid_choose(md, port, &attr, UCS_ULUNITS_AUTO, &gid)) {
            snprintf(name, sizeof(name), "%s:%u", uct_ib_md_name(md), port);
            status =
                uct_device_list_add(list, name, UCT_DEVICE_TYPE_NET, UCS_SYS_DEVICE_ID_UNKNOWN);
        }
    }
    return status;
}

static bool uct_ib_read_setting(const char *name, unsigned long value, unsigned max, uint8_t *out)
{
    if ((value != UCS_ULUNITS_AUTO) && (value > max)) {
        ucs_error("UCX_IB_%s=%lu is out of range: it must be from 0 to %u", name, value, max);
        return false;
    }
    *out = (value == UCS_ULUNITS_AUTO) ? *out : value;
    return true;
}

ucs_status_t uct_ib_port_init(uct_ib_port_t *port, uct_ib_md_t *md, const char *name,
                              const uct_ib_port_config_t *config)
{
    size_t length = strlen(uct_ib_md_name(md));
    struct ibv_port_attr attr;
    uct_ib_gid_t gid;
    unsigned number;

    if ((strncmp(name, uct_ib_md_name(md), length) != 0) ||
        (sscanf(name + length, ":%u", &number) != 1) || !uct_ib_port_is_active(md, number, &attr)) {
        ucs_error("%s is not an active port of %s", name, uct_ib_md_name(md));
        return UCS_ERR_NO_DEVICE;
    }
    if (!uct_ib_gid_choose(md, number, &attr, config->gid_index, &gid)) {
        ucs_error("%s has no such GID: check UCX_IB_GID_INDEX against `ibv_devinfo -v`", name);
        return UCS_ERR_INVALID_PARAM;
    }

    uct_ib_network_t network = uct_ib_gid_network(md, &attr, &gid);
    bool is_ib               = network == UCT_IB_NET_INFINIBAND;

    *port =
        (uct_ib_port_t){.md          = md,
                        .address     = {.network = network,
                                        .mtu     = attr.active_mtu,
                                        .global  = !is_ib || (attr.flags & IBV_QPF_GRH_REQUIRED),
                                        .port    = number & 7,
                                        .lid     = is_ib ? attr.lid : 0},
                        .bandwidth   = uct_ib_bandwidth(&attr),
                        .max_message = attr.max_msg_sz,
                        .ifindex     = uct_ib_is_roce_v2(network) ? gid.ifindex : 0,
                        .path_mtu    = (config->path_mtu == 0)
                                           ? attr.active_mtu
                                           : ucs_min(+attr.active_mtu, config->path_mtu + IBV_MTU_256),
                        .number      = number,
                        .gid_index   = gid.index};
    memcpy(port->address.gid, gid.gid.raw, sizeof(port->address.gid));
    port->traffic_class = uct_ib_default_traffic_class(port);
    return (uct_ib_choose_pkey(port, &attr, config->pkey) &&
            uct_ib_read_setting("SL", config->sl, is_ib ? 15 : 7, &port->sl) &&
            uct_ib_read_setting("TRAFFIC_CLASS", config->traffic_class, UINT8_MAX,
                                &port->traffic_class))
               ? UCS_OK
               : UCS_ERR_INVALID_PARAM;
}

const char *uct_ib_port_why_unreachable(const uct_ib_port_t *port, const uct_ib_address_t *peer)
{
    if ((peer->mtu < IBV_MTU_256) || (peer->mtu > IBV_MTU_4096)) {
        return "the peer's address is malformed";
    }
    if (peer->network != port->address.network) {
        return "the ports differ in link layer, RoCE version or IP version (see UCX_IB_GID_INDEX)";
    }
    if ((peer->network == UCT_IB_NET_INFINIBAND) &&
        (memcmp(peer->gid, port->address.gid, UCT_IB_GID_PREFIX_SIZE) != 0)) {
        return "the ports are in different InfiniBand subnets";
    }
    if (!uct_ib_pkeys_match(port->address.pkey, peer->pkey)) {
        return "the ports differ in partition, or both are limited members (see UCX_IB_PKEY)";
    }
    if (!uct_ib_gid_is_routed(port->ifindex, port->address.gid, peer->gid)) {
        return "no route leads from this port to the peer's";
    }
    return NULL;
}

void uct_ib_port_path(const uct_ib_port_t *port, const uct_ib_address_t *peer,
                      struct ibv_ah_attr *path)
{
    memset(path, 0, sizeof(*path));
    path->dlid      = peer->lid;
    path->sl        = port->sl;
    path->port_num  = port->number;
    path->is_global = port->address.global || peer->global;
    if (path->is_global) {
        memcpy(path->grh.dgid.raw, peer->gid, sizeof(peer->gid));
        path->grh.sgid_index    = port->gid_index;
        path->grh.hop_limit     = UCT_IB_HOP_LIMIT;
        path->grh.traffic_class = port->traffic_class;
    }
}

bool uct_ib_port_read_sender(const uct_ib_port_t *port, const struct ibv_wc *wc, const uint8_t *grh,
                             uct_ib_address_t *sender)
{
    const uint8_t *own = port->address.gid;

    *sender = port->address;
    if (ucs_unlikely(sender->network == UCT_IB_NET_EFA)) {
        memcpy(sender->gid, grh + UCT_IB_GRH_SIZE, sizeof(sender->gid));
        return true;
    }

    sender->global = (wc->wc_flags & IBV_WC_GRH) != 0;
    if (sender->network == UCT_IB_NET_INFINIBAND) {
        sender->lid = wc->slid;
        if (!sender->global) {
            return true;
        }
    }

    /* An IPv4 header fills the second half of the space, and the first half is undefined. */
    if (sender->network == UCT_IB_NET_ROCE_IPV4) {
        const struct iphdr *ip = (const struct iphdr *)(grh + UCT_IB_GRH_SIZE - sizeof(*ip));

        memcpy(sender->gid + UCT_IB_GID_IPV4_OFFSET, &ip->saddr, sizeof(ip->saddr));
        return (ip->version == IPVERSION) &&
               (memcmp(own + UCT_IB_GID_IPV4_OFFSET, &ip->daddr, sizeof(ip->daddr)) == 0);
    }

    memcpy(sender->gid, grh + offsetof(struct ibv_grh, sgid), sizeof(sender->gid));
    return memcmp(own, grh + offsetof(struct ibv_grh, dgid), sizeof(sender->gid)) == 0;
}

uint64_t uct_ib_address_hash(const uct_ib_address_t *address)
{
    const uint64_t odd = 0x9e3779b97f4a7c15ul;
    uint64_t words[2]  = {address->lid, 0};

    if (address->network != UCT_IB_NET_INFINIBAND) {
        memcpy(words, address->gid, sizeof(words));
    }
    return (__builtin_bswap64(words[0] * odd) ^ __builtin_bswap64(words[1])) * odd;
}
