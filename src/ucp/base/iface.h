/*
 * iface.h - an open transport of a worker, and its protocols by size.
 */
#ifndef UCP_IFACE_H
#define UCP_IFACE_H

#include <ucp/base/context.h>
#include <ucp/base/wire.h>

#include <string.h>

#define UCP_MAX_IFACES 64 /* sets of them are bit maps */

/* How an operation was carried out. ucp_worker_print_info() shows how often each was. */
typedef enum {
    UCP_PROTO_EAGER_SHORT,
    UCP_PROTO_EAGER_SINGLE,
    UCP_PROTO_EAGER_MULTI,
    UCP_PROTO_EAGER_ZCOPY,
    UCP_PROTO_RNDV_COPY,
    UCP_PROTO_RNDV_SPLIT,
    UCP_PROTO_RNDV_PULL,
    UCP_PROTO_RNDV_MAPPED,
    UCP_PROTO_RMA_MAPPED,
    UCP_PROTO_RMA_SHORT,
    UCP_PROTO_RMA_BCOPY,
    UCP_PROTO_RMA_ZCOPY,
    UCP_PROTO_RMA_EMULATED,
    UCP_PROTO_LAST
} ucp_proto_t;

/* The operations that have a table of protocols. */
typedef enum {
    UCP_OP_SEND,
    UCP_OP_SEND_FAST, /* with UCP_OP_ATTR_FLAG_FAST_CMPL */
    UCP_OP_PUT,
    UCP_OP_GET,
    UCP_OP_LAST
} ucp_op_t;

/* The protocol of the lengths from the end of the row before up to, but not including, end. */
typedef struct {
    size_t end; /* SIZE_MAX in a table's last row */
    ucp_proto_t proto;
    bool is_timed; /* where there is a copy lane, a tuner may choose that instead */
} ucp_proto_row_t;

#define UCP_MAX_PROTO_ROWS 6

/* Constant once the worker is created. */
struct ucp_iface {
    uct_iface_h uct;
    ucp_worker_t *worker;
    size_t max_short; /* these three count the headers too */
    size_t max_bcopy;
    size_t max_message;
    size_t piece;        /* the smallest piece worth cutting a long message into */
    size_t zcopy_thresh; /* for the pieces of messages; SIZE_MAX if they are always copied */
    size_t short_limit;  /* shorter payloads are sent whole, and need no request */
    size_t tag_limit;    /* shorter tagged ones do not concern the circle either */
    size_t put_limit;    /* like short_limit, for puts */
    size_t advice_end;   /* a receiver may advise that shorter payloads be offered; else 0 */
    bool has_rdma;       /* puts and gets with registered memory */
    bool is_shm;         /* messages can be revoked, and the peer's helper can be nudged */
    bool is_net;
    bool is_tuned; /* no setting fixes the way of a rendezvous */
    uint16_t tl_id;
    ucp_proto_row_t protocols[UCP_OP_LAST][UCP_MAX_PROTO_ROWS];
    const ucp_resource_t *resource;
    const ucp_md_t *md;
    char *devices; /* names joined by commas */
    uct_iface_attr_t attr;

    /* The argument of each message handler. */
    struct ucp_iface_slot {
        ucp_iface_t *iface;
        ucp_msg_id_t id;
    } slots[UCP_MSG_LAST];
};

/* Seconds for a message of this size, by the figures that the transport gives. */
static inline double ucp_iface_estimate(const ucp_iface_t *iface, size_t length)
{
    const uct_iface_attr_t *attr = &iface->attr;

    return attr->latency.c + attr->overhead +
           length / ucs_max(attr->bandwidth.dedicated + attr->bandwidth.shared, 1.0);
}

static inline bool ucp_iface_shares_port(const ucp_iface_t *iface, const ucp_iface_t *other)
{
    return (iface->md == other->md) && !strcmp(iface->devices, other->devices);
}

/* Arms the interface for those of the UCT_EVENT_RECV and UCT_EVENT_SEND_COMP that it has. */
static inline ucs_status_t ucp_iface_arm(const ucp_iface_t *iface, unsigned wanted)
{
    uint64_t flags = iface->attr.cap.event_flags;
    unsigned events =
        wanted & (((flags & UCT_IFACE_FLAG_EVENT_RECV) ? UCT_EVENT_RECV : 0) |
                  ((flags & UCT_IFACE_FLAG_EVENT_SEND_COMP) ? UCT_EVENT_SEND_COMP : 0));

    return (events != 0) ? uct_iface_event_arm(iface->uct, events) : UCS_OK;
}

/* The descriptor that an armed interface makes readable, or -1. */
static inline int ucp_iface_event_fd(const ucp_iface_t *iface)
{
    int fd;

    return ((iface->attr.cap.event_flags & UCT_IFACE_FLAG_EVENT_FD) &&
            (uct_iface_event_fd_get(iface->uct, &fd) == UCS_OK))
               ? fd
               : -1;
}

#endif
