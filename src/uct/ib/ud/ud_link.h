/*
 * ud_link.h - reliable, ordered delivery between two interfaces over a wire that loses, reorders
 * and duplicates datagrams.
 *
 * This is a state machine only: it knows no verbs, takes no lock and is told the time (in
 * nanoseconds). Its owner feeds it packets, calls uct_ud_link_acknowledge() after each batch, and
 * calls uct_ud_link_expire() once the deadline has passed.
 */
#ifndef UCT_UD_LINK_H
#define UCT_UD_LINK_H

#include "ud_wire.h"

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <stdbool.h>
#include <stddef.h>

BEGIN_C_DECLS

#define UCT_UD_NEVER UINT64_MAX

typedef struct uct_ud_link uct_ud_link_t;

/** A numbered packet. The link holds it from uct_ud_link_send() until it calls release. */
typedef struct uct_ud_packet {
    struct uct_ud_packet *next;
    uint64_t sent_at;
    uint32_t serial; /**< Orders all transmissions of a link, resends and probes included. */
    uint16_t length; /**< Of the header and the payload behind it. */
    bool resent;
    bool arrived; /**< The peer holds it behind a gap. */
    uct_ud_header_t header;
} uct_ud_packet_t;

typedef struct uct_ud_link_ops {
    /** Either may drop the packet. */
    void (*transmit)(uct_ud_link_t *link, uct_ud_packet_t *packet);
    void (*transmit_control)(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length);
    void (*release)(uct_ud_link_t *link, uct_ud_packet_t *packet);
    /** The next numbered packet. It may send on the link. An error closes the link. */
    ucs_status_t (*deliver)(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length);
    /** This life of the link is ending, and all packets are released. It must not send. */
    void (*closed)(uct_ud_link_t *link, ucs_status_t status);
    /** Before that, if it ends with no goodbye from either side. May be NULL. */
    void (*lost)(uct_ud_link_t *link);
} uct_ud_link_ops_t;

/** What the links of one interface share. */
typedef struct uct_ud_host {
    const uct_ud_link_ops_t *ops;
    uint64_t timeout; /**< How long a peer may leave probes unanswered. */
    uint32_t id;
    uint16_t epoch; /**< For the next link to open. Not 0. */
} uct_ud_host_t;

struct uct_ud_link {
    uct_ud_host_t *host;
    uint64_t deadline; /**< UCT_UD_NEVER if the link waits for nothing. */
    uint32_t peer_id;
    uint16_t epoch;      /**< 0 while closed. */
    uint16_t peer_epoch; /**< 0 until the peer is heard. */
    uint16_t
        closed_epoch; /**< The peer's epoch in the last life; it and earlier ones are refused. */

    struct {
        uct_ud_packet_t *head, *tail; /**< Not acknowledged, in order. */
        uint32_t next;                /**< The psn of the next new packet. */
        uint32_t acked;               /**< Everything before this has arrived. */
        uint32_t asked;               /**< An ack was asked for everything before this. */
        uint32_t recovered;           /**< Losses before this have shrunk the window already. */
        uint32_t serial;              /**< Of the latest transmission. */
        uint32_t arrived_serial;      /**< Of the latest one that is known to have arrived. */
        uint32_t probe_serial;
        uint16_t in_flight;
        uint16_t window;
        uint16_t growth; /**< Packets acknowledged since the window last grew. */
        uint16_t probes; /**< Sent since the peer was last heard. */
        bool congested;  /**< There was a loss, so the window grows slowly. */
        bool paused;
        bool checking;     /**< Any sign of life is awaited. */
        uint64_t probe_at; /**< When to send the next probe. */
        uint64_t probed_at;
        uint64_t heard_at;
        uint64_t rtt, rtt_deviation;
    } tx;

    struct {
        uct_ud_packet_t **held; /**< Copies, by psn % UCT_UD_WINDOW; NULL while there is no gap. */
        uint32_t next;
        uint32_t told; /**< The last value of next that a packet has carried. */
        uint32_t probe_serial;
        uint16_t num_held;
        bool owes_ack;    /**< Any packet going back settles this. */
        bool owes_report; /**< Only an ACK does. */
        bool paused;
    } rx;
};

/** The link starts closed. It opens by uct_ud_link_open(), or by a packet from a new peer. */
void uct_ud_link_init(uct_ud_link_t *link, uct_ud_host_t *host, uint32_t peer_id);

void uct_ud_link_open(uct_ud_link_t *link);

/** Tell the peer, as far as the wire allows, and close with @a status. */
void uct_ud_link_leave(uct_ud_link_t *link, ucs_status_t status);

/**
 * Number and transmit @a packet, in which the caller has set the length, ep, kind and am_id.
 * The link must be open. Sending without uct_ud_link_has_room() is safe, but may be wasteful.
 */
void uct_ud_link_send(uct_ud_link_t *link, uct_ud_packet_t *packet, uint64_t now);

/** Whether @a length bytes are a well-formed packet. The calls below take no others. */
bool uct_ud_packet_is_valid(const uct_ud_header_t *header, size_t length);

/** Whether the sender of a packet may be opening a link that its receiver has never heard of. */
bool uct_ud_packet_opens_link(const uct_ud_header_t *header);

/** Make the answer to a packet that belongs to no link. Returns false if it gets none. */
bool uct_ud_packet_refuse(const uct_ud_header_t *header, uct_ud_header_t *answer);

/** Take a packet whose src_id is the link's peer_id. */
void uct_ud_link_receive(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length,
                         uint64_t now);

/** Send an ACK if one is owed. */
void uct_ud_link_acknowledge(uct_ud_link_t *link);

/** The same, and also for packets that did not ask for one. */
void uct_ud_link_settle(uct_ud_link_t *link);

/** Have everything that was sent acknowledged as soon as possible. */
void uct_ud_link_hurry(uct_ud_link_t *link, uint64_t now);

/** Have an open link close unless the peer shows that it is alive. */
void uct_ud_link_check(uct_ud_link_t *link, uint64_t now);

/** Ask the peer to stop or go on. What it has sent already is still accepted. */
void uct_ud_link_pause(uct_ud_link_t *link, bool paused);

void uct_ud_link_expire(uct_ud_link_t *link, uint64_t now);

static inline bool uct_ud_link_is_open(const uct_ud_link_t *link)
{
    return link->epoch != 0;
}

static inline bool uct_ud_link_has_room(const uct_ud_link_t *link)
{
    return (link->tx.in_flight < link->tx.window) && !link->tx.paused &&
           (link->tx.next - link->tx.acked < UCT_UD_WINDOW);
}

/** Compares sequence numbers across the wrap. */
static inline bool uct_ud_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

END_C_DECLS

#endif
