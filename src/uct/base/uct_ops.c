/*
 * uct_ops.c - stand-ins for the operations that a transport lacks.
 *
 * The inline calls of uct.h jump through the table without looking, so no slot may stay NULL. One
 * stand-in serves every slot of its return type, since the caller cleans up the arguments.
 */
#include <uct/base/uct_iface.h>

#define UCT_FILL(_slot, _func) ((_slot) = (_slot) ?: (__typeof__(_slot))(void (*)(void))(_func))

static ucs_status_t uct_unsupported(void)
{
    return UCS_ERR_UNSUPPORTED;
}

static ssize_t uct_unsupported_length(void)
{
    return UCS_ERR_UNSUPPORTED;
}

static ucs_status_ptr_t uct_unsupported_pointer(void)
{
    return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
}

static unsigned uct_zero(void)
{
    return 0;
}

static void uct_nothing(void)
{
}

void uct_iface_ops_fill(uct_iface_ops_t *ops)
{
    UCT_FILL(ops->ep_put_short, uct_unsupported);
    UCT_FILL(ops->ep_put_zcopy, uct_unsupported);
    UCT_FILL(ops->ep_get_short, uct_unsupported);
    UCT_FILL(ops->ep_get_bcopy, uct_unsupported);
    UCT_FILL(ops->ep_get_zcopy, uct_unsupported);
    UCT_FILL(ops->ep_am_short, uct_unsupported);
    UCT_FILL(ops->ep_am_short_iov, uct_unsupported);
    UCT_FILL(ops->ep_am_zcopy, uct_unsupported);
    UCT_FILL(ops->ep_atomic_cswap64, uct_unsupported);
    UCT_FILL(ops->ep_atomic_cswap32, uct_unsupported);
    UCT_FILL(ops->ep_atomic32_post, uct_unsupported);
    UCT_FILL(ops->ep_atomic64_post, uct_unsupported);
    UCT_FILL(ops->ep_atomic32_fetch, uct_unsupported);
    UCT_FILL(ops->ep_atomic64_fetch, uct_unsupported);
    UCT_FILL(ops->ep_tag_eager_short, uct_unsupported);
    UCT_FILL(ops->ep_tag_eager_zcopy, uct_unsupported);
    UCT_FILL(ops->ep_tag_rndv_cancel, uct_unsupported);
    UCT_FILL(ops->ep_tag_rndv_request, uct_unsupported);
    UCT_FILL(ops->iface_tag_recv_zcopy, uct_unsupported);
    UCT_FILL(ops->iface_tag_recv_cancel, uct_unsupported);
    UCT_FILL(ops->ep_pending_add, uct_unsupported);
    UCT_FILL(ops->ep_flush, uct_unsupported);
    UCT_FILL(ops->ep_fence, uct_unsupported);
    UCT_FILL(ops->ep_check, uct_unsupported);
    UCT_FILL(ops->ep_create, uct_unsupported);
    UCT_FILL(ops->ep_connect, uct_unsupported);
    UCT_FILL(ops->ep_disconnect, uct_unsupported);
    UCT_FILL(ops->cm_ep_conn_notify, uct_unsupported);
    UCT_FILL(ops->ep_get_address, uct_unsupported);
    UCT_FILL(ops->ep_connect_to_ep, uct_unsupported);
    UCT_FILL(ops->iface_accept, uct_unsupported);
    UCT_FILL(ops->iface_reject, uct_unsupported);
    UCT_FILL(ops->iface_flush, uct_unsupported);
    UCT_FILL(ops->iface_fence, uct_unsupported);
    UCT_FILL(ops->iface_event_fd_get, uct_unsupported);
    UCT_FILL(ops->iface_event_arm, uct_unsupported);
    UCT_FILL(ops->iface_query, uct_unsupported);
    UCT_FILL(ops->iface_get_device_address, uct_unsupported);
    UCT_FILL(ops->iface_get_address, uct_unsupported);

    UCT_FILL(ops->ep_put_bcopy, uct_unsupported_length);
    UCT_FILL(ops->ep_am_bcopy, uct_unsupported_length);
    UCT_FILL(ops->ep_tag_eager_bcopy, uct_unsupported_length);

    UCT_FILL(ops->ep_tag_rndv_zcopy, uct_unsupported_pointer);

    UCT_FILL(ops->iface_progress, uct_zero);
    UCT_FILL(ops->iface_is_reachable, uct_zero);

    UCT_FILL(ops->ep_pending_purge, uct_nothing);
    UCT_FILL(ops->ep_destroy, uct_nothing);
    UCT_FILL(ops->iface_progress_enable, uct_nothing);
    UCT_FILL(ops->iface_progress_disable, uct_nothing);
    UCT_FILL(ops->iface_close, uct_nothing);
}
