/*
 * uct_ext.h - what Weft's UCP asks of a transport beyond uct.h. Not installed.
 *
 * Every interface keeps these rules:
 *
 *  - Active messages of one endpoint arrive once and in order, whichever call sent them. One that
 *    was accepted arrives with no further call by the sender, even if the endpoint is destroyed
 *    next. Neither connecting nor flushing needs a progress call from the peer.
 *  - Handlers, pending requests and completions run only inside progress (for the exceptions, see
 *    UCT_EXT_FLAG_DEFER, UCT_CB_FLAG_ASYNC and cancelling). They may send and create endpoints.
 *  - Any thread may call an interface and its endpoints, one thread at a time.
 *  - A lost peer is reported once per endpoint, to the error handler, and only after everything
 *    that has arrived from that peer was delivered. Until then a send succeeds or returns
 *    UCS_ERR_NO_RESOURCE; afterwards it returns the error. The transport logs nothing above the
 *    diag level for it, since only the caller knows whether the peer had a right to leave.
 *  - uct_ep_flush() with UCT_FLUSH_FLAG_CANCEL runs the endpoint's outstanding completions, oldest
 *    first, with UCS_ERR_CANCELED, and then returns UCS_OK. Only uct_ep_destroy() may follow it.
 *    uct_ep_destroy() cancels in the same way whatever is still outstanding, before it returns.
 *    A completion that either call runs must not use or destroy that endpoint. After either call
 *    the endpoint touches no buffer and no completion of the caller's.
 */
#ifndef UCT_EXT_H
#define UCT_EXT_H

#include <uct/api/uct.h>

#include <stdbool.h>

BEGIN_C_DECLS

/** The receiving end of one remote endpoint. It belongs to the transport. */
typedef struct uct_source {
    uint64_t owner; /**< The user's own; 0 when the first message arrives. */
    uct_ep_h ep;    /**< The local endpoint if it was connected with uct_ep_connect_to_ep(). */
} uct_source_t;

/**
 * The remote endpoint was destroyed or its process is gone, and its last message was delivered.
 * Runs from progress, only if the owner is not 0, and not when the interface closes.
 */
typedef void (*uct_source_closed_cb_t)(void *arg, uct_source_t *source);

/**
 * Says where the payload (@a length bytes) of an am_zcopy message belongs, so that a transport can
 * receive it in place. It is asked again before every write to the buffer.
 * If the first answer is NULL, the message is delivered whole as usual. Otherwise the handler gets
 * the header alone, with UCT_CB_PARAM_FLAG_PLACED and a length that counts the payload too. After
 * a later NULL the rest is discarded, and the handler runs likewise, so it must see by itself that
 * the place is gone. A transport that has no keys refuses puts to an interface with this hook.
 */
typedef void *(*uct_am_locate_cb_t)(void *arg, uct_source_t *source, uint8_t id, const void *header,
                                    size_t header_length, size_t length);

/**
 * The transport has stopped writing through the pointer that uct_am_locate_cb_t last gave. Runs
 * once for each answer but NULL, before any handler, any completion or the next such question.
 */
typedef void (*uct_am_located_cb_t)(void *arg);

/**
 * A send has been refused that the next progress call, or one soon after, would let through. It
 * runs inside that send, and must not use the interface.
 */
typedef void (*uct_put_off_cb_t)(void *arg);

/** Whether a send may be refused now only to be gathered with others. The same rules hold. */
typedef bool (*uct_may_gather_cb_t)(void *arg);

/** How long an endpoint waits while there is no path to its peer. */
typedef enum {
    UCT_PATIENCE_SHARED, /**< As long as the others between the two interfaces. The default. */
    UCT_PATIENCE_SHORT,  /**< For the keepalive time. */
    UCT_PATIENCE_LONG,   /**< For as long as the transport's settings allow. */
    UCT_PATIENCE_LAST
} uct_patience_t;

/** The way to a peer over a network. Endpoints that share a connection share its counts. */
typedef struct {
    uint64_t bytes_out; /**< With all headers. */
    uint64_t bytes_in;
    uint64_t downtime; /**< Nanoseconds for which the path has been known to be down, or 0. */
    uint32_t reconnections;
    uint32_t pid; /**< The peer's, or 0 if it and the host are not known. */
    char host[32];
    char local[64]; /**< Addresses, for a person. Each may be empty. */
    char remote[64];
} uct_path_info_t;

#define UCT_MAX_LINKS 8

/** A network device of this host that leads to an endpoint's peer. */
typedef struct uct_link {
    char device[UCT_DEVICE_NAME_MAX];
    bool is_taken;  /**< The endpoint itself has connected over it. */
    unsigned route; /**< The transport's own. */
} uct_link_t;

/** What an endpoint has accepted, and cannot vouch for. From malloc. */
typedef struct uct_remnant {
    struct uct_remnant *next;
    uct_completion_t *flush; /**< If not NULL, this is no message but a flush that is under way. */
    uint32_t length;
    uint8_t id;
    uint64_t data[];
} uct_remnant_t;

typedef enum {
    UCT_SOURCE_OPEN,
    UCT_SOURCE_CLOSED, /**< By its sender, after its last message. */
    UCT_SOURCE_MOVED,  /**< Its sender has salvaged it. */
    UCT_SOURCE_LOST,   /**< With its path. Its sender may be alive. */
    UCT_SOURCE_BROKEN
} uct_source_fate_t;

typedef struct {
    uint64_t count; /**< Of the messages that have reached a handler. */
    uct_source_fate_t fate;
} uct_source_state_t;

/**
 * The path of an endpoint is lost, or its port has gone down. Runs from progress. True means that
 * the user has salvaged or destroyed the endpoint. After false, it fails if the path stays lost.
 */
typedef bool (*uct_path_lost_cb_t)(void *arg, uct_ep_h ep);

/** An endpoint sends enough to deserve a connection of its own. Runs from progress. */
typedef void (*uct_busy_cb_t)(void *arg, uct_ep_h ep);

/** For uct_md_mem_reg(). */
enum {
    /** The memory stays mapped until it is deregistered, so transfers may share the handle. */
    UCT_MD_MEM_FLAG_STANDING = UCS_BIT(24),
    /** For one transfer: its bytes may land in any order, and its key may be a standing one. */
    UCT_MD_MEM_FLAG_TRANSFER = UCS_BIT(25),
    /** Return UCS_ERR_NO_ELEM rather than pin anything. */
    UCT_MD_MEM_FLAG_IF_PINNED = UCS_BIT(26),
    /** Standing memory that is the library's own, so that no mistake of the user's can free it. */
    UCT_MD_MEM_FLAG_OWN = UCS_BIT(27)
};

/** See uct_md_traits(). */
enum {
    UCT_MD_TRAIT_NO_CACHE      = UCS_BIT(0), /**< Each registration pins its pages anew. */
    UCT_MD_TRAIT_ATOMICS       = UCS_BIT(1),
    UCT_MD_TRAIT_ATOMICS_AGREE = UCS_BIT(2) /**< With those of the CPU and of other devices. */
};

/** Sees a message that the peer has not begun. Returns true to withdraw it, false to stop. */
typedef bool (*uct_am_revoke_cb_t)(void *arg, uint8_t id, const void *data, size_t length);

enum {
    /** For a handler: the payload is already where uct_am_locate_cb_t said. */
    UCT_CB_PARAM_FLAG_PLACED = UCS_BIT(8),
    /** For am_bcopy: another send or a progress call follows, and this message may wait for it. */
    UCT_SEND_FLAG_MORE = UCS_BIT(8),
    /** For am_zcopy that needs no registration: copy what cannot leave at once, and finish. */
    UCT_SEND_FLAG_RELEASE = UCS_BIT(9),
    /** For am_bcopy where there are rails: take it with no room, and past pending requests. */
    UCT_SEND_FLAG_FORCE = UCS_BIT(10)
};

/** For am_bcopy: the flags' upper half, unless it is 0, is the most that the callback packs. */
#define UCT_SEND_BOUND_SHIFT 16

static inline unsigned uct_send_flag_bound(size_t length)
{
    return (length <= UINT16_MAX) ? (unsigned)(length << UCT_SEND_BOUND_SHIFT) : 0;
}

enum {
    /** A transport that could deliver inside the send call (self) waits for progress instead. */
    UCT_EXT_FLAG_DEFER = UCS_BIT(0),
    /**
     * A put_zcopy or get_zcopy that the kernel copies (cma), and that meets memory which it cannot
     * touch on either side, ends with UCS_ERR_INVALID_ADDR. Any part may have been copied. Nothing
     * is logged above the debug level, and the endpoint stays usable. A transfer that returned
     * UCS_INPROGRESS gives that status to its completion, or if it has none, to the next flush.
     */
    UCT_EXT_FLAG_SOFT_FAULT = UCS_BIT(1)
};

/** The user sets these once, between uct_iface_open() and the first send or progress call. */
typedef struct uct_ext_hooks {
    unsigned flags;         /**< UCT_EXT_FLAG_*. */
    uint32_t revocable_ids; /**< Bit map of the ids that uct_ep_am_revoke() may withdraw. */
    uct_source_closed_cb_t source_closed;
    uct_am_locate_cb_t locate;
    void *arg;                      /**< For each of the callbacks. */
    uct_am_located_cb_t located;    /**< May be NULL, even if locate is not. */
    uct_put_off_cb_t put_off;       /**< May be NULL. */
    uct_may_gather_cb_t may_gather; /**< NULL says yes. */
    uct_path_lost_cb_t path_lost;   /**< May be NULL, and then nothing can be salvaged. */
    uct_busy_cb_t busy;             /**< May be NULL. */
} uct_ext_hooks_t;

/** Each may be NULL. See the calls of the same names below. */
typedef struct uct_ext_ops {
    ucs_status_t (*ep_am_revoke)(uct_ep_h ep, uct_am_revoke_cb_t cb, void *arg);
    void (*ep_describe_path)(uct_ep_h ep, const uct_source_t *source, uct_path_info_t *info);
    void (*ep_nudge)(uct_ep_h ep);
    bool (*ep_peer_has_left)(uct_ep_h ep);
    void (*ep_set_patience)(uct_ep_h ep, uct_patience_t patience);
    void (*iface_nudge_drain)(uct_iface_h iface);
    bool (*source_is_closing)(uct_source_t *source);
    void (*source_refuse)(uct_iface_h iface, uct_source_t *source);
    const char *(*iface_why_unreachable)(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                         const uct_iface_addr_t *iface_addr);

    /* A transport with rails has all four. */
    unsigned (*ep_list_links)(uct_ep_h ep, uct_link_t links[UCT_MAX_LINKS]);
    ucs_status_t (*ep_open_rail)(uct_ep_h ep, const uct_link_t *link, uct_ep_h *rail_p);
    double (*ep_estimate)(uct_ep_h ep, size_t length);
    void (*source_pause)(uct_source_t *source, bool is_paused);

    /* One whose endpoints can be left for another has all these, and source_pause. */
    ucs_status_t (*ep_salvage)(uct_ep_h ep, uct_remnant_t **remnants_p, uint64_t *num_sent_p);
    uct_source_state_t (*source_state)(uct_source_t *source);
    void (*source_cut)(uct_source_t *source);
    bool (*iface_is_down)(uct_iface_h iface);
    size_t (*iface_backlog)(uct_iface_h iface);
    bool (*iface_is_like)(uct_iface_h iface, const uct_device_addr_t *dev_addr);

    size_t (*iface_count_connections)(uct_iface_h iface);
} uct_ext_ops_t;

/** Every interface starts with this. */
typedef struct uct_ext_iface {
    uct_iface_t super;
    const uct_ext_ops_t *ext_ops; /**< Never NULL. */
    uct_source_t *source;         /**< On entry to a message handler: who sent the message. */
    uct_ext_hooks_t hooks;
    /** In the error handler and source_closed: why the peer was given up or not found, or NULL. */
    const char *failure;
    ucs_status_t failure_status; /**< With that cause. */
    bool has_delivered; /**< In a rail's error handler: the peer's host has all that it sent. */
    /** put_zcopy and get_zcopy up to this size end inside the call, if none is in progress. */
    size_t max_sync_zcopy;
    int nudge_fd; /**< Readable after a peer's uct_ep_nudge(); -1 if the transport has none. */
    size_t
        max_unread; /**< In shared memory: no more of a long payload fits while the peer is away. */
} uct_ext_iface_t;

static inline uct_ext_iface_t *uct_ext_iface(uct_iface_h iface)
{
    return (uct_ext_iface_t *)iface;
}

/**
 * Take back messages with revocable ids, oldest first, so that the caller can do their work itself
 * when the peer is not polling. Each message is either handled by the peer or withdrawn, never
 * both, and the peer handles no revocable message of @a ep while @a cb runs. @a cb must not use
 * @a ep. Pending requests make no difference.
 *
 * @return UCS_OK if the handler of every revocable message that was not withdrawn has returned,
 *         UCS_INPROGRESS if @a cb stopped the walk, UCS_ERR_BUSY if the peer is in such a handler
 *         now, or UCS_ERR_UNSUPPORTED.
 */
static inline ucs_status_t uct_ep_am_revoke(uct_ep_h ep, uct_am_revoke_cb_t cb, void *arg)
{
    const uct_ext_ops_t *ops = uct_ext_iface(ep->iface)->ext_ops;

    return (ops->ep_am_revoke != NULL) ? ops->ep_am_revoke(ep, cb, arg) : UCS_ERR_UNSUPPORTED;
}

/**
 * Make the nudge_fd of the peer's interface readable, and do nothing else: its event descriptor
 * stays as it is, armed or not. Never blocks. Pending requests make no difference.
 */
static inline void uct_ep_nudge(uct_ep_h ep)
{
    const uct_ext_ops_t *ops = uct_ext_iface(ep->iface)->ext_ops;

    if (ops->ep_nudge != NULL) {
        ops->ep_nudge(ep);
    }
}

/**
 * Fill @a info if the transport knows the path of @a ep, or else that of @a source, which is from
 * the same peer and interface, or NULL.
 */
static inline void uct_ep_describe_path(uct_ep_h ep, const uct_source_t *source,
                                        uct_path_info_t *info)
{
    const uct_ext_ops_t *ops = uct_ext_iface(ep->iface)->ext_ops;

    if (ops->ep_describe_path != NULL) {
        ops->ep_describe_path(ep, source, info);
    }
}

/** Does nothing on a transport that has one time for all. */
static inline void uct_ep_set_patience(uct_ep_h ep, uct_patience_t patience)
{
    const uct_ext_ops_t *ops = uct_ext_iface(ep->iface)->ext_ops;

    if (ops->ep_set_patience != NULL) {
        ops->ep_set_patience(ep, patience);
    }
}

/** Forget the nudges so far. Any thread may call this, even while another uses @a iface. */
static inline void uct_iface_nudge_drain(uct_iface_h iface)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    if (ops->iface_nudge_drain != NULL) {
        ops->iface_nudge_drain(iface);
    }
}

/**
 * Whether the peer's interface is closed or its process is dead, even if progress has not reported
 * it yet. False if the transport cannot tell. It changes nothing, and may cost a system call.
 */
static inline bool uct_ep_peer_has_left(uct_ep_h ep)
{
    const uct_ext_ops_t *ops = uct_ext_iface(ep->iface)->ext_ops;

    return (ops->ep_peer_has_left != NULL) && ops->ep_peer_has_left(ep);
}

/**
 * Whether the remote endpoint has been cancelled or destroyed, even if messages remain. A false
 * answer means that what was read from the peer's memory before this call was read in time.
 */
static inline bool uct_source_is_closing(uct_iface_h iface, uct_source_t *source)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    return (ops->source_is_closing != NULL) && ops->source_is_closing(source);
}

/**
 * Make the remote endpoint fail with UCS_ERR_CONNECTION_RESET, so that it waits for no answer. This
 * needs no endpoint in the other direction. What it sends until then is still delivered.
 */
static inline void uct_source_refuse(uct_iface_h iface, uct_source_t *source)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    if (ops->source_refuse != NULL) {
        ops->source_refuse(iface, source);
    }
}

/** Lists the links to the peer, best first, and returns how many. 0 if there can be no rails. */
static inline unsigned uct_ep_list_links(uct_ep_h ep, uct_link_t links[UCT_MAX_LINKS])
{
    const uct_ext_ops_t *ops = uct_ext_iface(ep->iface)->ext_ops;

    return (ops->ep_list_links != NULL) ? ops->ep_list_links(ep, links) : 0;
}

/**
 * Make a rail: another endpoint to the same peer, which connects over one of those links or not at
 * all. It then keeps the rules of any endpoint, and so borrows another link while its own is down.
 */
static inline ucs_status_t uct_ep_open_rail(uct_ep_h ep, const uct_link_t *link, uct_ep_h *rail_p)
{
    return uct_ext_iface(ep->iface)->ext_ops->ep_open_rail(ep, link, rail_p);
}

/**
 * Seconds until the peer's host would have @a length more bytes, behind what is on its way and at
 * the speed measured so far. Infinite while there is no path, or it has all that it is trusted
 * with.
 */
static inline double uct_ep_estimate(uct_ep_h ep, size_t length)
{
    return uct_ext_iface(ep->iface)->ext_ops->ep_estimate(ep, length);
}

/**
 * Hold back the later messages of a source, from a handler of its own, or let them go from
 * anywhere. Its end and the loss of its peer wait too, unless it is a rail's. So may all that the
 * same interface sent afterwards: a pause must wait only for what was sent before those.
 */
static inline void uct_source_pause(uct_iface_h iface, uct_source_t *source, bool is_paused)
{
    uct_ext_iface(iface)->ext_ops->source_pause(source, is_paused);
}

static inline bool uct_iface_can_salvage(uct_iface_h iface)
{
    return uct_ext_iface(iface)->ext_ops->ep_salvage != NULL;
}

/**
 * Give up an endpoint so as to go on by another. Only uct_ep_destroy() may follow. The remnants are
 * the last of its @a num_sent_p messages, oldest first, and its flushes. Each earlier message will
 * reach its handler; these may or may not.
 *
 * @return UCS_ERR_UNSUPPORTED, with nothing changed, if a put or an atomic is in doubt as well.
 */
static inline ucs_status_t uct_ep_salvage(uct_ep_h ep, uct_remnant_t **remnants_p,
                                          uint64_t *num_sent_p)
{
    return uct_ext_iface(ep->iface)->ext_ops->ep_salvage(ep, remnants_p, num_sent_p);
}

/** The fate is known in the source_closed hook, and no sooner. */
static inline uct_source_state_t uct_source_state(uct_iface_h iface, uct_source_t *source)
{
    return uct_ext_iface(iface)->ext_ops->source_state(source);
}

/** Drop the later messages of a source, and do not report its end. */
static inline void uct_source_cut(uct_iface_h iface, uct_source_t *source)
{
    uct_ext_iface(iface)->ext_ops->source_cut(source);
}

/** Whether the device has said that the port is down. */
static inline bool uct_iface_is_down(uct_iface_h iface)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    return (ops->iface_is_down != NULL) && ops->iface_is_down(iface);
}

/** At most how many acknowledged messages, and other events, progress has yet to deliver. */
static inline size_t uct_iface_backlog(uct_iface_h iface)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    return (ops->iface_backlog != NULL) ? ops->iface_backlog(iface) : 0;
}

/** Whether a peer's port has the same place on its device as this one, as far as is known. */
static inline bool uct_iface_is_like(uct_iface_h iface, const uct_device_addr_t *dev_addr)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    return (ops->iface_is_like == NULL) || ops->iface_is_like(iface, dev_addr);
}

/** How many of the device's max_num_eps it holds, for endpoints that may be destroyed already. */
static inline size_t uct_iface_count_connections(uct_iface_h iface)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    return (ops->iface_count_connections != NULL) ? ops->iface_count_connections(iface) : 0;
}

/** After uct_iface_is_reachable() said no: the reason, as a constant phrase for a person. */
static inline const char *uct_iface_why_unreachable(uct_iface_h iface,
                                                    const uct_device_addr_t *dev_addr,
                                                    const uct_iface_addr_t *iface_addr)
{
    const uct_ext_ops_t *ops = uct_ext_iface(iface)->ext_ops;

    return (ops->iface_why_unreachable != NULL)
               ? ops->iface_why_unreachable(iface, dev_addr, iface_addr)
               : "the peer is out of its reach";
}

/**
 * Whether one interface of @a tl_name can serve several devices. If so, uct_iface_open() takes
 * their names joined by commas, and each endpoint finds a path that works.
 */
bool uct_md_tl_joins_devices(uct_md_h md, const char *tl_name);

/**
 * Keep a registration out of any cache, so that its key stops working with its last
 * uct_md_mem_dereg(). For memory that a peer may still believe it has a right to. With
 * UCT_MD_MEM_FLAG_TRANSFER it leaves a standing one alone, whose key outlives the transfer anyway.
 */
void uct_md_mem_retire(uct_md_h md, uct_mem_h memh, unsigned flags);

/** Memory of this process that others on its host can map as a whole. */
typedef struct {
    uint64_t serial; /**< Never 0, and never used again. A range that grows keeps it. */
    uint64_t address;
    uint64_t length;
} uct_shared_range_t;

/**
 * Whether a buffer lies in such a range: one that this kind of domain has allocated, or the shared
 * heap. If so, and @a key is not NULL, it also packs a key for uct_rkey_ptr() to the whole range.
 */
bool uct_md_find_shared(uct_md_h md, const void *address, size_t length, uct_shared_range_t *range,
                        void *key);

/** Have a registration outlast one more uct_md_mem_dereg(). False if the domain cannot. */
bool uct_md_mem_share(uct_md_h md, uct_mem_h memh);

/** UCT_MD_TRAIT_*. */
unsigned uct_md_traits(uct_md_h md);

/**
 * Whether an address from a peer is well formed for @a iface. The calls of uct.h take no lengths,
 * so they may be given only addresses that passed this check.
 */
bool uct_iface_address_is_valid(uct_iface_h iface, const uct_device_addr_t *dev_addr,
                                size_t dev_addr_length, const uct_iface_addr_t *iface_addr,
                                size_t iface_addr_length);

/** The two ends of a manager's endpoint. Each is left as it is if the manager does not know it. */
void uct_cm_ep_get_sockaddrs(uct_ep_h ep, struct sockaddr_storage *local,
                             struct sockaddr_storage *remote);

END_C_DECLS

#endif
