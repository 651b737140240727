/*
 * sock.c - IPv4 and IPv6 socket addresses.
 */
#include <ucs/sys/sock.h>

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

/* Where the parts of an address are. The port is at the same place in both families. */
typedef struct {
    size_t size;
    size_t ip_offset;
    size_t ip_size;
} ucs_sockaddr_layout_t;

#define UCS_SOCKADDR_PORT(addr) UCS_PTR_BYTE_OFFSET(addr, offsetof(struct sockaddr_in, sin_port))

static const ucs_sockaddr_layout_t *ucs_sockaddr_layout(const struct sockaddr *addr)
{
    static const ucs_sockaddr_layout_t v4 = {
        sizeof(struct sockaddr_in), offsetof(struct sockaddr_in, sin_addr), sizeof(struct in_addr)};
    static const ucs_sockaddr_layout_t v6 = {sizeof(struct sockaddr_in6),
                                             offsetof(struct sockaddr_in6, sin6_addr),
                                             sizeof(struct in6_addr)};

    switch ((addr == NULL) ? AF_UNSPEC : addr->sa_family) {
    case AF_INET:
        return &v4;
    case AF_INET6:
        return &v6;
    default:
        return NULL;
    }
}

ucs_status_t ucs_sockaddr_sizeof(const struct sockaddr *addr, size_t *size_p)
{
    const ucs_sockaddr_layout_t *layout = ucs_sockaddr_layout(addr);

    if (layout == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }
    *size_p = layout->size;
    return UCS_OK;
}

ucs_status_t ucs_sockaddr_get_port(const struct sockaddr *addr, uint16_t *port_p)
{
    if (ucs_sockaddr_layout(addr) == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }
    memcpy(port_p, UCS_SOCKADDR_PORT(addr), sizeof(*port_p));
    *port_p = ntohs(*port_p);
    return UCS_OK;
}

ucs_status_t ucs_sockaddr_set_port(struct sockaddr *addr, uint16_t port)
{
    if (ucs_sockaddr_layout(addr) == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }
    port = htons(port);
    memcpy(UCS_SOCKADDR_PORT(addr), &port, sizeof(port));
    return UCS_OK;
}

const char *ucs_sockaddr_str(const struct sockaddr *addr, char *buf, size_t max)
{
    char ip[INET6_ADDRSTRLEN];
    uint16_t port;

    if (addr == NULL) {
        snprintf(buf, max, "<no address>");
    } else if (ucs_sockaddr_get_port(addr, &port) != UCS_OK) {
        snprintf(buf, max, "<address family %d>", addr->sa_family);
    } else {
        inet_ntop(addr->sa_family, UCS_PTR_BYTE_OFFSET(addr, ucs_sockaddr_layout(addr)->ip_offset),
                  ip, sizeof(ip));
        snprintf(buf, max, (addr->sa_family == AF_INET) ? "%s:%u" : "[%s]:%u", ip, port);
    }
    return buf;
}

bool ucs_sockaddr_ip_is_equal(const struct sockaddr *a, const struct sockaddr *b)
{
    const ucs_sockaddr_layout_t *layout = ucs_sockaddr_layout(a);

    return (layout != NULL) && (layout == ucs_sockaddr_layout(b)) &&
           (memcmp(UCS_PTR_BYTE_OFFSET(a, layout->ip_offset),
                   UCS_PTR_BYTE_OFFSET(b, layout->ip_offset), layout->ip_size) == 0);
}

bool ucs_sockaddr_is_equal(const struct sockaddr *a, const struct sockaddr *b)
{
    return ucs_sockaddr_ip_is_equal(a, b) &&
           (memcmp(UCS_SOCKADDR_PORT(a), UCS_SOCKADDR_PORT(b), sizeof(in_port_t)) == 0);
}
