/*
 * tcp.h - the TCP transport: one socket to each peer interface, on which endpoints are channels.
 *
 * A connection is a stream of frames each way. Between hosts it is a session, which outlives its
 * socket: tcp_patrol.c finds that a socket has gone silent, tcp_dial.c gets another, and
 * tcp_session.c carries the streams over. It returns to its first link once that works again. A
 * rail (tcp_rail.c) is one more connection, over another link, that carries channels one way.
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
#include <uct/base/uct_exit.h>
#include <uct/tcp/tcp_address.h>
#include <uct/tcp/tcp_door.h>
#include <uct/tcp/tcp_history.h>
#include <uct/tcp/tcp_peer.h>
#include <uct/tcp/tcp_speed.h>

#include <stdatomic.h>

#define UCT_TCP_MAX_IOV 16

/* The most that is gathered for one write, or read in one call without knowing where it goes. */
#define UCT_TCP_BATCH_SIZE (64 * 1024)

/* The sockets that a session may get between two progress calls. */
#define UCT_TCP_MAX_INLETS 8

typedef struct uct_tcp_iface uct_tcp_iface_t;
typedef struct uct_tcp_conn uct_tcp_conn_t;
typedef struct uct_tcp_dial uct_tcp_dial_t;

typedef struct uct_tcp_ep {
    uct_base_ep_t super;
    uct_tcp_conn_t *conn; /* NULL until the first use, and after failure or cancel. */
    uint32_t channel;
    uint32_t serial; /* How many channels the connection had opened before. */
    unsigned num_waiters;
    uct_patience_t patience;
    uint64_t end; /* Where its last message ends in the connection's output. */
    uint64_t ask; /* The number of the connection's question that covers its last put, or 0. */
    uct_tcp_iface_addr_t peer;
    unsigned rail_ips; /* Bit n is set if this is a rail that may connect to IP n. */
    unsigned num_ips;
    struct in6_addr ips[]; /* Where the peer may be, best first. */
} uct_tcp_ep_t;

typedef struct uct_tcp_source {
    uct_source_t super;
    uct_tcp_conn_t *conn;
    uint32_t serial; /* The same as its endpoint's. */
    bool is_paused;
    bool has_strayed; /* One of its puts has been refused, and so are all later ones. */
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
    uint64_t delivered;       /* Those that the peer's host is known to have. */
    uint64_t end;             /* Of the last message. */
    uint64_t end_of_payload,
        end_before_payload; /* Of the message with a payload, and its forerunner. */
    size_t rewound; /* The last so many that were written are still to go into this socket. */
    bool blocked;   /* The socket is full. */
    uct_tcp_speed_t speed;

    /* The rest is the user's thread's alone. */
    ucs_list_link_t waiters; /* Completions, in the order in which they become due. */
    ucs_list_link_t held_link;
    uct_tcp_ep_t *last_pending; /* The endpoint whose pending requests last found no room. */
    unsigned burst; /* Writes in quick succession since the progress call numbered burst_turn. */
    unsigned burst_turn;
    ucs_time_t burst_end;
    unsigned gathered; /* Sends in the progress call that followed the last refusal of a burst. */
} uct_tcp_output_t;

/** The wait for the peer's host to have the output up to a goal. */
typedef struct uct_tcp_flush {
    uct_tcp_watch_t timer; /* Looks on behalf of a user who sleeps. */
    ucs_time_t began;
    uint64_t reported; /* How much was delivered when progress last looked. */

    /* The rest is the user's thread's alone. */
    ucs_list_link_t link;
    uint64_t goal;
    uint64_t hurried; /* Where the last such frame is. */
    ucs_time_t next_look;
    uint64_t needed, asked, answered; /* Counts of the questions that follow puts. */
} uct_tcp_flush_t;

/** A socket of a session that reading has not got to yet. */
typedef struct uct_tcp_inlet {
    int fd;
    unsigned start_length; /* How many bytes of the next member have come. */
    uint64_t start;        /* Where in the stream its bytes begin. */
} uct_tcp_inlet_t;

typedef struct uct_tcp_session {
    uint64_t id;
    bool is_resumable;
    ucs_time_t reset_time; /* Of the last socket, or 0 if it ended otherwise. */
    unsigned num_sockets;  /* Ever. */
    ucs_time_t last_move;
    uint64_t delivered_at_move;
    unsigned num_inlets;
    uct_tcp_inlet_t inlets[UCT_TCP_MAX_INLETS]; /* Oldest first. */
    uct_tcp_history_t history;
} uct_tcp_session_t;

/** What the patrol knows of the path. A time is 0 while there is none. */
typedef struct uct_tcp_outage {
    ucs_time_t began; /* When it was noticed. */
    ucs_time_t last_heard;
    bool was_announced; /* By this connection, or by another one to the same peer. */
    bool is_overdue;    /* For the endpoints with short patience. */
    ucs_time_t last_look;
    unsigned num_timeouts; /* The socket's, at the last look. */
    ucs_time_t asked;      /* When a retransmission was first seen to have no answer. */
    uint64_t written;      /* At the last look. */
    ucs_time_t last_write;
} uct_tcp_outage_t;

/** An outage that outlasts sockets: a path passes their handshakes, but none of the output. */
typedef struct uct_tcp_blockage {
    ucs_time_t began;   /* 0 while there is none. */
    uint64_t delivered; /* Where the output is stuck. */
    unsigned socket;    /* The session's count at the last one that was found so. */
    double home_pause;  /* Seconds to keep away from home, if that was the path. */
    ucs_time_t home_time;
} uct_tcp_blockage_t;

typedef enum {
    UCT_TCP_CONNECTING, /* There has been no socket yet. */
    UCT_TCP_OPEN,
    UCT_TCP_LOST,  /* The socket has failed, and the session waits for another. */
    UCT_TCP_HALTED /* The socket takes no more. Reading it will tell why. */
} uct_tcp_state_t;

/** Where the input comes from, and the frame that the last read ended in. */
typedef struct uct_tcp_input {
    enum {
        UCT_TCP_INPUT_FRAMES, /* A small one, or none. Its bytes so far are in the buffer. */
        UCT_TCP_INPUT_PLACE,  /* A large one, going where the user said. */
        UCT_TCP_INPUT_BUFFER, /* A large one, going to the buffer. */
        UCT_TCP_INPUT_DISCARD,
        UCT_TCP_INPUT_STALLED /* None. The buffer has bytes, the first for a paused source. */
    } state;
    bool is_muted;       /* Reading has to wait, so the socket raises no event for it. */
    unsigned num_paused; /* Of the sources. */
    ucs_list_link_t resumed_link;
    int fd;            /* -1 until the first socket has said where it starts. */
    uint64_t position; /* Bytes since the connection began. */
    uint64_t repeated; /* So many bytes of this socket have been read from an earlier one. */
    char *buffer;
    size_t received;
    uct_tcp_frame_t frame;
    char *put_place; /* If that is a put. */
    uint64_t header[UCT_TCP_MAX_HEADER / sizeof(uint64_t)];
} uct_tcp_input_t;

typedef struct uct_tcp_failure {
    char text[sizeof(uct_tcp_peer_name_t) + 128];
} uct_tcp_failure_t;

struct uct_tcp_conn {
    uint64_t token; /* The peer's. */
    uint64_t key;   /* What it is listed by: the token, unless it is a rail. */
    uct_tcp_iface_t *iface;
    uct_tcp_state_t state;
    uct_tcp_watch_t watch; /* The newest socket. It belongs to the last inlet, or to the input. */
    uct_tcp_dial_t *dial;  /* While there is no socket, or that one is silent. */
    uint64_t peer_dial_id; /* Hellos of that dial and earlier ones are duplicates. */
    ucs_status_t error;    /* Why nothing more can be written. */
    const char *cause;     /* Of the error, unless the peer has simply left. */
    /*
     * Reading takes more than a call on the input's socket. Written under the lock. Progress peeks
     * without it, and news follows each change.
     */
    atomic_bool is_unsettled;
    bool is_rail;
    struct in6_addr first_ip; /* This side's, of the first socket. */
    bool remote;              /* Over a link that can be cut. */
    bool awaits_dialer;       /* Accepted, and the peer has not yet shown that it knows. */
    bool has_sources;         /* For the async thread, which may not count them. */
    bool said_patient, heard_patient;
    unsigned num_eps[UCT_PATIENCE_LAST];
    bool bye_sent, bye_received;
    ucs_list_link_t link;
    ucs_mail_t news;
    uct_tcp_channels_t eps;     /* Of uct_tcp_ep_t. */
    uct_tcp_channels_t sources; /* Of uct_tcp_source_t. */
    uct_tcp_output_t out;
    uct_tcp_input_t in;
    uct_tcp_flush_t flush;
    uct_tcp_session_t session;
    uct_tcp_outage_t outage;
    uct_tcp_blockage_t blockage;
    uct_tcp_peer_t peer;
};

struct uct_tcp_iface {
    uct_base_iface_t super;

    /* The user's thread's alone. */
    unsigned turn;            /* Counts progress calls. */
    unsigned refused_turn;    /* Its value when a send was last refused though there was room. */
    bool in_progress;         /* Then sends are gathered. */
    ucs_list_link_t held;     /* Connections with output that no write has been tried for. */
    ucs_list_link_t flushing; /* Connections whose flush has a goal. */
    ucs_list_link_t resumed;  /* Connections with a source whose pause has just ended. */
    uct_tcp_conn_t *last;     /* The one that was read from last. */
    bool last_is_hot;         /* It was the one before that, too. */
    ucs_time_t last_activity, last_poll;
    char *read_buffer;

    /* Written under the lock. Progress peeks without it, and a stale answer costs only a turn. */
    atomic_bool has_news;
    atomic_uint num_conns, num_blocked;

    ucs_list_link_t conns;
    ucs_mailbox_t news; /* Posted to under the lock. */
    ucs_hash_t listed;  /* By key: the connection that new channels go to. */
    ucs_hash_t missed;  /* By the peer's token: the connection that has warned of an outage. */
    uint64_t num_dials;
    int epoll_fd; /* For the user's thread: the open connections, and news_fd. */
    int news_fd;  /* Readable while has_news is set. */
    uct_tcp_reactor_t reactor;
    uct_tcp_door_t door;
    uct_tcp_watch_t patrol;
    bool patrol_is_brisk;
    ucs_time_t next_full_patrol;

    uct_exit_guard_t exit_guard;
    pid_t pid;

    uct_tcp_host_t host;
    uct_tcp_iface_addr_t address;
    uct_tcp_keepalive_t keepalive;
    size_t sndbuf, rcvbuf;
    double linger, patience;
    ucs_on_off_auto_value_t resume;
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

static inline double uct_tcp_seconds_since(ucs_time_t time)
{
    return ucs_time_to_sec(ucs_get_time() - time);
}

/* Whether the socket has yet to take some of the output. */
static inline bool uct_tcp_output_is_waiting(const uct_tcp_output_t *out)
{
    return (out->written != out->queued) || (out->rewound != 0);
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

/** If @a listed, it takes the place of the one that is listed for @a key so far. */
uct_tcp_conn_t *uct_tcp_conn_create(uct_tcp_iface_t *iface, uint64_t token, uint64_t key,
                                    bool listed);
/** Runs no callback. Endpoints remain only if the user closes the interface under them. */
void uct_tcp_conn_destroy(uct_tcp_conn_t *conn);
/** Takes over a socket whose handshake is done, in place of any that the connection had. */
void uct_tcp_conn_open(uct_tcp_conn_t *conn, int fd);
/** Stops writing. The user hears of it once the input has been read to its end. */
void uct_tcp_conn_break(uct_tcp_conn_t *conn, ucs_status_t error);
/** The same, for a @a cause (a constant phrase) that the user should hear of. */
void uct_tcp_conn_give_up(uct_tcp_conn_t *conn, ucs_status_t error, const char *cause);
/** Has the user's epoll set report what the connection now waits for. Returns 0, or -1. */
int uct_tcp_conn_set_events(uct_tcp_conn_t *conn, int epoll_op);
/** Whether it is to wait out a long outage. */
bool uct_tcp_conn_is_patient(const uct_tcp_conn_t *conn);
void uct_tcp_conn_post_news(uct_tcp_conn_t *conn);
/** Shows @a cause, unless NULL, to the user's callbacks. The caller then clears "failure". */
void uct_tcp_conn_explain(const uct_tcp_conn_t *conn, ucs_status_t error, const char *cause,
                          uct_tcp_failure_t *failure);
/** Fails every channel and frees the connection. */
unsigned uct_tcp_conn_fail(uct_tcp_conn_t *conn, ucs_status_t error);
/** The wake function of the mailbox of @a iface, a uct_tcp_iface_t. */
void uct_tcp_conns_signal_news(void *iface);
unsigned uct_tcp_conns_read_news(uct_tcp_iface_t *iface);

/* tcp_dial.c. All need the lock. */

/** Dials the peer's home IPs alone, beside any socket. On failure the connection breaks. */
ucs_status_t uct_tcp_dial_home(uct_tcp_conn_t *conn);
/** Has a session dial all of the peer's IPs, after @a delay seconds, unless it does already. */
void uct_tcp_dial_anywhere(uct_tcp_conn_t *conn, double delay);
void uct_tcp_dial_destroy(uct_tcp_dial_t *dial);
bool uct_tcp_dial_is_for_home(const uct_tcp_dial_t *dial);
/** Whether a host has taken a hello that the peer may have welcomed, or may yet. */
bool uct_tcp_dial_is_committed(const uct_tcp_dial_t *dial);
/** When a host that owes an answer to a hello was last heard from. 0 if none does. */
ucs_time_t uct_tcp_dial_last_heard(const uct_tcp_dial_t *dial);
void uct_tcp_dial_on_hello(uct_tcp_door_t *door, int fd, const void *body, size_t length);

/* tcp_session.c. All need the lock. */

/** Has both streams go on in @a fd, which is the connection's newest socket now. */
void uct_tcp_session_move(uct_tcp_conn_t *conn, int fd);
/** The newest socket has given the errno value @a error, or 0 if another call has taken that. */
void uct_tcp_session_on_error(uct_tcp_conn_t *conn, int error);
/** Keeps the @a length bytes of @a iov that were written last. */
void uct_tcp_session_retain(uct_tcp_conn_t *conn, const struct iovec *iov, size_t length);
/**
 * Gives the input the socket that has its next bytes. For progress.
 *
 * @return The error that ends the connection if that socket has nothing to read, or UCS_OK.
 */
ucs_status_t uct_tcp_session_advance(uct_tcp_conn_t *conn);
/** The input's socket has given @a error, or 0 for its end. Returns as the last one does. */
ucs_status_t uct_tcp_session_on_input_end(uct_tcp_conn_t *conn, int error);
/** Closes the sockets. */
void uct_tcp_session_cleanup(uct_tcp_conn_t *conn);

/* tcp_patrol.c. All need the lock. */

void uct_tcp_patrol_run(uct_tcp_watch_t *patrol, uint32_t events);
/** A connection needs watching closely. */
void uct_tcp_patrol_alert(uct_tcp_iface_t *iface);
void uct_tcp_outage_begin(uct_tcp_conn_t *conn, ucs_time_t last_heard);
/** The same, since the newest socket has failed or gone silent. */
void uct_tcp_outage_on_socket_failure(uct_tcp_conn_t *conn, ucs_time_t last_heard);
void uct_tcp_outage_end(uct_tcp_conn_t *conn);
/** The same in silence. Returns whether this connection had warned of it. */
bool uct_tcp_outage_forget(uct_tcp_conn_t *conn);

/* tcp_flush.c. The first three need the lock, and the others take it. */

/** Asks the kernel how much has been delivered, and returns that. */
uint64_t uct_tcp_flush_measure(uct_tcp_conn_t *conn);
/** Whether the output up to @a goal is delivered. If not, progress watches for that. */
bool uct_tcp_flush_reach(uct_tcp_conn_t *conn, uint64_t goal);
/** Whether the peer has answered question number @a ask. If not, it is asked. */
bool uct_tcp_flush_puts(uct_tcp_conn_t *conn, uint64_t ask);
unsigned uct_tcp_flush_progress(uct_tcp_iface_t *iface);
/** Sees to it that a delivery wakes the user. */
void uct_tcp_flush_arm(uct_tcp_iface_t *iface);
void uct_tcp_flush_on_timer(uct_tcp_watch_t *timer, uint32_t events);

/* tcp_describe.c. It takes the lock. */

void uct_tcp_ep_describe_path(uct_ep_h ep, const uct_source_t *source, uct_path_info_t *info);

/* tcp_linger.c. Both take the lock. */

/** From now on, the process waits at its exit for the peers to have what was sent. */
void uct_tcp_linger_enlist(uct_tcp_iface_t *iface);
/** Waits for that now instead, and then frees all connections and closes the door. */
void uct_tcp_linger_close(uct_tcp_iface_t *iface);

/* tcp_send.c. As for tcp_conn.c. */

/** Room for @a length more bytes, which uct_tcp_send_commit() adds. NULL if memory has run out. */
void *uct_tcp_send_reserve(uct_tcp_conn_t *conn, size_t length);
void uct_tcp_send_commit(uct_tcp_conn_t *conn, size_t length);
/** Adds a frame that has no data. If it cannot, the connection breaks. */
void uct_tcp_send_control(uct_tcp_conn_t *conn, uint8_t type, uint32_t channel);
/** Gives the kernel what it takes now, and sees to it that the rest follows. */
void uct_tcp_send_write(uct_tcp_conn_t *conn);
void uct_tcp_send_on_event(uct_tcp_watch_t *watch, uint32_t events);
/** Stops waiting for room in the socket. */
void uct_tcp_send_pause(uct_tcp_conn_t *conn);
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
void uct_tcp_source_pause(uct_source_t *source, bool is_paused);
/** Reads the connections whose pause has ended. */
unsigned uct_tcp_recv_resumed(uct_tcp_iface_t *iface);

/* tcp_put.c. For progress, without the lock. */

/**
 * Takes the first @a length bytes of a put's frame, which include its header.
 *
 * @return Where its payload begins, or NULL if it is refused, which fails its sender.
 */
char *uct_tcp_put_begin(uct_tcp_source_t *source, const void *data, size_t length);

/* tcp_rail.c. Both take the lock. */

unsigned uct_tcp_ep_list_links(uct_ep_h ep, uct_link_t links[UCT_MAX_LINKS]);
double uct_tcp_ep_estimate(uct_ep_h ep, size_t length);

/* tcp_ep.c. All take the lock. */

/** Runs the completions that are due; if @a error is not UCS_OK, the others too, with it. */
unsigned uct_tcp_eps_complete(uct_tcp_conn_t *conn, ucs_status_t error);
/** Fails the endpoint that the peer has refused, if it is still there. */
void uct_tcp_eps_on_refusal(uct_tcp_conn_t *conn, uint32_t serial);
/** Fails the endpoints that have short patience. */
unsigned uct_tcp_eps_time_out(uct_tcp_conn_t *conn);
/** Detaches and fails @a ep, whose completions must all have run. @a cause may be NULL. */
void uct_tcp_ep_fail(uct_tcp_ep_t *ep, ucs_status_t error, const char *cause);
void uct_tcp_ep_set_patience(uct_ep_h ep, uct_patience_t patience);
/** Ends the channel of @a ep, whose completions must all have run. */
void uct_tcp_ep_detach(uct_tcp_ep_t *ep);
ucs_status_t uct_tcp_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);
ucs_status_t uct_tcp_ep_open_rail(uct_ep_h ep, const uct_link_t *link, uct_ep_h *rail_p);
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
ucs_status_t uct_tcp_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                  uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t uct_tcp_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp);
ucs_status_t uct_tcp_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *comp);

#endif
