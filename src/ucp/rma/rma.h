/*
 * rma.h - put, get and atomics, and the flushes and fences that order them.
 *
 * An operation takes one of three paths, fixed when its key was unpacked: loads and stores on
 * mapped memory, RDMA on the lane, or messages that the target carries out. Atomics are always the
 * CPU's, on mapped memory or at the target, so all that hit one word agree with each other.
 */
#ifndef UCP_RMA_H
#define UCP_RMA_H

#include <ucp/base/ep.h>

/* The kinds in flight that an operation of this kind cannot pass. Mapped memory's kind is 0. */
static inline bool ucp_rma_must_wait(const ucp_ep_t *ep, unsigned kind)
{
    /* The target takes messages in order, so a get is behind the writes before it. */
    return ep->rma.fenced & ~((kind == UCP_RMA_READS) ? UCP_RMA_WRITES : kind);
}

/*
 * Call before a write. Open MPI builds MPI_Get_accumulate from a get, a put and an atomic with no
 * fence between them, so a get must read before a later write lands.
 */
static inline void ucp_rma_order_write(ucp_ep_t *ep, uint64_t start, uint64_t end)
{
    if (ucs_unlikely(ep->rma.num_gets > 0) && (start < ep->rma.gets_end) &&
        (end > ep->rma.gets_start)) {
        ep->rma.fenced |= UCP_RMA_READS;
    }
}

/* Whether every operation issued so far is known to be complete. */
static inline bool ucp_rma_is_quiet(const ucp_ep_t *ep)
{
    return ucs_list_is_empty(&ep->rma.issued) && !ep->rma.needs_ping && !ep->rma.needs_flush &&
           (ep->rma.pongs == ep->rma.pings);
}

/* Records an emulated put or atomic that has entered the lane. */
static inline void ucp_rma_note_write(ucp_ep_t *ep)
{
    ep->rma.needs_ping   = true;
    ep->rma.has_writes   = true;
    ep->rma.peer_is_away = false;
    ep->rma.in_flight |= UCP_RMA_WRITES;
    ucp_ep_set_active(ep);
}

static inline void ucp_rma_note_native(ucp_ep_t *ep)
{
    ep->rma.needs_flush = true;
    ep->rma.in_flight |= UCP_RMA_NATIVE;
    ucp_ep_set_active(ep);
}

/* order.c. Runs a request now, or when the fences before it allow; drops a reference after. */
void ucp_rma_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind);

/* The same for a get. */
void ucp_rma_start_get(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind);

/* The same for an operation on mapped memory, whose one step finds the key in req->rkey. */
void ucp_rma_start_mapped(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_rkey_t *rkey);
void ucp_rma_fence(ucp_ep_t *ep);
unsigned ucp_rma_service(ucp_ep_t *ep);
void ucp_rma_purge(ucp_ep_t *ep);

/* flush.c. Works towards ucp_rma_is_quiet(), with a flush of the library's own if need be. */
void ucp_flush_settle(ucp_ep_t *ep);

/* Completes the flushes that have nothing left before them. */
unsigned ucp_flush_advance(ucp_ep_t *ep);
void ucp_flush_issue(ucp_request_t *req);

/* Whether the user has a flush outstanding, which only the peer's answer may end. */
bool ucp_flush_is_awaited(const ucp_ep_t *ep);
bool ucp_flush_is_flush(const ucp_request_t *req);
void ucp_rma_on_pong_count(ucp_ep_t *ep, const void *count);
ucp_msg_handler_t ucp_flush_on_ping, ucp_flush_on_pong, ucp_flush_on_failed;

/* native.c: steps of RDMA. */
ucs_status_t ucp_native_put_step(ucp_request_t *req);
ucs_status_t ucp_native_get_step(ucp_request_t *req);

/* target.c: the target's side of emulation. */
ucp_msg_handler_t ucp_target_on_put, ucp_target_on_get, ucp_target_on_get_write,
    ucp_target_on_atomic;
ucp_msg_locator_t ucp_target_locate;

/* atomic.c. Applies an operation to a word of 4 or 8 bytes, and stores its old value at result. */
void ucp_atomic_apply(void *word, ucp_atomic_op_t opcode, size_t size, uint64_t value,
                      uint64_t compare, void *result);

/* rma.c. Logs and returns the error if the key does not allow the access. */
ucs_status_t ucp_rma_check_range(const ucp_rkey_t *rkey, size_t allowed, uint64_t address,
                                 size_t length);

static inline char *ucp_rma_mapped(const ucp_rkey_t *rkey, uint64_t address)
{
    return rkey->mapped + (address - rkey->address);
}

#endif
