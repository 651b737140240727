/*
 * status_wire.h - how ucx_info --status finds a worker, asks it, and reads its answer.
 *
 * A worker holds two descriptors: a pipe, which is its bell, and a memfd, whose name says where the
 * bell is. The tool opens both through /proc/PID/fd, so the kernel decides who may, and namespaces
 * hide nothing. Any byte in the pipe has the worker write a report at the start of the memfd. The
 * worker thus takes no input and never waits for a reader.
 *
 * A report is a ucp_status_worker_t, and then its records in the order of their counts. Texts need
 * not be terminated. An age is in nanoseconds, and is a lower bound; see survey.c.
 */
#ifndef UCP_STATUS_WIRE_H
#define UCP_STATUS_WIRE_H

#include <uct/api/uct_ext.h>

#include <stdint.h>

/* A change to any layout here, or to uct_path_info_t, is a new version. */
#define UCP_STATUS_VERSION 1

/* The memfd's name: the version, the worker's id, its pid, and the bell's descriptor and inode. */
#define UCP_STATUS_NAME "weft-status-%u-%lx-%d-%d-%lu"

/* Listed of a worker's posted receives, of its unexpected messages, and of a peer's requests. */
#define UCP_STATUS_MAX_LISTED 64

#define UCP_STATUS_TEXT 32

typedef enum {
    UCP_STATUS_BUSY,
    UCP_STATUS_POLLING, /* in vain */
    UCP_STATUS_ASLEEP,
    UCP_STATUS_AWAY, /* its helper has answered */
    UCP_STATUS_ACTIVITY_LAST
} ucp_status_activity_t;

typedef struct {
    uint32_t checksum; /* of all that follows, since a reader may meet a write */
    uint32_t activity; /* ucp_status_activity_t */
    uint64_t time;     /* no two reports have the same */
    uint32_t num_peers;
    uint32_t num_lanes;
    uint32_t num_items;
    uint32_t reserved;
    uint64_t num_posted; /* these three count what is not listed, too */
    uint64_t num_unexpected;
    uint64_t num_requests;
    char name[UCP_STATUS_TEXT];
} ucp_status_worker_t;

enum {
    UCP_STATUS_PEER_HAS_LEFT = UCS_BIT(0), /* with no goodbye, and maybe unnoticed by progress */
    UCP_STATUS_PEER_SAID_BYE = UCS_BIT(1),
    UCP_STATUS_PEER_IS_FULL  = UCS_BIT(2) /* it has asked for a pause */
};

/* An endpoint. */
typedef struct {
    uint64_t uuid;
    uint64_t messages; /* that the program has sent: tagged, active and stream */
    uint64_t bytes;
    uint32_t pid; /* 0 if unknown */
    uint16_t flags;
    int8_t status;
    uint8_t is_closed; /* by the program */
    char state[UCP_STATUS_TEXT];
    char host[UCP_STATUS_TEXT];
} ucp_status_peer_t;

typedef struct {
    uint64_t peer; /* an index */
    char role[UCP_STATUS_TEXT];
    char transport[UCP_STATUS_TEXT];
    char devices[2 * UCP_STATUS_TEXT];
    uct_path_info_t path; /* zeros unless the transport tells */
} ucp_status_lane_t;

typedef enum {
    UCP_STATUS_POSTED,
    UCP_STATUS_UNEXPECTED,
    UCP_STATUS_REQUEST,
    UCP_STATUS_LIST_LAST
} ucp_status_list_t;

#define UCP_STATUS_NO_PEER UINT32_MAX

/* A request or a message. */
typedef struct {
    uint32_t peer;    /* an index, or UCP_STATUS_NO_PEER */
    uint16_t list;    /* ucp_status_list_t */
    uint16_t has_tag; /* the mask is a posted receive's alone */
    uint64_t tag;
    uint64_t mask;
    uint64_t length;
    uint64_t age;
    char kind[UCP_STATUS_TEXT];
    char stage[UCP_STATUS_TEXT];
} ucp_status_item_t;

#endif
