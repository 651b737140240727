/*
 * states.h - the data of UCP's state machines, which endpoints and requests embed.
 *
 * Each machine is a pure one: it has no clock, no transport and no callback, so a test can feed it
 * events in any order. Their rules are in link/life.c, xfer/plan.c and wireup/pairing.c.
 */
#ifndef UCP_STATES_H
#define UCP_STATES_H

#include <ucs/datastruct/hash.h>
#include <ucs/type/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    UCP_EP_DEAD,       /* its lanes are gone; memory that is all zeros is such an endpoint */
    UCP_EP_CONNECTING, /* its lane is a proxy */
    UCP_EP_OPEN,
    UCP_EP_DRAINING,  /* the user has closed it, and what was sent before is still leaving */
    UCP_EP_LINGERING, /* it starts nothing, and answers its peer until both have said goodbye */
    UCP_EP_FAILED,    /* it sends nothing, and its next service ends its requests */
    UCP_EP_LAST
} ucp_ep_state_t;

/* What the user has to do with an endpoint. */
typedef enum {
    UCP_HANDLE_HIDDEN, /* a peer's hello made it, and ucp_ep_create() has not adopted it */
    UCP_HANDLE_OWNED,
    UCP_HANDLE_CLOSING, /* the user waits for its close */
    UCP_HANDLE_CLOSED
} ucp_handle_state_t;

typedef struct {
    ucs_status_t status; /* UCS_OK until it is failed or dead */
    uint8_t state;       /* ucp_ep_state_t */
    uint8_t handle;      /* ucp_handle_state_t */
    bool said_bye;
    bool heard_bye;
    bool owes_report;     /* the user has yet to be told of its failure */
    unsigned num_sources; /* lanes of the peer's that have said hello to it, and not ended */
} ucp_life_t;

/* Offsets from start up to, but not including, end. */
typedef struct {
    size_t start;
    size_t end;
} ucp_range_t;

/* The ways in which bytes of a transfer reach the receiver's buffer. */
typedef enum {
    UCP_MOVER_NONE,
    UCP_MOVER_PUSH,  /* the sender sends them through the lane */
    UCP_MOVER_WRITE, /* the sender writes them, by a mapping or its copy lane */
    UCP_MOVER_RDMA,  /* the card reads them */
    UCP_MOVER_READ,  /* the receiver reads them likewise, inside the call */
    UCP_MOVER_LAST
} ucp_mover_t;

typedef struct {
    ucp_range_t missing[UCP_MOVER_READ]; /* by the mover that has each; they do not overlap */
    size_t split;                        /* bytes from here on may be given to UCP_MOVER_WRITE */
    uint8_t way;                         /* ucp_way_t */
    uint8_t usable;                      /* a bit for each mover */
} ucp_plan_t;

typedef enum {
    UCP_PAIR_APART,        /* it looks for no partner: it has one, or never will */
    UCP_PAIR_AWAITS_HELLO, /* the user made it, and its partner has not spoken */
    UCP_PAIR_AWAITS_USER   /* a hello made it, and the user has not asked for it */
} ucp_pair_state_t;

/* An endpoint's place among those between two workers. */
typedef struct {
    uint64_t uuid; /* the peer's */
    uint32_t number;
    ucp_pair_state_t state;
} ucp_pair_t;

typedef struct {
    ucs_hash_t single; /* the ucp_pair_t that await something, by peer and number */
    ucs_hash_t counts; /* by peer: how many endpoints the user has ever made to it */
} ucp_pairing_t;

#endif
