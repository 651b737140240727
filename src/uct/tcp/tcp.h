/*
 * tcp.h - the TCP transport: one socket to each peer interface, on which endpoints are channels.
 *
 * Two threads meet here. The async thread dials, answers, and writes what the user left behind. The
 * user's thread, which is whichever one is inside a call of the interface, alone reads, runs
 * callbacks and frees connections. They share, under the async lock, the list of connections and
 * each one's state and output. A connection's "news" is mail that has progress look at its state.
 */
#ifndef UCT_TCP_H
#define UCT_TCP_H

#include <ucs/async/mailbox.h>
#include <ucs/datastruct/hash.h>
#include <uct/base/uct_ep.h>
#include <uct/tcp/tcp_address.h>
#include <uct/tcp/tcp_door.h>

#include <stdatomic.h>

#define UCT_TCP_MAX_IOV 16

/* The most that is gathered for one write, or read in one call without knowing where it goes. */
#define UCT_TCP_BATCH_SIZE (64 * 1024)

typedef struct uct_tcp_iface uct_tcp_iface_t;
typedef struct uct_tcp_conn uct_tcp_conn_t;
typedef struct uct_tcp_dial uct_tcp_dial_t;

typedef struct uct_tcp_ep {
    uct_base_ep_t super;
    uct_tcp_conn_t *conn; /* NULL until the first use, and after failure or cancel. */
    uint32_t channel;
    uint32_t serial; /* How many channels the connection had opened before. */
    unsigned num_waiters;
    uint64_t end; /* Where its last message ends in the connection's output. */
    uct_tcp_iface_addr_t peer;
    unsigned num_ips;
    struct in6_addr ips[]; /* Where the peer may be, best first. */
} uct_tcp_ep_t;

typedef struct uct_tcp_source {
    uct_source_t super;
    uct_tcp_conn_t *conn;
    uint32_t serial; /* The same as its endpoint's. */
} uct_tcp_source_t;

/** The channels of one direction, by number. */
typedef struct uct_tcp_channels {
    void **slots;
    uint32_t capacity;
    uint32_t count;
    uint32_t first_free; /* No lower slot is free. */
    uint32_t num_opened; /* Ever, modulo UCT_TCP_MAX_CHANNELS. */
} uct_tcp_channels_t;

/** What the kernel has yet to take: buffer[head..mark), the payload, buffer[mark..tail). */
typedef struct uct_tcp_output {
    char *buffer;
    size_t capacity, head, mark, tail;
    struct iovec payload[UCT_TCP_MAX_IOV]; /* The user's own buffers, of one zcopy message. */
    unsigned num_payload;
    uct_tcp_ep_t *payload_owner;
    uint64_t queued, written; /* Bytes since the connection began. */
    bool blocked;             /* The socket is full. */

    /* The rest is the user's thread's alone. */
    ucs_list_link_t waiters; /* Completions, in the order in which they become due. */
    ucs_list_link_t held_link;
    uct_tcp_ep_t *last_pending; /* The endpoint whose pending requests last found no room. */
    unsigned burst; /* Writes in quick succession since the progress call numbered burst_turn. */
    unsigned burst_turn;
    ucs_time_t burst_end;
} uct_tcp_output_t;

/** The frame that the last read ended in. */
typedef struct uct_tcp_input {
    enum {
        UCT_TCP_INPUT_FRAMES, /* A small one, or none. Its bytes so far are in the buffer. */
        UCT_TCP_INPUT_PLACE,  /* A large one, going where the user said. */
        UCT_TCP_INPUT_BUFFER, /* A large one, going to the buffer. */
        UCT_TCP_INPUT_DISCARD
    } state;
    char *buffer;
    size_t received;
    uct_tcp_frame_t frame;
    uint64_t header[UCT_TCP_MAX_HEADER / sizeof(uint64_t)];
} uct_tcp_input_t;

struct uct_tcp_conn {
    uint64_t token; /* The peer's. */
    uct_tcp_iface_t *iface;
    uct_tcp_watch_t watch; /* Has the socket once the connection is open. */
    uct_tcp_dial_t *dial;  /* Until then. */
    uint64_t peer_dial_id; /* Further hellos of that dial are duplicates. */
    ucs_status_t error;    /* Why nothing more can be written. */
    bool remote;           /* Over a link that can be cut. */
    bool suspect;          /* The last patrol found the peer's host silent. */
    bool awaits_dialer;    /* Accepted, and the peer has not yet shown that it knows. */
    bool bye_sent, bye_received;
    ucs_list_link_t link;
    ucs_mail_t news;
    uct_tcp_channels_t eps;     /* Of uct_tcp_ep_t. */
    uct_tcp_channels_t sources; /* Of uct_tcp_source_t. */
    uct_tcp_output_t out;
    uct_tcp_input_t in;
};

struct uct_tcp_iface {
    uct_base_iface_t super;

    /* The user's thread's alone. */
    unsigned turn;         /* Counts progress calls. */
    unsigned refused_turn; /* Its value when a send was last refused though there was room. */
    bool in_progress;      /* Then sends are gathered. */
    ucs_list_link_t held;  /* Connections with output that no write has been tried for. */
    uct_tcp_conn_t *last;  /* The one that was read from last. */
    bool last_is_hot;      /* It was the one before that, too. */
    ucs_time_t last_activity, last_poll;
    char *read_buffer;

    /* Written under the lock. Progress peeks without it, and a stale answer costs only a turn. */
    atomic_bool has_news;
    atomic_uint num_conns, num_blocked;

    ucs_list_link_t conns;
    ucs_mailbox_t news; /* Posted to under the lock. */
    ucs_hash_t listed;  /* By the peer's token: the connection that new channels go to. */
    uint64_t num_dials;
    int epoll_fd; /* For the user's thread: the open connections, and news_fd. */
    int news_fd;  /* Readable while has_news is set. */
    uct_tcp_reactor_t reactor;
    uct_tcp_door_t door;
    uct_tcp_watch_t patrol;

    uct_tcp_host_t host;
    uct_tcp_iface_addr_t address;
    uct_tcp_keepalive_t keepalive;
    size_t sndbuf, rcvbuf;
    double linger;
};

static inline uct_tcp_iface_t *uct_tcp_iface(uct_iface_h iface)
{
    return (uct_tcp_iface_t *)iface;
}

static inline void uct_tcp_lock(uct_tcp_iface_t *iface)
{
    UCS_ASYNC_BLOCK(iface->super.async);
}

static inline void uct_tcp_unlock(uct_tcp_iface_t *iface)
{
    UCS_ASYNC_UNBLOCK(iface->super.async);
}

/* For a link that points to itself while it is in no list. */
static inline void uct_tcp_list_join(ucs_list_link_t *list, ucs_list_link_t *link)
{
    if (ucs_list_is_empty(link)) {
        ucs_list_add_tail(list, link);
    }
}

/* tcp_conn.c. Those that return a count run callbacks, and take the lock; the others need it. */

/** Puts @a item in the lowest free slot, and returns its number or an error. */
int32_t uct_tcp_channels_add(uct_tcp_channels_t *channels, void *item, uint32_t *serial_p);
void uct_tcp_channels_remove(uct_tcp_channels_t *channels, uint32_t number);

/** If @a listed, it takes the place of the one that is listed for @a token so far. */
uct_tcp_conn_t *uct_tcp_conn_create(uct_tcp_iface_t *iface, uint64_t token, bool listed);
/** Takes over a socket whose handshake is done. */
void uct_tcp_conn_open(uct_tcp_conn_t *conn, int fd);
/** Stops writing. The user hears of it once the input has been read to its end. */
void uct_tcp_conn_break(uct_tcp_conn_t *conn, ucs_status_t error);
void uct_tcp_conn_post_news(uct_tcp_conn_t *conn);
/** Fails every channel and frees the connection. */
unsigned uct_tcp_conn_fail(uct_tcp_conn_t *conn, ucs_status_t error);
/** The wake function of the mailbox of @a iface, a uct_tcp_iface_t. */
void uct_tcp_conns_signal_news(void *iface);
unsigned uct_tcp_conns_read_news(uct_tcp_iface_t *iface);
void uct_tcp_conns_patrol(uct_tcp_watch_t *patrol, uint32_t events);
/** Lingers until the peers have everything, then frees all connections. */
void uct_tcp_conns_close(uct_tcp_iface_t *iface);

/* tcp_dial.c. All need the lock. */

ucs_status_t uct_tcp_dial_start(uct_tcp_conn_t *conn, const uct_tcp_ep_t *ep);
void uct_tcp_dial_destroy(uct_tcp_dial_t *dial);
void uct_tcp_dial_on_hello(uct_tcp_door_t *door, int fd, const void *body, size_t length);

/* tcp_send.c. As for tcp_conn.c. */

/** Room for @a length more bytes, which uct_tcp_send_commit() adds. NULL if memory has run out. */
void *uct_tcp_send_reserve(uct_tcp_conn_t *conn, size_t length);
void uct_tcp_send_commit(uct_tcp_conn_t *conn, size_t length);
/** Adds a frame that has no data. If it cannot, the connection breaks. */
void uct_tcp_send_control(uct_tcp_conn_t *conn, uint8_t type, uint32_t channel);
/** Gives the kernel what it takes now, and sees to it that the rest follows. */
void uct_tcp_send_write(uct_tcp_conn_t *conn);
void uct_tcp_send_on_event(uct_tcp_watch_t *watch, uint32_t events);
void uct_tcp_send_discard(uct_tcp_conn_t *conn);
/** Replaces the user's buffers by a copy of what remains of them. */
void uct_tcp_send_copy_payload(uct_tcp_conn_t *conn);
/** Writes what was gathered. Takes the lock. */
void uct_tcp_send_held(uct_tcp_iface_t *iface);

/* tcp_recv.c. For progress, without the lock. */

/** Reads and delivers. May free the connection. */
unsigned uct_tcp_recv(uct_tcp_conn_t *conn);
void uct_tcp_recv_close_source(uct_tcp_conn_t *conn, uint32_t channel);
void uct_tcp_source_refuse(uct_iface_h iface, uct_source_t *source);

/* tcp_ep.c. All take the lock. */

/** Runs the completions that are due; if @a error is not UCS_OK, the others too, with it. */
unsigned uct_tcp_eps_complete(uct_tcp_conn_t *conn, ucs_status_t error);
/** Fails the endpoint that the peer has refused, if it is still there. */
void uct_tcp_eps_on_refusal(uct_tcp_conn_t *conn, uint32_t serial);
/** Ends the channel of @a ep, whose completions must all have run. */
void uct_tcp_ep_detach(uct_tcp_ep_t *ep);
ucs_status_t uct_tcp_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);
void uct_tcp_ep_destroy(uct_ep_h ep);
bool uct_tcp_ep_can_send(uct_base_ep_t *ep);
ucs_status_t uct_tcp_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                 unsigned length);
ucs_status_t uct_tcp_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt);
ssize_t uct_tcp_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg,
                            unsigned flags);
ucs_status_t uct_tcp_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header,
                                 unsigned header_length, const uct_iov_t *iov, size_t iovcnt,
                                 unsigned flags, uct_completion_t *comp);
ucs_status_t uct_tcp_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp);
ucs_status_t uct_tcp_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *comp);

#endif
