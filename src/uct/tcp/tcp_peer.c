/*
 * tcp_peer.c - see tcp_peer.h.
 */
#include <uct/tcp/tcp_peer.h>

#include <ucs/sys/string.h>

void uct_tcp_peer_on_greeting(uct_tcp_peer_t *peer, const uct_tcp_greeting_t *greeting)
{
    unsigned length = 0;

    /* The name goes into the log, where a peer must not be able to forge a line. */
    for (; (length < UCT_TCP_HOST_NAME) && (greeting->host[length] != '\0'); ++length) {
        char letter        = greeting->host[length];
        peer->host[length] = ((letter > ' ') && (letter <= '~')) ? letter : '?';
    }
    peer->host[length] = '\0';
    peer->pid          = greeting->pid;
}

void uct_tcp_peer_on_socket(uct_tcp_peer_t *peer, int fd, bool is_first)
{
    uct_tcp_sockaddr_t remote = uct_tcp_socket_remote(fd);
    struct in6_addr ip        = uct_tcp_sockaddr_ip(&remote.any);
    unsigned found            = 0;

    for (unsigned i = 0; i < peer->num_ips; ++i) {
        if (IN6_ARE_ADDR_EQUAL(&peer->ips[i], &ip)) {
            found |= UCS_BIT(i);
        }
    }
    peer->proven |= found;
    peer->newest  = found;
    peer->home    = is_first ? found : peer->home;
    peer->is_away = (peer->home != 0) && !(peer->home & found);
}

void uct_tcp_peer_demote_newest(uct_tcp_peer_t *peer)
{
    for (unsigned i = 0; i < peer->num_ips; ++i) {
        peer->demotions[i] += (peer->newest & UCS_BIT(i)) && (peer->demotions[i] < UINT8_MAX);
    }
}

unsigned uct_tcp_peer_ranked_ip(const uct_tcp_peer_t *peer, unsigned rank)
{
    for (unsigned demotions = 0;; ++demotions) {
        for (unsigned i = 0; i < peer->num_ips; ++i) {
            if ((peer->demotions[i] == demotions) && (rank-- == 0)) {
                return i;
            }
        }
    }
}

uct_tcp_peer_name_t uct_tcp_peer_name(const uct_tcp_peer_t *peer)
{
    uct_tcp_peer_name_t name = {""};

    if (peer->pid != 0) {
        ucs_string_appendf(name.text, sizeof(name.text), "process %u on %s", peer->pid, peer->host);
    } else {
        ucs_string_appendf(name.text, sizeof(name.text), "a peer");
    }
    for (unsigned i = 0; i < peer->num_ips; ++i) {
        uct_tcp_sockaddr_t saddr = uct_tcp_sockaddr(&peer->ips[i], peer->port);

        ucs_string_appendf(name.text, sizeof(name.text), "%s%s%s", (i == 0) ? " (" : ", ",
                           uct_tcp_sockaddr_name(&saddr).text, (i + 1 == peer->num_ips) ? ")" : "");
    }
    return name;
}
