/*
 * tcp_door.h - a listening port that passes on only visitors who begin with the right note.
 */
#ifndef UCT_TCP_DOOR_H
#define UCT_TCP_DOOR_H

#include <uct/tcp/tcp_reactor.h>
#include <uct/tcp/tcp_socket.h>

typedef struct uct_tcp_door uct_tcp_door_t;

/** Takes over the socket, and may close the door. The body is valid until it returns. */
typedef void (*uct_tcp_door_cb_t)(uct_tcp_door_t *door, int fd, const void *body, size_t length);

struct uct_tcp_door {
    uct_tcp_watch_t watch;
    uint32_t magic;
    size_t max_length;
    uct_tcp_door_cb_t cb;
    ucs_list_link_t visitors; /* Those whose note is not whole yet, oldest first. */
    unsigned num_visitors;
    ucs_time_t jammed_since; /* Accepting has failed for want of resources since then, or 0. */
    int spare_fd;            /* Given up for a moment, to turn a visitor away while jammed. */
};

/** Takes over the listening socket @a fd, also on failure. Both calls need the async lock. */
ucs_status_t uct_tcp_door_open(uct_tcp_door_t *door, uct_tcp_reactor_t *reactor, int fd,
                               uint32_t magic, size_t max_length, uct_tcp_door_cb_t cb);
void uct_tcp_door_close(uct_tcp_door_t *door);

#endif
