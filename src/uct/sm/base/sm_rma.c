/*
 * sm_rma.c - put, get and atomics as plain loads and stores.
 *
 * An endpoint to oneself may copy a buffer over itself, hence memmove.
 */
#include <uct/sm/base/sm_rma.h>

#include <uct/base/uct_iov.h>

#include <limits.h>
#include <stdatomic.h>

/* No buffer lies behind these two: they bound the time of one call, and the size of its list. */
#define UCT_SM_MAX_BCOPY (32 * 1024)
#define UCT_SM_MAX_IOV   16

#define UCT_SM_POST_OPS                                                                    \
    (UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_AND) | UCS_BIT(UCT_ATOMIC_OP_OR) | \
     UCS_BIT(UCT_ATOMIC_OP_XOR))
#define UCT_SM_FETCH_OPS \
    (UCT_SM_POST_OPS | UCS_BIT(UCT_ATOMIC_OP_SWAP) | UCS_BIT(UCT_ATOMIC_OP_CSWAP))

static inline void *uct_sm_pointer(uint64_t remote_addr, uct_rkey_t rkey)
{
    /* self needs no key, so its users may pass the invalid one. */
    return (void *)(uintptr_t)(remote_addr + ((rkey == UCT_INVALID_RKEY) ? 0 : rkey));
}

/* A put of one word is one store, so that a peer that polls the word never sees half of it. */
static inline void uct_sm_copy(void *dest, const void *src, size_t length)
{
    if (length == sizeof(uint64_t)) {
        memmove(dest, src, sizeof(uint64_t));
    } else if (length == sizeof(uint32_t)) {
        memmove(dest, src, sizeof(uint32_t));
    } else if (length != 0) {
        memmove(dest, src, length);
    }
}

static ucs_status_t uct_sm_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                     uint64_t remote_addr, uct_rkey_t rkey)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    uct_sm_copy(uct_sm_pointer(remote_addr, rkey), buffer, length);
    uct_iface_count_op(uct_base_iface(ep->iface), UCT_STAT_PUT, length);
    return UCS_OK;
}

static ssize_t uct_sm_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                                uint64_t remote_addr, uct_rkey_t rkey)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    size_t length = pack_cb(uct_sm_pointer(remote_addr, rkey), arg);
    uct_iface_count_op(uct_base_iface(ep->iface), UCT_STAT_PUT, length);
    return length;
}

static ucs_status_t uct_sm_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                     uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    size_t offset = 0;
    for (const uct_iov_t *end = iov + iovcnt; iov != end; offset += uct_iov_length(iov++)) {
        uct_sm_copy(uct_sm_pointer(remote_addr + offset, rkey), iov->buffer, uct_iov_length(iov));
    }
    uct_iface_count_op(uct_base_iface(ep->iface), UCT_STAT_PUT, offset);
    return UCS_OK;
}

static ucs_status_t uct_sm_get_short(uct_ep_h ep, void *buffer, unsigned length,
                                     uint64_t remote_addr, uct_rkey_t rkey)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    uct_sm_copy(buffer, uct_sm_pointer(remote_addr, rkey), length);
    uct_iface_count_op(uct_base_iface(ep->iface), UCT_STAT_GET, length);
    return UCS_OK;
}

static ucs_status_t uct_sm_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                     size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                     uct_completion_t *comp)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    uct_iface_count_op(uct_base_iface(ep->iface), UCT_STAT_GET, length);
    if (length != 0) {
        unpack_cb(arg, uct_sm_pointer(remote_addr, rkey), length);
    }
    return UCS_OK;
}

static ucs_status_t uct_sm_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                     uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    if (ucs_unlikely(uct_base_ep(ep)->gate != UCS_OK)) {
        return uct_base_ep(ep)->gate;
    }

    size_t offset = 0;
    for (const uct_iov_t *end = iov + iovcnt; iov != end; offset += uct_iov_length(iov++)) {
        uct_sm_copy(iov->buffer, uct_sm_pointer(remote_addr + offset, rkey), uct_iov_length(iov));
    }
    uct_iface_count_op(uct_base_iface(ep->iface), UCT_STAT_GET, offset);
    return UCS_OK;
}

static inline ucs_status_t uct_sm_atomic_begin(uct_ep_h ep, unsigned opcode, unsigned last_opcode)
{
    if (ucs_unlikely(opcode > last_opcode)) {
        return uct_ep_over_limit(ep, "atomic opcode", opcode, last_opcode);
    }

    uct_iface_count(uct_base_iface(ep->iface), UCT_STAT_ATOMIC, uct_base_ep(ep)->gate == UCS_OK);
    return uct_base_ep(ep)->gate;
}

/* Sequentially consistent, since runtimes build locks from them. */
#define UCT_SM_ATOMIC(_opcode, _word, _value)                             \
    (((_opcode) == UCT_ATOMIC_OP_ADD)   ? atomic_fetch_add(_word, _value) \
     : ((_opcode) == UCT_ATOMIC_OP_AND) ? atomic_fetch_and(_word, _value) \
     : ((_opcode) == UCT_ATOMIC_OP_OR)  ? atomic_fetch_or(_word, _value)  \
     : ((_opcode) == UCT_ATOMIC_OP_XOR) ? atomic_fetch_xor(_word, _value) \
                                        : atomic_exchange(_word, _value))

#define UCT_SM_DEFINE_ATOMICS(_bits, _type)                                                       \
    static ucs_status_t uct_sm_post##_bits(uct_ep_h ep, unsigned opcode, _type value,             \
                                           uint64_t remote_addr, uct_rkey_t rkey)                 \
    {                                                                                             \
        _Atomic _type *word = uct_sm_pointer(remote_addr, rkey);                                  \
        ucs_status_t status = uct_sm_atomic_begin(ep, opcode, UCT_ATOMIC_OP_XOR);                 \
        if (ucs_likely(status == UCS_OK)) {                                                       \
            (void)UCT_SM_ATOMIC(opcode, word, value);                                             \
        }                                                                                         \
        return status;                                                                            \
    }                                                                                             \
                                                                                                  \
    static ucs_status_t uct_sm_fetch##_bits(uct_ep_h ep, unsigned opcode, _type value,            \
                                            _type *result, uint64_t remote_addr, uct_rkey_t rkey, \
                                            uct_completion_t *comp)                               \
    {                                                                                             \
        _Atomic _type *word = uct_sm_pointer(remote_addr, rkey);                                  \
        ucs_status_t status = uct_sm_atomic_begin(ep, opcode, UCT_ATOMIC_OP_SWAP);                \
        if (ucs_likely(status == UCS_OK)) {                                                       \
            *result = UCT_SM_ATOMIC(opcode, word, value);                                         \
        }                                                                                         \
        return status;                                                                            \
    }                                                                                             \
                                                                                                  \
    static ucs_status_t uct_sm_cswap##_bits(uct_ep_h ep, _type compare, _type swap,               \
                                            uint64_t remote_addr, uct_rkey_t rkey, _type *result, \
                                            uct_completion_t *comp)                               \
    {                                                                                             \
        _Atomic _type *word = uct_sm_pointer(remote_addr, rkey);                                  \
        ucs_status_t status = uct_sm_atomic_begin(ep, UCT_ATOMIC_OP_CSWAP, UCT_ATOMIC_OP_CSWAP);  \
        if (ucs_likely(status == UCS_OK)) {                                                       \
            atomic_compare_exchange_strong(word, &compare, swap);                                 \
            *result = compare;                                                                    \
        }                                                                                         \
        return status;                                                                            \
    }

UCT_SM_DEFINE_ATOMICS(32, uint32_t)
UCT_SM_DEFINE_ATOMICS(64, uint64_t)

void uct_sm_rma_install(uct_base_iface_t *iface)
{
    uct_iface_ops_t *ops = &iface->super.super.ops;

    ops->ep_put_short      = uct_sm_put_short;
    ops->ep_put_bcopy      = uct_sm_put_bcopy;
    ops->ep_put_zcopy      = uct_sm_put_zcopy;
    ops->ep_get_short      = uct_sm_get_short;
    ops->ep_get_bcopy      = uct_sm_get_bcopy;
    ops->ep_get_zcopy      = uct_sm_get_zcopy;
    ops->ep_atomic32_post  = uct_sm_post32;
    ops->ep_atomic64_post  = uct_sm_post64;
    ops->ep_atomic32_fetch = uct_sm_fetch32;
    ops->ep_atomic64_fetch = uct_sm_fetch64;
    ops->ep_atomic_cswap32 = uct_sm_cswap32;
    ops->ep_atomic_cswap64 = uct_sm_cswap64;

    iface->super.max_sync_zcopy = SIZE_MAX;
}

void uct_sm_rma_query(uct_iface_attr_t *attr)
{
    attr->cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY |
                       UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_SHORT |
                       UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                       UCT_IFACE_FLAG_ATOMIC_CPU;

    attr->cap.put.max_short = attr->cap.get.max_short = UINT_MAX;
    attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = UCT_SM_MAX_BCOPY;
    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.get.max_iov = UCT_SM_MAX_IOV;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;
    attr->cap.atomic32.op_flags = attr->cap.atomic64.op_flags = UCT_SM_POST_OPS;
    attr->cap.atomic32.fop_flags = attr->cap.atomic64.fop_flags = UCT_SM_FETCH_OPS;
}

ucs_status_t uct_sm_rkey_ptr(uct_component_h component, const uct_rkey_bundle_t *bundle,
                             uint64_t remote_addr, void **addr_p)
{
    *addr_p = uct_sm_pointer(remote_addr, bundle->rkey);
    return UCS_OK;
}
