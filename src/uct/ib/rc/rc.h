/*
 * rc.h - the rc_verbs transport: a reliable queue pair per endpoint, and one shared receive queue.
 *
 * A message has no header; its id and the credits that it returns travel as immediate data. Credits
 * bound how many of an endpoint's messages can wait for the receiving application.
 *
 * A queue pair carries both directions, but each is closed by its own sender. So an endpoint that
 * the user has destroyed lives on, and receives, until the peer has closed its direction too.
 */
#ifndef UCT_RC_H
#define UCT_RC_H

#include <uct/ib/base/ib_iface.h>

#define UCT_RC_CREDITS      256
#define UCT_RC_TX_QUEUE_LEN 128
#define UCT_RC_SEG_SIZE     8256 /**< 8 KiB and a header of UCP's. */
#define UCT_RC_MAX_HEADER   128
#define UCT_RC_MAX_SGE      4
#define UCT_RC_RX_PER_PEER  64 /**< Receive buffers, beside those for one peer at full speed. */

/** The low byte of the immediate data is an active message id or one of these. */
enum {
    UCT_RC_GRANT = UCT_AM_ID_MAX, /**< Only returns credits. */
    UCT_RC_CLOSE,                 /**< The endpoint was destroyed. */
    UCT_RC_BYE,                   /**< Its interface is closing too, so nothing more is received. */
    UCT_RC_REFUSE,                /**< The receiver's endpoint is to fail. */
    UCT_RC_CREDIT_SHIFT = 8
};

typedef struct UCS_S_PACKED uct_rc_ep_addr {
    uint32_t qpn;
    uint32_t psn;      /**< Random, so that packets of an earlier user of the qpn do not fit. */
    uint8_t max_reads; /**< How many reads and atomics it can serve at once. */
    uint8_t path_mtu;  /**< enum ibv_mtu. Both ends must use the same. */
} uct_rc_ep_addr_t;

typedef enum {
    UCT_RC_EP_NEW,
    UCT_RC_EP_CONNECTED,
    UCT_RC_EP_BROKEN, /**< In the error state; completions from before may still be unread. */
    UCT_RC_EP_DEAD    /**< The failure is queued. The queue pair goes after a grace period. */
} uct_rc_ep_state_t;

typedef struct uct_rc_ep {
    uct_ib_ep_t super;
    struct ibv_qp *qp;
    uct_ib_source_t *source; /**< NULL once the peer has closed its direction. */
    uct_rc_ep_state_t state;
    ucs_status_t cause; /**< Why it broke. */
    bool destroyed;     /**< The user is done with it. */
    uint8_t farewell;   /**< UCT_RC_CLOSE or UCT_RC_BYE, while that waits to be posted. */
    uint32_t qpn, psn;

    /* Counts of sends, up to the latest of each kind. A send's wr_id is its index. */
    uint32_t posted, signaled, completed;
    uint32_t zcopy_posted; /**< Of those that use the user's memory. */
    uint32_t reads_posted;
    uint32_t writes_posted; /**< Of those that cannot be repeated, nor be kept as remnants. */
    uint32_t close_posted;  /**< Up to the first farewell, if has_closed. */
    bool has_closed;
    bool owes_refusal;
    bool fence;
    unsigned iface_fences; /**< How many of the interface's fences it has obeyed. */

    unsigned credits;
    unsigned owed;                           /**< Credits to return. */
    uct_ib_buffer_t *buffers, **buffers_end; /**< In use by the device, oldest first. */

    ucs_time_t broken_at;
    /* Its places in the interface's lists of the same names. */
    ucs_list_link_t user_eps, owing, broken;
} uct_rc_ep_t;

typedef struct uct_rc_source {
    uct_ib_source_t super;
    uct_rc_ep_t *ep; /**< While its fate is open. */
} uct_rc_source_t;

typedef struct uct_rc_iface {
    uct_ib_iface_t super;
    struct ibv_srq *srq;
    struct ibv_qp_cap cap;
    unsigned tx_cq_used; /**< Counts every send: after an error, unsignaled ones complete too. */
    unsigned fences;
    uint64_t polls_since_break;
    ucs_time_t farewells_until; /**< Until when a flush waits for them; 0 unless closing. */
    uint8_t timeout;
    uint8_t retry_count;
    uint8_t max_reads;
    ucs_hash_t eps;           /**< By qpn, for as long as they have a queue pair. */
    ucs_list_link_t user_eps; /**< Not destroyed yet. */
    ucs_list_link_t owing;    /**< Endpoints with a grant or a farewell to post. */
    ucs_list_link_t broken;   /**< Oldest first. */
} uct_rc_iface_t;

static inline uct_rc_iface_t *uct_rc_iface(uct_iface_h iface)
{
    return (uct_rc_iface_t *)iface;
}

static inline uct_rc_ep_t *uct_rc_ep(uct_ep_h ep)
{
    return (uct_rc_ep_t *)ep;
}

static inline uct_rc_iface_t *uct_rc_ep_iface(const uct_rc_ep_t *ep)
{
    return uct_rc_iface(ep->super.super.super.iface);
}

/** Whether one of the first @a count sends is incomplete. */
static inline bool uct_rc_ep_awaits(const uct_rc_ep_t *ep, uint32_t count)
{
    return count - ep->completed - 1 < ep->posted - ep->completed;
}

/** Whether a send can be posted. */
static inline bool uct_rc_ep_has_room(const uct_rc_ep_t *ep)
{
    const uct_rc_iface_t *iface = uct_rc_ep_iface(ep);

    return (ep->state == UCT_RC_EP_CONNECTED) &&
           (ep->posted - ep->completed < iface->cap.max_send_wr) &&
           (iface->tx_cq_used < iface->super.tx_cq_len);
}

/* rc_ep.c */

ucs_status_t uct_rc_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);
void uct_rc_ep_destroy(uct_ep_h ep);
ucs_status_t uct_rc_ep_get_address(uct_ep_h ep, uct_ep_addr_t *addr);
ucs_status_t uct_rc_ep_connect_to_ep(uct_ep_h ep, const uct_device_addr_t *dev_addr,
                                     const uct_ep_addr_t *ep_addr);
ucs_status_t uct_rc_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp);
ucs_status_t uct_rc_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *comp);

/** Have the endpoint break unless its peer is alive. */
void uct_rc_ep_probe(uct_rc_ep_t *ep);

/** Have the latest send complete visibly. False if that must be tried again later. */
bool uct_rc_ep_signal(uct_rc_ep_t *ep);

/** Queue UCT_RC_CLOSE or UCT_RC_BYE. */
void uct_rc_ep_say(uct_rc_ep_t *ep, uint8_t farewell);

/** Stop the queue pair. The user is told once what arrived before has been delivered. */
void uct_rc_ep_break(uct_rc_ep_t *ep, ucs_status_t cause);

/** The first @a count sends have left the send queue. */
void uct_rc_ep_reclaim(uct_rc_ep_t *ep, uint32_t count);

void uct_rc_ep_close_source(uct_rc_ep_t *ep, uct_source_fate_t fate);
void uct_rc_source_refuse(uct_iface_h iface, uct_source_t *source);
bool uct_rc_ep_collect(uct_ib_ep_t *ep);
void uct_rc_ep_abandon(uct_ib_ep_t *ep);

/** Whether this cause of a break leaves room for the peer to be well. */
static inline bool uct_rc_is_path_loss(ucs_status_t cause)
{
    return (cause == UCS_ERR_ENDPOINT_TIMEOUT) || (cause == UCS_ERR_UNREACHABLE);
}

/** Frees the endpoint too, if the user has destroyed it. */
void uct_rc_ep_destroy_qp(uct_rc_ep_t *ep);

/* rc_poll.c */

unsigned uct_rc_iface_poll(uct_ib_iface_t *iface);

/** Runs no callback, so it may be called from anywhere. */
unsigned uct_rc_iface_poll_tx(uct_rc_iface_t *iface);

/** Post what the endpoint owes its peer, or have a later poll do it. */
void uct_rc_ep_settle(uct_rc_ep_t *ep);

/* rc_send.c */

/** Post @a wr, for which there must be room. The endpoint takes over @a buffer, if not NULL. */
void uct_rc_ep_post(uct_rc_ep_t *ep, struct ibv_send_wr *wr, uct_ib_buffer_t *buffer);

/** Make @a wr a message, which returns the credits that are owed. */
void uct_rc_ep_make_message(uct_rc_ep_t *ep, struct ibv_send_wr *wr, uint8_t id);

bool uct_rc_ep_can_send(uct_base_ep_t *ep);
ucs_status_t uct_rc_ep_fence(uct_ep_h ep, unsigned flags);
ucs_status_t uct_rc_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                                unsigned length);
ucs_status_t uct_rc_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt);
ssize_t uct_rc_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                           unsigned flags);
ucs_status_t uct_rc_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                                const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                                uct_completion_t *comp);
ucs_status_t uct_rc_ep_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                 uint64_t remote_addr, uct_rkey_t rkey);
ssize_t uct_rc_ep_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                            uint64_t remote_addr, uct_rkey_t rkey);
ucs_status_t uct_rc_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t uct_rc_ep_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                 size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                 uct_completion_t *comp);
ucs_status_t uct_rc_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t uct_rc_ep_atomic64_post(uct_ep_h ep, unsigned opcode, uint64_t value,
                                     uint64_t remote_addr, uct_rkey_t rkey);
ucs_status_t uct_rc_ep_atomic64_fetch(uct_ep_h ep, unsigned opcode, uint64_t value,
                                      uint64_t *result, uint64_t remote_addr, uct_rkey_t rkey,
                                      uct_completion_t *comp);
ucs_status_t uct_rc_ep_atomic_cswap64(uct_ep_h ep, uint64_t compare, uint64_t swap,
                                      uint64_t remote_addr, uct_rkey_t rkey, uint64_t *result,
                                      uct_completion_t *comp);

/** One entry is kept for a header. */
static inline size_t uct_rc_iface_max_iov(const uct_rc_iface_t *iface)
{
    return iface->cap.max_send_sge - 1;
}

static inline size_t uct_rc_iface_max_short(const uct_rc_iface_t *iface)
{
    return (iface->cap.max_inline_data > 64) ? iface->cap.max_inline_data : 64;
}

#endif
