/*
 * ib_gid.h - choosing a port's GID, and asking the kernel where it leads.
 */
#ifndef UCT_IB_GID_H
#define UCT_IB_GID_H

#include "ib_library.h"
#include "ib_md.h"

/** @a wanted is an index, or UCS_ULUNITS_AUTO. False if the port has no such GID. */
bool uct_ib_gid_choose(uct_ib_md_t *md, uint8_t port, const struct ibv_port_attr *attr,
                       unsigned long wanted, uct_ib_gid_t *gid);

/**
 * False if the kernel has no route to a RoCE v2 GID through this network device. Asked for a path
 * to it, the kernel would look for it on the link, and block for seconds.
 */
bool uct_ib_gid_is_routed(unsigned ifindex, const uint8_t *own, const uint8_t *peer);

#endif
