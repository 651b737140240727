/*
 * wire.h - everything that one UCP process says to another.
 *
 * Integers are in the host's byte order. An id names an object of the side that issued it and
 * carries a generation, so a late or invented id finds nothing. A message does not name its
 * sender: the transport knows the source, and a hello ties that to an endpoint.
 */
#ifndef UCP_WIRE_H
#define UCP_WIRE_H

#include <ucs/sys/compiler.h>

#include <assert.h>
#include <stdint.h>

#define UCP_WIRE_VERSION 8

/* Transport message ids, each with what follows it. */
typedef enum {
    UCP_MSG_HELLO,        /* ucp_hello_hdr_t, worker address, a ucp_process_name_t if it fits */
    UCP_MSG_BYE,          /* a zero: the sender waits for nothing and will start nothing */
    UCP_MSG_P2P,          /* ucp_p2p_hdr_t; it travels on no lane, and follows no hello */
    UCP_MSG_TAG,          /* tag, the whole payload */
    UCP_MSG_TAG_FIRST,    /* ucp_tag_first_hdr_t, the start of the payload */
    UCP_MSG_TAG_OFFER,    /* tag, ucp_offer_hdr_t */
    UCP_MSG_TAG_RECALL,   /* ucp_recall_hdr_t */
    UCP_MSG_TAG_FETCH,    /* the id of an offer to take with no receive; 0 for all that are held */
    UCP_MSG_AM,           /* ucp_am_hdr_t, the whole body: the user's header, then the payload */
    UCP_MSG_AM_FIRST,     /* ucp_am_first_hdr_t, the start of the body */
    UCP_MSG_MORE,         /* the next bytes of what the last _FIRST message began */
    UCP_MSG_STREAM,       /* bytes */
    UCP_MSG_STREAM_OFFER, /* ucp_offer_hdr_t: the next bytes; UCS_ERR_NO_RESOURCE declines it */
    UCP_MSG_THROTTLE,     /* one byte: 1 to hold tagged payloads back, 0 to send them again */
    UCP_MSG_ADVICE,       /* ucp_advice_t */
    UCP_MSG_PUSH,         /* ucp_push_hdr_t */
    UCP_MSG_DATA,         /* ucp_data_hdr_t, bytes */
    UCP_MSG_WRITE,        /* ucp_write_hdr_t */
    UCP_MSG_WRITTEN,      /* ucp_reply_hdr_t */
    UCP_MSG_DONE,         /* ucp_reply_hdr_t: ends a request that waited for this side */
    UCP_MSG_PUT,          /* ucp_rma_hdr_t, bytes */
    UCP_MSG_GET,          /* ucp_get_hdr_t */
    UCP_MSG_GET_WRITE,    /* ucp_write_hdr_t, with a region for send_id and an address for offset */
    UCP_MSG_ATOMIC,       /* ucp_atomic_hdr_t */
    UCP_MSG_RMA_FAILED,   /* a status byte: a put or posted atomic was refused */
    UCP_MSG_PING,         /* a 64-bit count, to be echoed */
    UCP_MSG_PONG,         /* that count: everything sent before the ping has taken effect */
    UCP_MSG_RAIL,         /* one byte: UCP_RAIL_ASK; in answer, 0 or the rail that has joined */
    UCP_MSG_JOIN,         /* ucp_join_hdr_t */
    UCP_MSG_TURN,         /* one byte: the rail that has the next message, or 0 for the lane */
    UCP_MSG_SHARE,        /* ucp_share_hdr_t, a key as UCT packs it */
    UCP_MSG_MOVE,         /* ucp_move_hdr_t; after that, ucp_replay_hdr_t and bytes */
    UCP_MSG_LAST
} ucp_msg_id_t;

/*
 * Messages that their sender may take back from a peer that is not polling. It can do the work of
 * all but an atomic itself; that one is listed so that nothing is taken out of order around it.
 */
#define UCP_MSG_REVOCABLE                                                   \
    (UCS_BIT(UCP_MSG_WRITE) | UCS_BIT(UCP_MSG_PUT) | UCS_BIT(UCP_MSG_GET) | \
     UCS_BIT(UCP_MSG_GET_WRITE) | UCS_BIT(UCP_MSG_ATOMIC) | UCS_BIT(UCP_MSG_PING))

/* Where the first size class of UCP_MSG_ADVICE begins. Below, a system call costs more than a copy.
 */
#define UCP_TIMED_MIN_LENGTH 8192UL

/* Starts a worker address or a remote key, which travel without a length. */
typedef struct UCS_S_PACKED {
    uint8_t magic;
    uint8_t version;
    uint16_t length;      /* of everything, this header included */
    uint8_t length_check; /* so that a damaged length is not trusted to find the checksum */
    uint32_t checksum;    /* of what follows */
} ucp_seal_t;

enum {
    UCP_MAGIC_CONNECT = 0xc7,
    UCP_MAGIC_ADDRESS = 0xd7,
    UCP_MAGIC_RKEY    = 0xe7,
    UCP_MAGIC_EXPORT  = 0xf7 /* a memory handle, laid out as a remote key */
};

/* A worker address is a seal, the worker's 64-bit id, and one of these for each interface. */
typedef struct UCS_S_PACKED {
    uint16_t tl_id; /* a hash of the transport's name */
    uint8_t md_index;
    uint8_t dev_addr_length; /* the two addresses follow */
    uint8_t iface_addr_length;
} ucp_address_entry_hdr_t;

/* A remote key is this, and then a ucp_rkey_entry_hdr_t for each memory domain that has a key. */
typedef struct UCS_S_PACKED {
    ucp_seal_t seal;
    uint64_t region;
    uint64_t witness; /* address of a word that equals region for as long as it is mapped */
    uint64_t address;
    uint64_t length;
    uint16_t prot : 14;
    uint16_t card_atomics : 2; /* ucp_card_atomics_t */
} ucp_rkey_hdr_t;

typedef struct UCS_S_PACKED {
    uint16_t component_id; /* a hash of the component's name */
    uint8_t md_index;
    uint8_t length; /* of the domain's packed key, which follows */
} ucp_rkey_entry_hdr_t;

/*
 * The handshake of a transport that joins endpoint to endpoint. The receiver's device address
 * follows, then the sender's device, endpoint and worker addresses.
 */
typedef struct UCS_S_PACKED {
    uint16_t tl_id;
    uint8_t is_ready; /* 0 when the endpoint is made, 1 when it is connected */
    int8_t status;
    uint8_t is_optional; /* the sender can do without, so the receiver keeps to its budget */
} ucp_p2p_hdr_t;

/* Who a worker is, for a person. */
typedef struct UCS_S_PACKED {
    uint32_t pid;
    char host[32]; /* it need not be terminated */
} ucp_process_name_t;

/* The first message on every lane. */
typedef struct UCS_S_PACKED {
    uint64_t ep_id;      /* the sender's endpoint */
    uint64_t peer_ep_id; /* its partner if that is known, else 0 */
    uint32_t conn_number;
} ucp_hello_hdr_t;

/* The first message on a lane that takes the place of another. */
typedef struct UCS_S_PACKED {
    uint64_t uuid;  /* the sender's worker */
    uint64_t ep_id; /* and its endpoint */
    uint64_t first; /* how many of its messages are known to have arrived */
    uint32_t count; /* how many more it sends again, each in one or more pieces */
    uint32_t generation;
    uint8_t is_loss; /* the sender has lost the path of the lane before */
} ucp_move_hdr_t;

typedef struct UCS_S_PACKED {
    uint16_t length; /* of the whole message */
    uint8_t id;
} ucp_replay_hdr_t;

/* Rails are numbered from 1 to this. */
#define UCP_MAX_RAILS 8

/* Asks whether rails may join the lane. */
#define UCP_RAIL_ASK UINT8_MAX

/* The first message on every rail. */
typedef struct UCS_S_PACKED {
    uint64_t ep_id; /* the sender's endpoint */
    uint64_t peer_ep_id;
    uint8_t number;
} ucp_join_hdr_t;

/* A client's private data for a connection manager. */
typedef struct UCS_S_PACKED {
    uint8_t magic;
    uint8_t version;
    uint64_t uuid;
    uint64_t ep_id;
    uint64_t client_id;
} ucp_connect_hdr_t;

/* The server's, before its worker address. */
typedef struct UCS_S_PACKED {
    uint64_t ep_id;
} ucp_accept_hdr_t;

typedef struct UCS_S_PACKED {
    uint64_t tag;
    uint64_t length;
    uint64_t sync_id;       /* wants UCP_MSG_DONE once matched, unless 0 */
    uint64_t serial : 55;   /* counts such messages on the lane, from 1 */
    uint64_t is_mapped : 1; /* the receiver could have mapped the payload */
    uint64_t heard : 8;     /* counts these and tagged offers that its sender has received */
} ucp_tag_first_hdr_t;

/* How a receiver would have payloads sent, by size class. */
typedef struct {
    uint16_t offered;  /* a bit each: those that would be eager */
    uint16_t copied;   /* a bit each: those that it could map, which would be offered */
    uint32_t exchange; /* two bits each: the way of those that it maps in an exchange */
} ucp_advice_t;

/* Cancels a tagged message that nothing has matched. Success is UCP_MSG_DONE with that status. */
typedef struct UCS_S_PACKED {
    uint64_t send_id;
    uint64_t serial;      /* of a UCP_MSG_TAG_FIRST; 0 if send_id names an offer */
    uint8_t wants_answer; /* also if it is too late, since no other UCP_MSG_DONE would come */
} ucp_recall_hdr_t;

/* Announces a payload that stays with its sender. A ucp_offer_note_t may follow, or keys: for each,
 * the index of its memory domain in one byte, and then as UCT packs it. */
typedef struct UCS_S_PACKED {
    uint64_t send_id;
    uint64_t length : 61;
    uint64_t is_held : 1;      /* it stands for an eager message, which was not to be sent yet */
    uint64_t is_scattered : 1; /* it has no address, but may be written by a mapping, in order */
    uint64_t is_outside : 1;   /* the receiver is outside the sender's circle; see xfer/circle.h */
    uint64_t address; /* if not 0, the payload may be read here until UCP_MSG_DONE is sent */
} ucp_offer_hdr_t;

#define UCP_OFFER_NOTE 0xff

/* What an offer adds in shared memory. */
typedef struct UCS_S_PACKED {
    uint8_t mark;   /* UCP_OFFER_NOTE, which is no domain's index */
    uint8_t heard;  /* as in ucp_tag_first_hdr_t */
    uint64_t share; /* that holds the payload, or 0 */
} ucp_offer_note_t;

/* Announces memory that the peer may map; see xfer/share.h. */
typedef struct UCS_S_PACKED {
    uint64_t serial; /* 0 says instead that this side cannot map the peer's */
    uint64_t address;
    uint64_t length;
    uint16_t component_id;
    uint8_t slot;
} ucp_share_hdr_t;

enum {
    UCP_AM_HDR_REPLY = UCS_BIT(0),
    UCP_AM_HDR_OFFER = UCS_BIT(1) /* the payload is a ucp_offer_hdr_t */
};

typedef struct UCS_S_PACKED {
    uint16_t id;
    uint16_t flags;
    uint32_t header_length;
} ucp_am_hdr_t;

typedef struct UCS_S_PACKED {
    ucp_am_hdr_t am;
    uint64_t length; /* of the body */
} ucp_am_first_hdr_t;

/* Asks for a range of an offered payload, as UCP_MSG_DATA. */
typedef struct UCS_S_PACKED {
    uint64_t send_id;
    uint64_t recv_id;
    uint64_t offset;
    uint64_t end;
    uint8_t is_prompt; /* the offer was matched as it came, so its head start, if any, counts */
} ucp_push_hdr_t;

typedef struct UCS_S_PACKED {
    uint64_t recv_id; /* 0 in a head start, which directly follows its UCP_MSG_TAG_OFFER */
    uint64_t offset;
} ucp_data_hdr_t;

/* Asks for a piece of an offered payload to be written straight into the receiver's memory. */
typedef struct UCS_S_PACKED {
    uint64_t send_id;
    uint64_t recv_id;
    uint64_t offset;
    uint64_t length;
    uint64_t address;
    uint64_t share; /* that holds the address, or 0 */
} ucp_write_hdr_t;

typedef struct UCS_S_PACKED {
    uint64_t id;
    int8_t status;
} ucp_reply_hdr_t;

typedef struct UCS_S_PACKED {
    uint64_t region;
    uint64_t address;
    uint64_t witness; /* of no use to the target; the origin needs it to take the message back */
} ucp_rma_hdr_t;

/* Asks for the bytes from address + offset up to address + end, as UCP_MSG_DATA. */
typedef struct UCS_S_PACKED {
    uint64_t region;
    uint64_t address;
    uint64_t recv_id;
    uint64_t offset;
    uint64_t end;
} ucp_get_hdr_t;

typedef struct UCS_S_PACKED {
    uint64_t region;
    uint64_t address;
    uint64_t recv_id; /* wants the old value as UCP_MSG_DATA, unless 0 */
    uint64_t value;
    uint64_t compare;
    uint8_t opcode; /* ucp_atomic_op_t */
    uint8_t size;
} ucp_atomic_hdr_t;

/* The longest fixed header that every lane must be able to carry. A write can be done without. */
#define UCP_MAX_HEADER sizeof(ucp_atomic_hdr_t)

/* A change to any of these is a new UCP_WIRE_VERSION. */
static_assert(UCP_MSG_LAST <= 32, "a transport has 32 message ids");
static_assert(sizeof(ucp_seal_t) == 9 && sizeof(ucp_rkey_hdr_t) == 43, "addresses and keys");
static_assert(sizeof(ucp_hello_hdr_t) == 20 && sizeof(ucp_connect_hdr_t) == 26, "wireup");
static_assert(sizeof(ucp_join_hdr_t) == 17, "rails");
static_assert(sizeof(ucp_p2p_hdr_t) == 5, "queue pairs");
static_assert(sizeof(ucp_move_hdr_t) == 33 && sizeof(ucp_replay_hdr_t) == 3, "moves");
static_assert(sizeof(ucp_tag_first_hdr_t) == 32 && sizeof(ucp_recall_hdr_t) == 17, "tags");
static_assert(sizeof(ucp_am_hdr_t) == sizeof(uint64_t), "it is the header word of am_short");
static_assert(sizeof(ucp_offer_hdr_t) == 24 && sizeof(ucp_push_hdr_t) == 33 &&
                  sizeof(ucp_write_hdr_t) == 48 && sizeof(ucp_offer_note_t) == 10 &&
                  sizeof(ucp_share_hdr_t) == 27 && sizeof(ucp_advice_t) == 8,
              "transfers");
static_assert(sizeof(ucp_rma_hdr_t) == 24 && sizeof(ucp_get_hdr_t) == 40 &&
                  sizeof(ucp_atomic_hdr_t) == 42,
              "RMA");

#endif
