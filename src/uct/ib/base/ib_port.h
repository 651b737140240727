/*
 * ib_port.h - one port of a device, and how peers address it: by LID on InfiniBand, or else by GID.
 */
#ifndef UCT_IB_PORT_H
#define UCT_IB_PORT_H

#include "ib_md.h"

/** What a UD receive buffer starts with. */
#define UCT_IB_GRH_SIZE 40

typedef enum {
    UCT_IB_NET_INFINIBAND,
    UCT_IB_NET_ROCE_V1,
    UCT_IB_NET_ROCE_IPV6,
    UCT_IB_NET_ROCE_IPV4,
    UCT_IB_NET_EFA
} uct_ib_network_t;

/** The device address. */
typedef struct UCS_S_PACKED uct_ib_address {
    uint8_t network;    /**< uct_ib_network_t. */
    uint8_t mtu : 4;    /**< enum ibv_mtu. */
    uint8_t global : 1; /**< Packets for this port need a GRH. */
    uint8_t port : 3;   /**< Its number on its device. */
    uint16_t lid;
    uint16_t pkey; /**< 0 if the port has no table of them. */
    uint8_t gid[16];
} uct_ib_address_t;

typedef struct uct_ib_port_config {
    unsigned long gid_index;
    unsigned long sl;
    unsigned long traffic_class;
    char *pkey;
    unsigned path_mtu; /**< 0 for the port's, or how often 256 is doubled. */
} uct_ib_port_config_t;

typedef struct uct_ib_port {
    uct_ib_md_t *md;
    uct_ib_address_t address;
    double bandwidth; /**< In bytes per second. */
    uint32_t max_message;
    unsigned ifindex; /**< On RoCE v2, if it is known. */
    uint16_t pkey_index;
    uint8_t path_mtu; /**< enum ibv_mtu: the largest packet to send. */
    uint8_t number;
    uint8_t gid_index;
    uint8_t sl;
    uint8_t traffic_class;
} uct_ib_port_t;

/** Lists the active ports, as "device:number". */
ucs_status_t uct_ib_query_ports(uct_md_h md, uct_device_list_t *list);

/** Needs no undoing. */
ucs_status_t uct_ib_port_init(uct_ib_port_t *port, uct_ib_md_t *md, const char *name,
                              const uct_ib_port_config_t *config);

static inline size_t uct_ib_port_mtu(const uct_ib_port_t *port)
{
    return 128ul << port->address.mtu;
}

static inline bool uct_ib_port_is_down(const uct_ib_port_t *port)
{
    /* Relaxed: it comes with no data. */
    return atomic_load_explicit(&port->md->down_ports, memory_order_relaxed) &
           UCS_BIT(port->number % 64);
}

/** NULL if @a peer can be reached. */
const char *uct_ib_port_why_unreachable(const uct_ib_port_t *port, const uct_ib_address_t *peer);

void uct_ib_port_path(const uct_ib_port_t *port, const uct_ib_address_t *peer,
                      struct ibv_ah_attr *path);

/**
 * EFA fills in no GRH, and names a sender only by a number for the receiver's own address handle.
 * There, a datagram begins with so many bytes: its sender's GID.
 */
static inline size_t uct_ib_port_prefix_size(const uct_ib_port_t *port)
{
    return (port->address.network == UCT_IB_NET_EFA) ? sizeof(port->address.gid) : 0;
}

/** Find who sent a datagram. False if its GRH names another destination than @a port. */
bool uct_ib_port_read_sender(const uct_ib_port_t *port, const struct ibv_wc *wc, const uint8_t *grh,
                             uct_ib_address_t *sender);

/** A digest of what identifies a port: the same for its address and for a datagram from it. */
uint64_t uct_ib_address_hash(const uct_ib_address_t *address);

#endif
