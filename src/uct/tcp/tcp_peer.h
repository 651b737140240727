/*
 * tcp_peer.h - who is at the other end of a connection, and where to dial it.
 */
#ifndef UCT_TCP_PEER_H
#define UCT_TCP_PEER_H

#include <uct/tcp/tcp_socket.h>

typedef struct uct_tcp_peer {
    uint32_t pid; /* 0 until it has greeted. */
    char host[UCT_TCP_HOST_NAME + 1];
    uint16_t port;
    unsigned num_ips;
    unsigned proven; /* Bit n is set if a socket of the connection has led to IP n. */
    unsigned home;   /* The same of its first socket. Before that, the IPs that may get it. */
    unsigned newest; /* The same of its newest socket. */
    bool is_away;    /* That has led to another IP than the first. */
    uint8_t demotions[UCT_TCP_MAX_IPS];   /* How many of its sockets have carried nothing. */
    struct in6_addr ips[UCT_TCP_MAX_IPS]; /* Best first. */
} uct_tcp_peer_t;

typedef struct uct_tcp_peer_name {
    char text[2 * UCT_TCP_HOST_NAME + (UCT_TCP_MAX_IPS * (UCS_SOCKADDR_STRING_LEN + 2))];
} uct_tcp_peer_name_t;

void uct_tcp_peer_on_greeting(uct_tcp_peer_t *peer, const uct_tcp_greeting_t *greeting);

/** Notes which of its IPs is at the other end of @a fd. Behind NAT, none is. */
void uct_tcp_peer_on_socket(uct_tcp_peer_t *peer, int fd, bool is_first);

/** The newest socket has carried nothing, so its IP is dialed after the others. */
void uct_tcp_peer_demote_newest(uct_tcp_peer_t *peer);

/** The number of the IP that a dial tries after @a rank others. */
unsigned uct_tcp_peer_ranked_ip(const uct_tcp_peer_t *peer, unsigned rank);

static inline unsigned uct_tcp_first_ips(unsigned count)
{
    return UCS_BIT(count) - 1;
}

/** Such as "process 7 on west (10.0.0.2:5000, 10.0.1.2:5000)". */
uct_tcp_peer_name_t uct_tcp_peer_name(const uct_tcp_peer_t *peer);

#endif
