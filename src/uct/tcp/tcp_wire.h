/*
 * tcp_wire.h - every byte that the TCP transport and its connection manager send or publish.
 *
 * A connection opens with an exchange of notes. The transport's then carries frames. Numbers are
 * little-endian, like the processors that Weft runs on, and each magic includes a version.
 */
#ifndef UCT_TCP_WIRE_H
#define UCT_TCP_WIRE_H

#include <assert.h>
#include <stdint.h>

enum {
    UCT_TCP_MAX_LISTED   = 15, /* IPs that an address spells out. */
    UCT_TCP_MAX_IPS      = UCT_TCP_MAX_LISTED + 1,
    UCT_TCP_MAX_COPY     = 8192 + 256, /* A short or bcopy message. */
    UCT_TCP_MAX_ZCOPY    = 4 << 20,
    UCT_TCP_MAX_PUT      = 8 << 20,
    UCT_TCP_MAX_HEADER   = 128,
    UCT_TCP_MAX_CHANNELS = 1 << 24,
    UCT_TCP_MAX_PRIVATE  = 4096,
    UCT_TCP_HOST_NAME    = 64,
    UCT_TCP_ALIGN        = 8 /* Frames are padded, so that a handler's data is aligned. */
};

/*
 * Followed by the IPs, fastest device first, each of 4 or 16 bytes. Every byte counts, since the
 * name of an MPICH port has room for a worker's address of only 115.
 */
typedef struct __attribute__((packed)) uct_tcp_device_addr {
    uint16_t layout; /* Bit n is set if IP n has 16 bytes. The highest bit that is set ends them. */
    uint32_t stack_id : 23;     /* Equal for processes that share a loopback device. */
    uint32_t has_localhost : 1; /* Stands for 127.0.0.1. */
} uct_tcp_device_addr_t;

static_assert(sizeof(uct_tcp_device_addr_t) == 5, "a device address has no padding");

typedef struct __attribute__((packed)) uct_tcp_iface_addr {
    uint64_t token; /* Random: names the interface, and admits whoever knows it. */
    uint16_t port;
} uct_tcp_iface_addr_t;

enum {
    UCT_TCP_MAGIC_HELLO   = 0x02485457, /* The dialer's uct_tcp_greeting_t and device address. */
    UCT_TCP_MAGIC_WELCOME = 0x02575457, /* The answer. To refuse is to close the socket. */
    UCT_TCP_MAGIC_LATER   = 0x024c5457, /* Another: the session cannot take a socket now. */
    UCT_TCP_MAGIC_GONE    = 0x02475457, /* Another: the session has ended. */
    UCT_TCP_MAGIC_REQUEST = 0x01515457, /* From a manager's client, with private data. */
    UCT_TCP_MAGIC_ACCEPT  = 0x01415457, /* From its server, with private data. */
    UCT_TCP_MAGIC_REJECT  = 0x01525457,
    UCT_TCP_MAGIC_NOTIFY  = 0x014e5457 /* The client has seen the server accept. */
};

typedef struct uct_tcp_note_header {
    uint32_t magic;
    uint32_t length; /* Of what follows. */
} uct_tcp_note_header_t;

enum {
    /*
     * The sender would have the session outlive the socket. If both say so, each direction of the
     * socket goes on with 8 bytes: how far into the session's stream the bytes that follow belong.
     */
    UCT_TCP_GREETING_RESUMABLE = 1,
    UCT_TCP_GREETING_RESUMES   = 2, /* The session has had a socket before. */
    UCT_TCP_GREETING_RAIL      = 4 /* It is beside the pair's connection, and its dialer's alone. */
};

typedef struct uct_tcp_greeting {
    uint64_t to;      /* The receiver's token. */
    uint64_t from;    /* The sender's. */
    uint64_t dial_id; /* Grows. In a welcome: the sender's own dial, which it gives up, or 0. */
    uint64_t session;
    uint16_t flags;
    uint16_t port; /* Where the sender listens. */
    uint32_t pid;  /* For messages, like the name. */
    char host[UCT_TCP_HOST_NAME];
} uct_tcp_greeting_t;

static_assert(sizeof(uct_tcp_greeting_t) == 40 + UCT_TCP_HOST_NAME, "a greeting has no padding");

/* Lower types are the ids of active messages. Of these, only a filler and a put have data. */
enum {
    UCT_TCP_FRAME_FILLER = 0x80,
    UCT_TCP_FRAME_OPEN, /* A channel begins. Each direction numbers its own, densely. */
    UCT_TCP_FRAME_CLOSE,
    UCT_TCP_FRAME_BYE,     /* The sender opens no more channels. It goes on reading. */
    UCT_TCP_FRAME_REFUSE,  /* Numbers are reused, so this counts OPENs to name a channel. */
    UCT_TCP_FRAME_HURRY,   /* The sender waits for the acknowledgement of what came before. */
    UCT_TCP_FRAME_PATIENT, /* The sender would wait out a long outage. */
    UCT_TCP_FRAME_PUT,     /* Its header is the 64-bit address of its payload. */
    UCT_TCP_FRAME_ASK,     /* For an answer, which tells that all puts before it are in memory. */
    UCT_TCP_FRAME_ANSWER
};

typedef struct uct_tcp_frame {
    uint32_t length : 24; /* Of the message, without padding. */
    uint32_t type : 8;
    uint32_t channel : 24;
    uint32_t header_length : 8; /* The part of a zcopy message that is not its payload. */
} uct_tcp_frame_t;

static_assert(sizeof(uct_tcp_frame_t) == UCT_TCP_ALIGN, "a frame header keeps its data aligned");

static inline uint32_t uct_tcp_padding(uint32_t length)
{
    return -length % UCT_TCP_ALIGN;
}

#endif
