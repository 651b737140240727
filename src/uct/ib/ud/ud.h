/*
 * ud.h - the ud_verbs transport: reliable messages over one datagram queue pair per interface.
 *
 * The link to a peer belongs to the interface, and endpoints are only numbers within it. So
 * connecting takes no round trip, and what an endpoint has sent is delivered after it is destroyed.
 */
#ifndef UCT_UD_H
#define UCT_UD_H

#include "ud_link.h"

#include <uct/ib/base/ib_iface.h>

#define UCT_UD_TX_QUEUE_LEN 512
#define UCT_UD_MAX_STAGED   16
#define UCT_UD_MAX_IOV      16
#define UCT_UD_MAX_SGE      5 /**< For a header, and the entries of an am_zcopy that is not copied. */
#define UCT_UD_FIRST_RX     1024

typedef struct UCS_S_PACKED uct_ud_iface_addr {
    uint32_t qpn;
    uint32_t id;
} uct_ud_iface_addr_t;

typedef struct UCS_S_PACKED uct_ud_ep_addr {
    uct_ud_iface_addr_t iface;
    uint32_t id;
} uct_ud_ep_addr_t;

typedef struct uct_ud_ep uct_ud_ep_t;

/** Where the bytes of a packet are, if not all in its buffer. It follows the packet's room. */
typedef struct uct_ud_zcopy {
    uct_ud_ep_t *ep;
    unsigned count;
    struct ibv_sge sges[UCT_UD_MAX_SGE]; /**< The first is the packet's own start. */
} uct_ud_zcopy_t;

typedef struct uct_ud_source {
    uct_ib_source_t super;
    struct uct_ud_peer *peer; /**< NULL once it has closed. */
    uint16_t number;
} uct_ud_source_t;

/** Each side numbers its own endpoints, so the two halves of an entry are unrelated. */
typedef struct uct_ud_number {
    uct_ud_ep_t *ep;
    bool taken; /**< By ep, or by one whose end the peer could not be told of. */
    uint32_t closes_sent;
    uint32_t closes_received;
    uct_ud_source_t *source;
} uct_ud_number_t;

typedef struct uct_ud_peer {
    uct_ud_link_t link;
    struct ibv_ah *ah;
    uint32_t qpn;
    unsigned num_numbers;
    uct_ud_number_t *numbers;
    uct_ud_ep_t *last_pending; /**< The endpoint whose pending requests last found no room. */
    uint64_t key;
    ucs_time_t closed_at;
    bool is_lost; /**< Its link is closing for that reason. */
    /* Its places in the interface's lists of the same names. */
    ucs_list_link_t waiting, heard, paused, closed;
} uct_ud_peer_t;

struct uct_ud_ep {
    uct_ib_ep_t super;
    uct_ud_peer_t *peer;     /**< NULL until it is connected, and once it has failed. */
    uct_ib_source_t *source; /**< Of the endpoint that has connected to this one. */
    uint32_t id;
    uint32_t end_psn; /**< One past its latest packet. */
    uint16_t number;
    bool has_sent;
    ucs_time_t counting_since; /**< When it began its latest run of packets. */
    ucs_mail_t busy_mail;
};

typedef struct uct_ud_iface {
    uct_ib_iface_t super;
    uct_ud_host_t host;
    struct ibv_qp *qp;
    size_t max_inline; /**< Neither of these counts the prefix. */
    unsigned max_sge;
    struct ibv_sge prefix; /**< See uct_ib_port_prefix_size(). */
    size_t max_payload;
    size_t max_short;

    struct {
        /** Counts of sends, up to the latest of each kind. A send's wr_id is its index. */
        uint64_t posted, signaled, completed;
        uint64_t zcopy_posted; /**< Each of those is signaled. */
        uint64_t given_up;     /**< A drain has waited for so many in vain. */
        unsigned num_staged;   /**< Counted as posted, but waiting to share one call. */
        bool more;             /**< Stage the next packet. */
        bool signals_all;      /**< Ask for the completion of every send. */
        struct ibv_send_wr staged[UCT_UD_MAX_STAGED];
        struct ibv_sge sges[UCT_UD_MAX_STAGED][UCT_UD_MAX_SGE];
        uct_ib_buffer_t *buffers[UCT_UD_TX_QUEUE_LEN];
        bool is_done[UCT_UD_TX_QUEUE_LEN]; /**< On EFA: complete, but an earlier one is not. */
    } tx;

    ucs_hash_t peers;
    ucs_hash_t eps;
    uint32_t last_ep_id;
    unsigned num_sources;
    ucs_list_link_t waiting; /**< Every peer with a deadline, and some that had one. */
    ucs_list_link_t heard;   /**< In this poll. */
    ucs_list_link_t paused;
    ucs_list_link_t closed; /**< Remembered for a while, to refuse late packets. Oldest first. */
} uct_ud_iface_t;

static inline uct_ud_iface_t *uct_ud_iface(uct_iface_h iface)
{
    return (uct_ud_iface_t *)iface;
}

static inline uct_ud_iface_t *uct_ud_peer_iface(const uct_ud_peer_t *peer)
{
    return ucs_container_of(peer->link.host, uct_ud_iface_t, host);
}

static inline uct_ib_buffer_t *uct_ud_packet_buffer(uct_ud_packet_t *packet)
{
    return ucs_container_of(packet, uct_ib_buffer_t, data);
}

static inline uct_ud_packet_t *uct_ud_packet_get(uct_ud_iface_t *iface)
{
    return (uct_ud_packet_t *)uct_ib_buffer_get(&iface->super)->data;
}

static inline uct_ud_zcopy_t *uct_ud_buffer_zcopy(const uct_ud_iface_t *iface,
                                                  uct_ib_buffer_t *buffer)
{
    return UCS_PTR_BYTE_OFFSET((uct_ud_packet_t *)buffer->data + 1, iface->max_payload);
}

/** Call it after anything that may have given the link a deadline. */
static inline void uct_ud_peer_schedule(uct_ud_iface_t *iface, uct_ud_peer_t *peer)
{
    if (peer->link.deadline != UCT_UD_NEVER) {
        if (ucs_list_is_empty(&peer->waiting)) {
            ucs_list_add_tail(&iface->waiting, &peer->waiting);
        }
        uct_ib_iface_set_deadline(&iface->super, peer->link.deadline);
    }
}

/* ud_qp.c */

ucs_status_t uct_ud_qp_create(uct_ud_iface_t *iface, size_t min_inline);

/** Send, or drop if the queue is full. @a buffer holds @a header, or is NULL if nothing does. */
void uct_ud_qp_send(uct_ud_iface_t *iface, struct ibv_ah *ah, uint32_t qpn,
                    const uct_ud_header_t *header, size_t length, uct_ib_buffer_t *buffer);
void uct_ud_qp_post_staged(uct_ud_iface_t *iface);
bool uct_ud_qp_has_room(uct_ud_iface_t *iface);
unsigned uct_ud_qp_poll(uct_ib_iface_t *iface);

/** Wait until the device is done with the first @a count sends, the last of which is signaled. */
void uct_ud_qp_drain(uct_ud_iface_t *iface, uint64_t count);

/* ud_zcopy.c */

/** Have a new packet, with @a length bytes of payload so far, go on in the user's buffers. */
void uct_ud_zcopy_attach(uct_ud_ep_t *ep, uct_ud_packet_t *packet, size_t length,
                         const uct_iov_t *iov, size_t iovcnt);

/** The link is done with a packet, and so the user may be told. */
void uct_ud_zcopy_release(uct_ud_iface_t *iface, uct_ud_packet_t *packet);

/** Before an endpoint's operations end early: copies what it may have to resend. */
void uct_ud_zcopy_detach(uct_ud_ep_t *ep);

/* ud_peer.c */

extern const uct_ud_link_ops_t uct_ud_peer_link_ops;

ucs_status_t uct_ud_peer_attach(uct_ud_iface_t *iface, const uct_ib_address_t *address,
                                const uct_ud_iface_addr_t *iface_addr, uct_ud_ep_t *ep);

/** Send a packet that does not wait for the window. */
ucs_status_t uct_ud_peer_send_control(uct_ud_peer_t *peer, uct_ud_type_t type, uint16_t number,
                                      uint32_t value);
void uct_ud_source_refuse(uct_iface_h iface, uct_source_t *source);
void uct_ud_peers_receive(uct_ud_iface_t *iface, const uct_ib_address_t *sender, uint32_t qpn,
                          const uct_ud_header_t *header, size_t length);

/** After each batch: acknowledge, let paused peers go on, and meet deadlines. */
void uct_ud_peers_serve(uct_ud_iface_t *iface);

void uct_ud_peers_check(uct_ib_iface_t *iface);

/** Acknowledges all that has come, and waits until the card has sent that. */
void uct_ud_peers_settle(uct_ib_iface_t *iface);

/** Whether every packet is acknowledged. If not, the peers are asked to hurry. */
bool uct_ud_peers_flush(uct_ud_iface_t *iface);
void uct_ud_peers_destroy(uct_ud_iface_t *iface);

/* ud_ep.c */

ucs_status_t uct_ud_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);
void uct_ud_ep_destroy(uct_ep_h ep);
ucs_status_t uct_ud_ep_get_address(uct_ep_h ep, uct_ep_addr_t *addr);
ucs_status_t uct_ud_ep_connect_to_ep(uct_ep_h ep, const uct_device_addr_t *dev_addr,
                                     const uct_ep_addr_t *ep_addr);
bool uct_ud_ep_can_send(uct_base_ep_t *ep);
bool uct_ud_ep_collect(uct_ib_ep_t *ep);
ucs_status_t uct_ud_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length);
ucs_status_t uct_ud_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt);
ssize_t uct_ud_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags);
ucs_status_t uct_ud_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                                uct_completion_t *comp);
ucs_status_t uct_ud_ep_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey);
ucs_status_t uct_ud_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp);
ucs_status_t uct_ud_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *comp);

#endif
