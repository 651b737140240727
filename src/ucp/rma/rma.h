/*
 * rma.h - put, get and atomics, and the flushes and fences that order them.
 *
 * An operation takes one of three paths: loads and stores on mapped memory, RDMA on the lane, or
 * messages that the target carries out. A card does an atomic only if the region's key allows it,
 * so all that hit one word agree with each other.
 */
#ifndef UCP_RMA_H
#define UCP_RMA_H

#include <ucp/link/link.h>

/* order.c. Call the first after anything changes that the endpoint's shortcuts depend on. */
void ucp_rma_update(ucp_ep_t *ep);
void ucp_rma_note_first(ucp_ep_t *ep, unsigned kind);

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
        ucp_rma_update(ep);
    }
}

/* Whether every operation issued so far is known to be complete. */
static inline bool ucp_rma_is_quiet(const ucp_ep_t *ep)
{
    return ucs_list_is_empty(&ep->rma.issued) && !ep->rma.needs_ping && !ep->rma.needs_flush &&
           (ep->rma.pongs == ep->rma.pings);
}

/* Whether a call may use mapped memory without holding the worker. False for a tombstone. */
static UCS_F_ALWAYS_INLINE bool ucp_rma_has_shortcut(const ucp_ep_t *ep, uint64_t feature)
{
    /* Relaxed: only the caller's own earlier calls can have given it something to wait for. */
    return atomic_load_explicit(&ep->rma.shortcuts, memory_order_relaxed) & feature;
}

/* Records that an operation of this kind has been issued. */
static inline void ucp_rma_note(ucp_ep_t *ep, unsigned kind)
{
    if (ucs_unlikely(!(ep->rma.in_flight & ep->rma.unfenced & kind))) {
        ucp_rma_note_first(ep, kind);
    }
}

/* Records an emulated put or atomic that has entered the lane. */
static inline void ucp_rma_note_write(ucp_ep_t *ep)
{
    ep->rma.needs_ping  = true;
    ep->rma.has_writes  = true;
    ep->rma.goes_direct = false;
    ucp_rma_note(ep, UCP_RMA_WRITES);
}

static inline void ucp_rma_note_native(ucp_ep_t *ep)
{
    ep->rma.needs_flush = true;
    ucp_rma_note(ep, UCP_RMA_NATIVE);
}

/* The oldest unfinished request, or NULL. */
static inline ucp_request_t *ucp_rma_oldest(const ucp_ep_t *ep)
{
    return ucs_list_is_empty(&ep->rma.issued)
               ? NULL
               : ucs_list_head(&ep->rma.issued, ucp_request_t, rma.link);
}

/* order.c */
void ucp_rma_init_worker(ucp_worker_t *worker);
void ucp_rma_init(ucp_ep_t *ep);

/* Runs a request now, or when the fences before it allow; drops a reference after. */
void ucp_rma_start(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind);

/* The same for a get. */
void ucp_rma_start_get(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, unsigned kind);

/* The same for an operation on mapped memory, whose one step finds the key in the request. */
void ucp_rma_start_mapped(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_rkey_t *rkey);
void ucp_rma_start_mapped_get(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step, ucp_rkey_t *rkey);

/* Takes on an emulated get whose step has been taken already, and drops a reference. */
void ucp_rma_note_asked(ucp_ep_t *ep, ucp_request_t *req, ucp_step_t step);

/* From now on, the endpoint's gets return a request, and run in the next progress call. */
void ucp_rma_defer_gets(ucp_ep_t *ep);
void ucp_rma_fence(ucp_ep_t *ep);

/* Once everything is complete, no fence has anything to wait for. */
void ucp_rma_forget_fences(ucp_ep_t *ep);

/* Asks for service if a flush or a delayed operation may now be able to go on. */
void ucp_rma_wake(ucp_ep_t *ep);
unsigned ucp_rma_service(ucp_ep_t *ep);

/* Ends what a dead endpoint has delayed, and its flushes. */
void ucp_rma_purge(ucp_ep_t *ep);

/* flush.c. Works towards ucp_rma_is_quiet(), with a flush of the library's own if need be. */
void ucp_flush_settle(ucp_ep_t *ep);

/* Completes the flushes that have nothing left before them. */
unsigned ucp_flush_advance(ucp_ep_t *ep);
void ucp_flush_issue(ucp_request_t *req);

/* Stops waiting to hear that writes have landed, unless a flush of the user's has to know. */
void ucp_flush_give_up(ucp_ep_t *ep);

/* Before a dead endpoint's requests are ended: remembers whether a flush has anything to report. */
void ucp_flush_note_end(ucp_ep_t *ep);
bool ucp_flush_is_flush(const ucp_request_t *req);
void ucp_flush_note_pong(ucp_ep_t *ep, const void *count);
ucp_msg_handler_t ucp_flush_on_ping, ucp_flush_on_pong, ucp_flush_on_failed;

/* takeover.c. Whether a put or a get is to use the copy lane now. */
bool ucp_takeover_goes_direct(ucp_ep_t *ep, bool is_wanted);

/* For a peer that is late. Returns false if the peer itself has to act. */
bool ucp_takeover_run(ucp_ep_t *ep);
ucp_msg_revoker_t ucp_takeover_revoke_put, ucp_takeover_revoke_ping;

/* native.c. Keeps an entry of a packed key, if it is for a card that the endpoint could reach. */
void ucp_native_add_key(ucp_rkey_t *rkey, const ucp_ep_t *ep, const ucp_rkey_entry_hdr_t *entry);
void ucp_native_release_keys(ucp_rkey_t *rkey);

/* The key for the endpoint's lane, or NULL. After that has moved, it puts a fence. */
const ucp_card_key_t *ucp_native_key(ucp_ep_t *ep, const ucp_rkey_t *rkey);

static inline void ucp_native_use(ucp_request_t *req, const ucp_ep_t *ep, const ucp_card_key_t *key)
{
    req->rma.native_key = key->bundle.rkey;
    req->rma.num_moves  = ep->link.num_moves;
}

/* After any move, even one back to RDMA: those before it in the queue may have gone by messages. */
static inline bool ucp_native_is_stale(const ucp_request_t *req)
{
    return req->rma.num_moves != req->ep->link.num_moves;
}

/* card_atomic.c. Sets the key if the card is to do it. Logs an error. */
ucs_status_t ucp_card_atomic_choose(ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_atomic_op_t opcode,
                                    const ucp_card_key_t **key_p);

/* The first steps of operations, by messages and by RDMA. */
ucs_status_t ucp_put_emulated_step(ucp_request_t *req);
ucs_status_t ucp_get_emulated_step(ucp_request_t *req);
ucs_status_t ucp_atomic_emulated_step(ucp_request_t *req);
ucs_status_t ucp_card_atomic_step(ucp_request_t *req);
ucs_status_t ucp_native_put_step(ucp_request_t *req);
ucs_status_t ucp_native_get_step(ucp_request_t *req);

/* target.c: the target's side of emulation. */
ucp_msg_handler_t ucp_target_on_put, ucp_target_on_get, ucp_target_on_get_write,
    ucp_target_on_atomic;

/* The region stays pinned until the worker's guard is cleared. */
ucp_msg_locator_t ucp_target_locate;

/* atomic.c. Applies an operation to a word of 4 or 8 bytes, and stores its old value at result. */
void ucp_atomic_apply(void *word, ucp_atomic_op_t opcode, size_t size, uint64_t value,
                      uint64_t compare, void *result);

/* A heap stays mapped when its region is gone, and has other blocks at that address by then. */
static UCS_F_ALWAYS_INLINE bool ucp_rkey_is_stale(const ucp_rkey_t *rkey)
{
    /* Relaxed: an unmap that the access does not follow by other means may overlap it anyway. */
    return (rkey->mapped_witness != NULL) &&
           (atomic_load_explicit(rkey->mapped_witness, memory_order_relaxed) != rkey->region);
}

/* rkey.c. Makes this the endpoint's heap_key, or drops that for NULL. */
void ucp_rkey_keep(ucp_ep_t *ep, ucp_rkey_t *rkey);

/* rma.c. Logs and returns the error if the key does not allow the access. */
ucs_status_t ucp_rma_check_range(const ucp_rkey_t *rkey, size_t allowed, uint64_t address,
                                 size_t length);

/* sgl.c. A put or get whose datatype is a scatter-gather list. The worker is held. */
ucs_status_ptr_t ucp_sgl_request(ucp_ep_t *ep, const ucp_dt_local_sgl_t *local, size_t count,
                                 const ucp_request_param_t *param, ucp_dt_direction_t direction);

static inline char *ucp_rma_mapped(const ucp_rkey_t *rkey, uint64_t address)
{
    return rkey->mapped + (address - rkey->address);
}

#endif
