/*
 * uct_ep.h - the base of every endpoint: its pending queue and its failure.
 *
 * One byte, the gate, says whether a send may start. It is shut while requests are queued, so that
 * a new send cannot pass them, and opens for the length of each one's callback. Failure shuts it
 * for good. Every send, and a flush that does not cancel, begins by returning a gate that is shut.
 */
#ifndef UCT_EP_H
#define UCT_EP_H

#include <uct/base/uct_iface.h>

BEGIN_C_DECLS

struct uct_base_ep {
    uct_ep_t super;
    ucs_status_t gate; /**< UCS_OK, UCS_ERR_NO_RESOURCE, or the error that ended the endpoint. */
    bool turn_is_over; /**< Its request ran out of resources in the dispatch that is under way. */
    int report_id;     /**< The one-shot callback that will report the failure. */
    ucs_arbiter_group_t pending;
};

static inline uct_base_ep_t *uct_base_ep(uct_ep_h ep)
{
    return (uct_base_ep_t *)ep;
}

static inline bool uct_base_ep_is_failed(const uct_base_ep_t *ep)
{
    return (ep->gate != UCS_OK) && (ep->gate != UCS_ERR_NO_RESOURCE);
}

/**
 * Whether a send on @a ep now would be a new one, and not the turn of a pending request. A
 * transport refuses such a send if it would take a resource that another endpoint's requests are
 * waiting for.
 */
static inline bool uct_base_ep_is_out_of_turn(const uct_base_ep_t *ep)
{
    return (ep->gate == UCS_OK) && (uct_base_iface(ep->super.iface)->dispatching != ep);
}

/**
 * The constructor cannot fail. The destructor warns of requests that the user did not purge, and
 * drops a failure that is not reported yet.
 */
UCS_CLASS_DECLARE(uct_base_ep_t, uct_base_iface_t *iface);

/**
 * Shut the gate with @a status and call the error handler, which may destroy @a ep. Call it from
 * progress. It does nothing the second time. Pending requests stay until the user purges them.
 */
void uct_base_ep_fail(uct_base_ep_t *ep, ucs_status_t status);

/** The same from inside a send: the gate shuts now, and the handler runs in the next progress. */
void uct_base_ep_fail_later(uct_base_ep_t *ep, ucs_status_t status);

/** Returns UCS_ERR_BUSY, and queues nothing, if the gate is open and ep_can_send says yes. */
ucs_status_t uct_base_ep_pending_add(uct_ep_h ep, uct_pending_req_t *req, unsigned flags);

void uct_base_ep_pending_purge(uct_ep_h ep, uct_pending_purge_callback_t cb, void *arg);

static inline bool uct_iface_has_pending(uct_base_iface_t *iface)
{
    return !ucs_arbiter_is_empty(&iface->pending);
}

/**
 * Run pending requests, endpoints in turn, for as long as ep_can_send allows. A request leaves the
 * queue when it returns UCS_OK; UCS_INPROGRESS means that it advanced and wants another turn. An
 * endpoint that has had a turn goes behind those that have not, whatever its request returned. Call
 * it from progress if uct_iface_has_pending().
 *
 * @return How many times a request advanced.
 */
unsigned uct_iface_dispatch_pending(uct_base_iface_t *iface);

/** Logs that @a what was given more than it takes, and returns UCS_ERR_INVALID_PARAM. */
ucs_status_t uct_ep_over_limit(uct_ep_h ep, const char *what, size_t value, size_t limit)
    __attribute__((cold));

/** What a send returns before it looks for resources: a shut gate, or a bad id or length. */
static UCS_F_ALWAYS_INLINE ucs_status_t uct_ep_check_am(uct_ep_h ep, uint8_t id, size_t length,
                                                        size_t max_length)
{
    if (ucs_unlikely(id >= UCT_AM_ID_MAX)) {
        return uct_ep_over_limit(ep, "active message id", id, UCT_AM_ID_MAX - 1);
    }
    if (ucs_unlikely(length > max_length)) {
        return uct_ep_over_limit(ep, "active message length", length, max_length);
    }
    return uct_base_ep(ep)->gate;
}

END_C_DECLS

#endif
