/*
 * tag.h - tag matching in hardware, which no transport of Weft offers.
 *
 * Every call here returns UCS_ERR_UNSUPPORTED. They exist so that programs which test the
 * UCT_IFACE_FLAG_TAG_* bits first still compile. UCP matches tags in software.
 */

#ifndef UCT_API_TAG_H
#define UCT_API_TAG_H

#include <uct/api/tl.h>

BEGIN_C_DECLS

/** Flags of uct_tag_context::rndv_cb. */
enum {
    UCT_TAG_RECV_CB_INLINE_DATA = UCS_BIT(0) /**< The header is not in the posted buffer */
};

/** A receive that is posted to the device. */
struct uct_tag_context {
    /** A message has matched it */
    void (*tag_consumed_cb)(uct_tag_context_t *self);

    /** The data has arrived, or the receive has failed */
    void (*completed_cb)(uct_tag_context_t *self, uct_tag_t stag, uint64_t imm, size_t length,
                         void *inline_data, ucs_status_t status);

    /** It matched a rendezvous that software must carry out */
    void (*rndv_cb)(uct_tag_context_t *self, uct_tag_t stag, const void *header,
                    unsigned header_length, ucs_status_t status, unsigned flags);

    char priv[UCT_TAG_PRIV_LEN]; /**< The transport's */
};

/** Unsupported: a small tagged send. */
static inline ucs_status_t uct_ep_tag_eager_short(uct_ep_h ep, uct_tag_t tag, const void *data,
                                                  size_t length)
{
    return ep->iface->ops.ep_tag_eager_short(ep, tag, data, length);
}

/** Unsupported: a tagged send through a pack callback. */
static inline ssize_t uct_ep_tag_eager_bcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm,
                                             uct_pack_callback_t pack_cb, void *arg, unsigned flags)
{
    return ep->iface->ops.ep_tag_eager_bcopy(ep, tag, imm, pack_cb, arg, flags);
}

/** Unsupported: a tagged send from registered memory. */
static inline ucs_status_t uct_ep_tag_eager_zcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm,
                                                  const uct_iov_t *iov, size_t iovcnt,
                                                  unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_tag_eager_zcopy(ep, tag, imm, iov, iovcnt, flags, comp);
}

/** Unsupported: a rendezvous that the devices carry out. Returns an error pointer. */
static inline ucs_status_ptr_t uct_ep_tag_rndv_zcopy(uct_ep_h ep, uct_tag_t tag, const void *header,
                                                     unsigned header_length, const uct_iov_t *iov,
                                                     size_t iovcnt, unsigned flags,
                                                     uct_completion_t *comp)
{
    return ep->iface->ops.ep_tag_rndv_zcopy(ep, tag, header, header_length, iov, iovcnt, flags,
                                            comp);
}

/** Unsupported: withdrawing such a rendezvous. */
static inline ucs_status_t uct_ep_tag_rndv_cancel(uct_ep_h ep, void *op)
{
    return ep->iface->ops.ep_tag_rndv_cancel(ep, op);
}

/** Unsupported: announcing a rendezvous that software carries out. */
static inline ucs_status_t uct_ep_tag_rndv_request(uct_ep_h ep, uct_tag_t tag, const void *header,
                                                   unsigned header_length, unsigned flags)
{
    return ep->iface->ops.ep_tag_rndv_request(ep, tag, header, header_length, flags);
}

/** Unsupported: posting a receive to the device. */
static inline ucs_status_t uct_iface_tag_recv_zcopy(uct_iface_h iface, uct_tag_t tag,
                                                    uct_tag_t tag_mask, const uct_iov_t *iov,
                                                    size_t iovcnt, uct_tag_context_t *ctx)
{
    return iface->ops.iface_tag_recv_zcopy(iface, tag, tag_mask, iov, iovcnt, ctx);
}

/** Unsupported: withdrawing such a receive. */
static inline ucs_status_t uct_iface_tag_recv_cancel(uct_iface_h iface, uct_tag_context_t *ctx,
                                                     int force)
{
    return iface->ops.iface_tag_recv_cancel(iface, ctx, force);
}

END_C_DECLS

#endif
