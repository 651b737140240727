/*
 * tcp_door.c - anyone can connect to a port, so a visitor gets little, and not for long.
 *
 * When the room is full the oldest visitor makes way, but not before a real peer would have had
 * time to speak. The others wait in the kernel's queue, where they cost the process nothing.
 */
#include <uct/tcp/tcp_door.h>

#include <ucs/debug/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define UCT_TCP_DOOR_MAX_VISITORS 64

/* Seconds: the most that a visitor gets, the least, and the pause when none can be let in. */
#define UCT_TCP_DOOR_MAX_STAY 5.0
#define UCT_TCP_DOOR_MIN_STAY 0.25
#define UCT_TCP_DOOR_PAUSE    0.02

/* Seconds to wait for a descriptor to come free. */
#define UCT_TCP_DOOR_MAX_JAM 1.0

typedef struct uct_tcp_visitor {
    uct_tcp_watch_t watch;
    uct_tcp_door_t *door;
    ucs_list_link_t link;
    ucs_time_t arrival;
    uct_tcp_note_t note;
} uct_tcp_visitor_t;

static void uct_tcp_visitor_destroy(uct_tcp_visitor_t *visitor)
{
    --visitor->door->num_visitors;
    ucs_list_del(&visitor->link);
    uct_tcp_watch_close(&visitor->watch);
    uct_tcp_note_reset(&visitor->note);
    free(visitor);
}

static void uct_tcp_visitor_on_event(uct_tcp_watch_t *watch, uint32_t events)
{
    uct_tcp_visitor_t *visitor = ucs_container_of(watch, uct_tcp_visitor_t, watch);
    uct_tcp_door_t *door       = visitor->door;
    ucs_status_t status        = uct_tcp_note_recv(watch->fd, &visitor->note, door->max_length);

    if ((status == UCS_INPROGRESS) && (events != 0)) {
        return;
    }

    if ((status != UCS_OK) || (visitor->note.header.magic != door->magic)) {
        uct_tcp_sockaddr_t remote = uct_tcp_socket_remote(watch->fd);
        ucs_debug("tcp: dropped %s, which sent no greeting", uct_tcp_sockaddr_name(&remote).text);
        uct_tcp_visitor_destroy(visitor);
        return;
    }

    uct_tcp_note_t note = visitor->note;
    int fd              = uct_tcp_watch_release(watch);

    visitor->note.body = NULL;
    uct_tcp_visitor_destroy(visitor);
    door->cb(door, fd, note.body, note.header.length);
    free(note.body);
}

static void uct_tcp_door_admit(uct_tcp_door_t *door, int fd)
{
    uct_tcp_visitor_t *visitor = calloc(1, sizeof(*visitor));
    if (visitor == NULL) {
        uct_tcp_fail("allocate an incoming connection");
        uct_tcp_socket_close(fd);
        return;
    }

    visitor->door    = door;
    visitor->arrival = ucs_get_time();
    ++door->num_visitors;
    ucs_list_add_tail(&door->visitors, &visitor->link);
    uct_tcp_watch_init(&visitor->watch, door->watch.reactor, fd, uct_tcp_visitor_on_event);
    uct_tcp_watch_after(&visitor->watch, UCT_TCP_DOOR_MAX_STAY);
    if (uct_tcp_watch_events(&visitor->watch, EPOLLIN) != UCS_OK) {
        uct_tcp_visitor_destroy(visitor);
    }
}

static void uct_tcp_door_pause(uct_tcp_door_t *door)
{
    uct_tcp_watch_events(&door->watch, 0);
    uct_tcp_watch_after(&door->watch, UCT_TCP_DOOR_PAUSE);
}

static void uct_tcp_door_make_room(uct_tcp_door_t *door)
{
    uct_tcp_visitor_t *oldest = ucs_list_head(&door->visitors, uct_tcp_visitor_t, link);

    if (ucs_time_to_sec(ucs_get_time() - oldest->arrival) < UCT_TCP_DOOR_MIN_STAY) {
        uct_tcp_door_pause(door);
    } else {
        uct_tcp_visitor_on_event(&oldest->watch, 0);
    }
}

/* A peer waits without limit in the kernel's queue, so if the jam lasts it is told to go. */
static void uct_tcp_door_on_jam(uct_tcp_door_t *door)
{
    if (door->jammed_since == 0) {
        uct_tcp_fail("accept a connection");
        door->jammed_since = ucs_get_time();
    } else if (ucs_time_to_sec(ucs_get_time() - door->jammed_since) > UCT_TCP_DOOR_MAX_JAM) {
        if (door->spare_fd >= 0) {
            close(door->spare_fd);
        }

        int fd = accept4(door->watch.fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0) {
            uct_tcp_socket_close(fd);
        }
        door->spare_fd = fcntl(door->watch.fd, F_DUPFD_CLOEXEC, 0);
    }
    uct_tcp_door_pause(door);
}

static void uct_tcp_door_on_event(uct_tcp_watch_t *watch, uint32_t events)
{
    uct_tcp_door_t *door = ucs_container_of(watch, uct_tcp_door_t, watch);

    if (events == 0) {
        if (uct_tcp_watch_events(watch, EPOLLIN) != UCS_OK) {
            uct_tcp_door_pause(door);
        }
        return;
    }

    if (door->num_visitors == UCT_TCP_DOOR_MAX_VISITORS) {
        uct_tcp_door_make_room(door);
        return;
    }

    int fd = uct_tcp_socket_accept(watch->fd);
    if (fd >= 0) {
        door->jammed_since = 0;
        uct_tcp_door_admit(door, fd);
    } else if ((errno != EAGAIN) && (errno != EINTR) && (errno != ECONNABORTED)) {
        uct_tcp_door_on_jam(door);
    }
}

ucs_status_t uct_tcp_door_open(uct_tcp_door_t *door, uct_tcp_reactor_t *reactor, int fd,
                               uint32_t magic, size_t max_length, uct_tcp_door_cb_t cb)
{
    *door = (uct_tcp_door_t){.magic = magic, .max_length = max_length, .cb = cb};
    ucs_list_head_init(&door->visitors);
    uct_tcp_watch_init(&door->watch, reactor, fd, uct_tcp_door_on_event);

    door->spare_fd      = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    ucs_status_t status = (door->spare_fd < 0) ? uct_tcp_fail("reserve a descriptor")
                                               : uct_tcp_watch_events(&door->watch, EPOLLIN);
    if (status != UCS_OK) {
        uct_tcp_door_close(door);
    }
    return status;
}

void uct_tcp_door_close(uct_tcp_door_t *door)
{
    uct_tcp_visitor_t *visitor, *next;

    uct_tcp_watch_close(&door->watch);
    if (door->spare_fd >= 0) {
        close(door->spare_fd);
    }
    ucs_list_for_each_safe (visitor, next, &door->visitors, link) {
        uct_tcp_visitor_destroy(visitor);
    }
}
