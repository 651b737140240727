/*
 * ep.h - endpoints, and all that can be sent on them.
 *
 * An operation comes in up to three forms. "short" copies a small buffer during the call. "bcopy"
 * has a callback write into the transport's buffer. "zcopy" uses the caller's buffer in place.
 * None blocks, and all share these outcomes:
 *
 *   UCS_OK               Done locally, so buffers are free again. A completion is not touched.
 *   UCS_INPROGRESS       Started; buffers are in use until the completion, if given, counts down.
 *   UCS_ERR_NO_RESOURCE  Nothing happened. Progress and retry, or use uct_ep_pending_add().
 *   another error        Nothing was sent: a limit was exceeded, or the endpoint has failed.
 *
 * The calls that return ssize_t give the packed length in place of UCS_OK.
 */

#ifndef UCT_API_EP_H
#define UCT_API_EP_H

#include <uct/api/tl.h>

BEGIN_C_DECLS

/** Valid fields of uct_ep_params_t. */
enum uct_ep_params_field {
    UCT_EP_PARAM_FIELD_IFACE                      = UCS_BIT(0),  /**< iface */
    UCT_EP_PARAM_FIELD_USER_DATA                  = UCS_BIT(1),  /**< user_data */
    UCT_EP_PARAM_FIELD_DEV_ADDR                   = UCS_BIT(2),  /**< dev_addr */
    UCT_EP_PARAM_FIELD_IFACE_ADDR                 = UCS_BIT(3),  /**< iface_addr */
    UCT_EP_PARAM_FIELD_SOCKADDR                   = UCS_BIT(4),  /**< sockaddr */
    UCT_EP_PARAM_FIELD_SOCKADDR_CB_FLAGS          = UCS_BIT(5),  /**< sockaddr_cb_flags */
    UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB           = UCS_BIT(6),  /**< sockaddr_pack_cb */
    UCT_EP_PARAM_FIELD_CM                         = UCS_BIT(7),  /**< cm */
    UCT_EP_PARAM_FIELD_CONN_REQUEST               = UCS_BIT(8),  /**< conn_request */
    UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT = UCS_BIT(9),  /**< sockaddr_cb_client */
    UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER  = UCS_BIT(10), /**< sockaddr_cb_server */
    UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB     = UCS_BIT(11), /**< disconnect_cb */
    UCT_EP_PARAM_FIELD_PATH_INDEX                 = UCS_BIT(12), /**< path_index */
    UCT_EP_PARAM_FIELD_CM_RESOLVE_CB              = UCS_BIT(13), /**< cm_resolve_cb */
    UCT_EP_PARAM_FIELD_PRIV_DATA                  = UCS_BIT(14), /**< private_data */
    UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH           = UCS_BIT(15), /**< private_data_length */
    UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR             = UCS_BIT(16), /**< local_sockaddr */
    UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH            = UCS_BIT(17), /**< dev_addr_length */
    UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH          = UCS_BIT(18)  /**< iface_addr_length */
};

/** Options of uct_ep_create(). Nothing that they point to is kept. */
struct uct_ep_params {
    uint64_t field_mask;                /**< From uct_ep_params_field */
    uct_iface_h iface;                  /**< The interface to send on */
    void *user_data;                    /**< Passed to the callbacks below */
    const uct_device_addr_t *dev_addr;  /**< The peer's device */
    const uct_iface_addr_t *iface_addr; /**< The peer's interface */
    const ucs_sock_addr_t *sockaddr;    /**< Client: where the server listens */
    uint32_t sockaddr_cb_flags;         /**< Must include UCT_CB_FLAG_ASYNC */

    /** Writes the private data; the older alternative to private_data and cm_resolve_cb */
    uct_cm_ep_priv_data_pack_callback_t sockaddr_pack_cb;

    uct_cm_h cm;                     /**< The manager to connect through */
    uct_conn_request_h conn_request; /**< Server: the client to accept */

    uct_cm_ep_client_connect_callback_t sockaddr_cb_client;     /**< Client: gets the answer */
    uct_cm_ep_server_conn_notify_callback_t sockaddr_cb_server; /**< Server: gets the notice */

    uct_ep_disconnect_cb_t disconnect_cb;       /**< Told when the peer disconnects */
    unsigned path_index;                        /**< Which network path, below dev_num_paths */
    uct_cm_ep_resolve_callback_t cm_resolve_cb; /**< Client: told when the route is known */
    const void *private_data;                   /**< Server: bytes for the client */
    size_t private_data_length;                 /**< Their number, up to max_conn_priv */
    const ucs_sock_addr_t *local_sockaddr;      /**< Client: the address to connect from */
    size_t dev_addr_length;                     /**< Bytes at dev_addr */
    size_t iface_addr_length;                   /**< Bytes at iface_addr */
};

/**
 * Create an endpoint, without waiting for the peer. The fields given decide its kind:
 * - iface, dev_addr and iface_addr: connected to that interface;
 * - iface alone: to be paired by uct_ep_connect_to_ep();
 * - cm and sockaddr: a client; cm and conn_request: the server's side. These carry no data.
 *
 * @return UCS_OK and an endpoint to destroy with uct_ep_destroy(), or an error.
 */
ucs_status_t uct_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);

/** Destroy an endpoint. Purge its pending requests first, and flush it if its sends matter. */
void uct_ep_destroy(uct_ep_h ep);

/** Write the ep_addr_len bytes for the peer's uct_ep_connect_to_ep(). UCS_OK or an error. */
ucs_status_t uct_ep_get_address(uct_ep_h ep, uct_ep_addr_t *addr);

/**
 * Pair @a ep with a peer's endpoint. Both sides must do so before either sends.
 *
 * @return UCS_OK, UCS_ERR_UNSUPPORTED without UCT_IFACE_FLAG_CONNECT_TO_EP, or the device's error.
 */
ucs_status_t uct_ep_connect_to_ep(uct_ep_h ep, const uct_device_addr_t *dev_addr,
                                  const uct_ep_addr_t *ep_addr);

/** Probe the peer; @a flags must be 0. If it is dead, the interface's error handler runs. */
ucs_status_t uct_ep_check(const uct_ep_h ep, unsigned flags, uct_completion_t *comp);

/** Counts operations in progress. The caller owns it, and keeps it alive until @a func runs. */
struct uct_completion {
    uct_completion_callback_t func; /**< Runs when count reaches 0 */
    int count;                      /**< Set by the caller; each finished operation subtracts 1 */
    ucs_status_t status;            /**< Start it at UCS_OK; it keeps the first error */
};

/** Record @a status in @a comp, unless an error is there already. */
static inline void uct_completion_update_status(uct_completion_t *comp, ucs_status_t status)
{
    if (UCS_STATUS_IS_ERR(status) && !UCS_STATUS_IS_ERR(comp->status)) {
        comp->status = status;
    }
}

/** Options of a send. */
enum uct_msg_flags {
    UCT_SEND_FLAG_SIGNALED   = UCS_BIT(0), /**< Wake a peer armed for UCT_EVENT_RECV_SIG */
    UCT_SEND_FLAG_PEER_CHECK = UCS_BIT(1)  /**< Also check that the peer is alive */
};

/** An atomic operation on a remote word. */
typedef enum uct_atomic_op {
    UCT_ATOMIC_OP_ADD,   /**< word += value */
    UCT_ATOMIC_OP_AND,   /**< word &= value */
    UCT_ATOMIC_OP_OR,    /**< word |= value */
    UCT_ATOMIC_OP_XOR,   /**< word ^= value */
    UCT_ATOMIC_OP_SWAP,  /**< word = value; only as a fetch */
    UCT_ATOMIC_OP_CSWAP, /**< Has calls of its own */
    UCT_ATOMIC_OP_LAST   /**< Number of operations */
} uct_atomic_op_t;

/** Send @a header followed by @a payload to the peer's handler for @a id, as one buffer. */
static inline ucs_status_t uct_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header,
                                           const void *payload, unsigned length)
{
    return ep->iface->ops.ep_am_short(ep, id, header, payload, length);
}

/** Like uct_ep_am_short(), gathering the whole message from @a iov. */
static inline ucs_status_t uct_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov,
                                               size_t iovcnt)
{
    return ep->iface->ops.ep_am_short_iov(ep, id, iov, iovcnt);
}

/** Send what @a pack_cb writes during this call. @a flags are uct_msg_flags. */
static inline ssize_t uct_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb,
                                      void *arg, unsigned flags)
{
    return ep->iface->ops.ep_am_bcopy(ep, id, pack_cb, arg, flags);
}

/** Send @a header, then @a iov. The header and the array are copied; the data is not. */
static inline ucs_status_t uct_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header,
                                           unsigned header_length, const uct_iov_t *iov,
                                           size_t iovcnt, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_am_zcopy(ep, id, header, header_length, iov, iovcnt, flags, comp);
}

/** Write to the peer's memory. Only a flush tells that the data has landed. */
static inline ucs_status_t uct_ep_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                            uint64_t remote_addr, uct_rkey_t rkey)
{
    return ep->iface->ops.ep_put_short(ep, buffer, length, remote_addr, rkey);
}

/** Write what @a pack_cb produces during this call to the peer's memory. */
static inline ssize_t uct_ep_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                                       uint64_t remote_addr, uct_rkey_t rkey)
{
    return ep->iface->ops.ep_put_bcopy(ep, pack_cb, arg, remote_addr, rkey);
}

/** Write @a iov to one range of the peer's memory. Completion only frees the buffers. */
static inline ucs_status_t uct_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                            uint64_t remote_addr, uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    return ep->iface->ops.ep_put_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

/** Read the peer's memory. Never in progress: on UCS_OK the data is in @a buffer. */
static inline ucs_status_t uct_ep_get_short(uct_ep_h ep, void *buffer, unsigned length,
                                            uint64_t remote_addr, uct_rkey_t rkey)
{
    return ep->iface->ops.ep_get_short(ep, buffer, length, remote_addr, rkey);
}

/** Read the peer's memory and show it to @a unpack_cb, before the operation completes. */
static inline ucs_status_t uct_ep_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                            size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    return ep->iface->ops.ep_get_bcopy(ep, unpack_cb, arg, length, remote_addr, rkey, comp);
}

/** Read one range of the peer's memory into @a iov, which is filled on completion. */
static inline ucs_status_t uct_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                            uint64_t remote_addr, uct_rkey_t rkey,
                                            uct_completion_t *comp)
{
    return ep->iface->ops.ep_get_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

/** Update an aligned remote word of 4 bytes, with no reply. A flush waits for it. */
static inline ucs_status_t uct_ep_atomic32_post(uct_ep_h ep, uct_atomic_op_t opcode, uint32_t value,
                                                uint64_t remote_addr, uct_rkey_t rkey)
{
    return ep->iface->ops.ep_atomic32_post(ep, opcode, value, remote_addr, rkey);
}

/** Like uct_ep_atomic32_post(), on 8 bytes. */
static inline ucs_status_t uct_ep_atomic64_post(uct_ep_h ep, uct_atomic_op_t opcode, uint64_t value,
                                                uint64_t remote_addr, uct_rkey_t rkey)
{
    return ep->iface->ops.ep_atomic64_post(ep, opcode, value, remote_addr, rkey);
}

/** Update an aligned remote word of 4 bytes. On completion @a result has its old value. */
static inline ucs_status_t uct_ep_atomic32_fetch(uct_ep_h ep, uct_atomic_op_t opcode,
                                                 uint32_t value, uint32_t *result,
                                                 uint64_t remote_addr, uct_rkey_t rkey,
                                                 uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic32_fetch(ep, opcode, value, result, remote_addr, rkey, comp);
}

/** Like uct_ep_atomic32_fetch(), on 8 bytes. */
static inline ucs_status_t uct_ep_atomic64_fetch(uct_ep_h ep, uct_atomic_op_t opcode,
                                                 uint64_t value, uint64_t *result,
                                                 uint64_t remote_addr, uct_rkey_t rkey,
                                                 uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic64_fetch(ep, opcode, value, result, remote_addr, rkey, comp);
}

/** Store @a swap if the word equals @a compare. Either way @a result gets the old value. */
static inline ucs_status_t uct_ep_atomic_cswap32(uct_ep_h ep, uint32_t compare, uint32_t swap,
                                                 uint64_t remote_addr, uct_rkey_t rkey,
                                                 uint32_t *result, uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic_cswap32(ep, compare, swap, remote_addr, rkey, result, comp);
}

/** Like uct_ep_atomic_cswap32(), on 8 bytes. */
static inline ucs_status_t uct_ep_atomic_cswap64(uct_ep_h ep, uint64_t compare, uint64_t swap,
                                                 uint64_t remote_addr, uct_rkey_t rkey,
                                                 uint64_t *result, uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic_cswap64(ep, compare, swap, remote_addr, rkey, result, comp);
}

/** A send that waits for resources. The caller owns it, and keeps it alive while queued. */
struct uct_pending_req {
    uct_pending_callback_t func;         /**< Retries the send, from progress */
    char priv[UCT_PENDING_REQ_PRIV_LEN]; /**< The transport's, while queued */
};

/**
 * Queue @a req after UCS_ERR_NO_RESOURCE. Requests run in order, and no new send passes them.
 * @a flags are uct_cb_flags.
 *
 * @return UCS_OK if queued, or UCS_ERR_BUSY if there is room after all: send again instead.
 */
static inline ucs_status_t uct_ep_pending_add(uct_ep_h ep, uct_pending_req_t *req, unsigned flags)
{
    return ep->iface->ops.ep_pending_add(ep, req, flags);
}

/** Empty the queue of @a ep, handing each request to @a cb in order. */
static inline void uct_ep_pending_purge(uct_ep_h ep, uct_pending_purge_callback_t cb, void *arg)
{
    ep->iface->ops.ep_pending_purge(ep, cb, arg);
}

/** What a flush waits for. */
enum uct_flush_flags {
    UCT_FLUSH_FLAG_LOCAL  = 0,          /**< Until the transport has finished each operation */
    UCT_FLUSH_FLAG_CANCEL = UCS_BIT(0), /**< Abandon them; the endpoint can only be destroyed */
    UCT_FLUSH_FLAG_REMOTE = UCS_BIT(1)  /**< Until their writes are visible at the peer */
};

/**
 * Start waiting for the operations already issued on @a ep. Later ones are not covered.
 *
 * @return UCS_OK if none is left; UCS_INPROGRESS, and then @a comp, unless NULL, counts down when
 *         they end; UCS_ERR_NO_RESOURCE as for a send; or the endpoint's error.
 */
static inline ucs_status_t uct_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_flush(ep, flags, comp);
}

/** Have earlier puts, gets and atomics take effect before later ones. @a flags must be 0. */
static inline ucs_status_t uct_ep_fence(uct_ep_h ep, unsigned flags)
{
    return ep->iface->ops.ep_fence(ep, flags);
}

END_C_DECLS

#endif
