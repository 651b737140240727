/*
 * sock.h - IPv4 and IPv6 socket addresses. Any other family is UCS_ERR_INVALID_PARAM, with no
 * message.
 */
#ifndef UCS_SOCK_H
#define UCS_SOCK_H

#include <ucs/sys/compiler.h>
#include <ucs/type/status.h>

#include <netinet/in.h>
#include <sys/socket.h>

BEGIN_C_DECLS

/** Room for the text of any address. */
#define UCS_SOCKADDR_STRING_LEN 60

ucs_status_t ucs_sockaddr_sizeof(const struct sockaddr *addr, size_t *size_p);

/* Ports are in host byte order. */
ucs_status_t ucs_sockaddr_get_port(const struct sockaddr *addr, uint16_t *port_p);
ucs_status_t ucs_sockaddr_set_port(struct sockaddr *addr, uint16_t port);

/** Write "10.0.0.1:80" or "[::1]:80", or what is wrong with @a addr. Returns @a buf. */
const char *ucs_sockaddr_str(const struct sockaddr *addr, char *buf, size_t max);

/** Whether family and IP address are the same. */
bool ucs_sockaddr_ip_is_equal(const struct sockaddr *a, const struct sockaddr *b);

/** Whether family, IP address and port are the same. */
bool ucs_sockaddr_is_equal(const struct sockaddr *a, const struct sockaddr *b);

END_C_DECLS

#endif
