/*
 * tcp_address.h - the address that lists a host's IPs, and the ways to a peer's.
 */
#ifndef UCT_TCP_ADDRESS_H
#define UCT_TCP_ADDRESS_H

#include <uct/tcp/tcp_host.h>

#define UCT_TCP_MAX_DEVICE_ADDR \
    (sizeof(uct_tcp_device_addr_t) + (UCT_TCP_MAX_LISTED * sizeof(struct in6_addr)))

/** Writes the device address, at most UCT_TCP_MAX_DEVICE_ADDR bytes, and returns its length. */
size_t uct_tcp_address_pack(const uct_tcp_host_t *host, void *buffer);

bool uct_tcp_address_is_valid(const void *address, size_t length);

/** Lists all the IPs of a device address, and returns how many. */
unsigned uct_tcp_address_unpack(const void *address, struct in6_addr ips[UCT_TCP_MAX_IPS]);

/** Lists the IPs of a peer's device address that are worth trying, best first. Returns how many. */
unsigned uct_tcp_address_candidates(const uct_tcp_host_t *host, const void *address,
                                    struct in6_addr ips[UCT_TCP_MAX_IPS]);

#endif
