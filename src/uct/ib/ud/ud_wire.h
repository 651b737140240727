/*
 * ud_wire.h - what the UD transport puts in a datagram. Fields are little-endian.
 *
 * Two interfaces share one link, whatever the number of their endpoints. An interface has a random
 * id, since a queue pair number is soon reused by another process; each life of a link has an epoch
 * on either side, so that a packet from an earlier life is never taken for a new one.
 */
#ifndef UCT_UD_WIRE_H
#define UCT_UD_WIRE_H

#include <assert.h>
#include <stdint.h>

/** How far past the first missing packet a receiver keeps what arrives. */
#define UCT_UD_WINDOW 256

/** Just short of the wrap, so that every link that is used at all goes through one. */
#define UCT_UD_FIRST_PSN ((uint32_t)-100)

typedef enum {
    /* Numbered, and delivered once and in order. */
    UCT_UD_AM,     /**< The payload is an active message. */
    UCT_UD_PUT,    /**< uct_ud_put_t, then the data. */
    UCT_UD_PAIR,   /**< The id (32 bits) of the endpoint that the sender is connected to. */
    UCT_UD_CLOSE,  /**< The endpoint was destroyed; its number may be used again. 1 if salvaged. */
    UCT_UD_REFUSE, /**< The ep field is the receiver's, in its life after so many (32 bits) CLOSEs.
                    */
    /* Not numbered, and never resent. */
    UCT_UD_PROBE, /**< Asks for an ACK. The psn field holds a serial number. */
    UCT_UD_ACK,   /**< uct_ud_ack_t. The psn field repeats that of the latest PROBE. */
    UCT_UD_BYE,   /**< The interface is closing. */
    UCT_UD_RESET, /**< The link that a packet was meant for does not exist. */
    UCT_UD_TYPE_LAST
} uct_ud_type_t;

enum {
    UCT_UD_TYPE_MASK    = 0x0f,
    UCT_UD_FLAG_ACK_NOW = 0x10, /**< Do not wait for a packet going back to carry the ack. */
    UCT_UD_FLAG_PAUSE   = 0x20  /**< Messages are piling up here: start no more. */
};

typedef struct uct_ud_header {
    uint32_t src_id;
    uint32_t dst_id;
    uint16_t src_epoch; /**< Never 0, except in a RESET. */
    uint16_t dst_epoch; /**< 0 until the sender has heard from the receiver. */
    uint32_t psn;
    uint32_t ack; /**< The first packet that the sender of this one has not received. */
    uint16_t ep;  /**< The number of the sending endpoint within the link. */
    uint8_t kind; /**< A type and flags. */
    uint8_t am_id;
} uct_ud_header_t;

typedef struct uct_ud_ack {
    uct_ud_header_t header;
    /** Bit psn % UCT_UD_WINDOW is set for each packet that has arrived after a gap. */
    uint64_t held[UCT_UD_WINDOW / 64];
} uct_ud_ack_t;

typedef struct uct_ud_put {
    uint64_t address;
    uint64_t rkey;
} uct_ud_put_t;

static_assert(sizeof(uct_ud_header_t) == 24,
              "the header has no padding and keeps payloads aligned");

static inline uct_ud_type_t uct_ud_header_type(const uct_ud_header_t *header)
{
    return (uct_ud_type_t)(header->kind & UCT_UD_TYPE_MASK);
}

#endif
