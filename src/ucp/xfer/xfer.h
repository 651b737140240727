/*
 * xfer.h - moving a payload that waits at its sender: a rendezvous, or an emulated get.
 *
 * The sender makes an offer, and the receiver runs a transfer, whose plan (plan.h) hands ranges of
 * the payload to movers. Pushes and writes need a sender that polls. If it falls silent the
 * receiver reads what is missing: bytes that are pushed late are dropped, and a request to write is
 * taken back before it is begun.
 */
#ifndef UCP_XFER_H
#define UCP_XFER_H

#include <ucp/link/send.h>
#include <ucp/xfer/plan.h>
#include <ucp/xfer/share.h>

#define UCP_OFFER_MAX 128UL /* a ucp_offer_hdr_t and its keys */

void ucp_xfer_init(ucp_ep_t *ep);

/* Before a dead endpoint's lane goes: stops the peer from writing into its requests' buffers. */
void ucp_xfer_withdraw(ucp_ep_t *ep);

/* After it has gone: ends every request that waits for a reply, unless the peer may still write. */
void ucp_xfer_purge(ucp_ep_t *ep);

/* Ends those too, once the peer's lane has ended. */
void ucp_xfer_release_orphans(ucp_ep_t *ep);

void ucp_xfer_cleanup(ucp_ep_t *ep);
void ucp_xfer_cleanup_worker(ucp_worker_t *worker);

static inline bool ucp_xfer_has(const ucp_ep_t *ep, ucp_transfer_state_t state)
{
    return !ucs_list_is_empty(&ep->xfer.transfers[state]);
}

/* offer.c, the sender's side. Readies a send that may become an offer; it ends in the second. */
static inline void ucp_offer_init(ucp_request_t *req)
{
    req->offer.is_remote   = false;
    req->offer.is_local    = false;
    req->offer.is_hurried  = false;
    req->offer.is_outside  = false;
    req->offer.num_keys    = 0;
    req->offer.owed_serial = 0;
}

void ucp_offer_finish(uct_completion_t *comp);

/* Makes the request wait for the receiver. It may be repeated while the lane is full. */
ucs_status_t ucp_offer_pack(ucp_request_t *req, void *offer, size_t *size_p);

/*
 * Directly after a tagged offer on one host: sends the first piece unasked, if the last offer was
 * asked for at once. That hides the round trip. A receiver that is not ready for it drops it.
 */
void ucp_offer_send_head_start(ucp_request_t *req);

/* Records that an offer stands for an eager message, which a flush has to cover. */
void ucp_offer_owe(ucp_request_t *req);

/* Records that its sender waits for an offer, so a peer that is not polling is to be nudged. */
void ucp_offer_hurry(ucp_request_t *req);

/* The note of an offer of this size, or NULL. */
static inline const ucp_offer_note_t *ucp_offer_note(const ucp_offer_hdr_t *offer, size_t size)
{
    const ucp_offer_note_t *note = (const void *)(offer + 1);

    return ((size == sizeof(*offer) + sizeof(*note)) && (note->mark == UCP_OFFER_NOTE)) ? note
                                                                                        : NULL;
}

/* Asks the peer to fetch every owed offer. Returns the number to pass to the call below. */
uint64_t ucp_offer_claim_owed(ucp_ep_t *ep);
bool ucp_offer_is_paid(const ucp_ep_t *ep, uint64_t claim);

static inline bool ucp_offer_has_owed(const ucp_ep_t *ep)
{
    return !ucs_list_is_empty(&ep->xfer.owed);
}

ucp_msg_handler_t ucp_offer_on_push, ucp_offer_on_write, ucp_offer_on_done;

/*
 * transfer.c, the receiver's side. Receives an offer, and drops a reference at the end. ep is NULL
 * if it is gone. is_prompt says that this is the handler of a tagged offer.
 */
void ucp_transfer_accept(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                         size_t size, bool is_prompt);

/* A tagged offer has come, so no head start of an earlier one will. */
static inline void ucp_transfer_forget_head_start(ucp_ep_t *ep)
{
    ep->xfer.prompt_id = 0;
}

/* Makes a get or a fetching atomic wait for its bytes. One of the next two calls follows. */
ucs_status_t ucp_transfer_open(ucp_request_t *req, ucp_origin_t origin, uint64_t region,
                               uint64_t address, uint64_t witness);

/* The caller has asked the peer to push it all. */
void ucp_transfer_expect_push(ucp_request_t *req);

/* Starts the movers of a way, or changes over to them. */
void ucp_transfer_run(ucp_request_t *req, ucp_way_t way);

/* Call after the plan has changed: starts movers, files the request, or ends it. */
void ucp_transfer_advance(ucp_request_t *req);
void ucp_transfer_end(ucp_request_t *req, ucs_status_t status);

/* Starts the offers that were held back, oldest first, as far as they need wait no longer. */
void ucp_transfer_run_backlog(ucp_ep_t *ep);

/* The way in which the endpoint receives offers of contiguous bytes, unless a tuner splits them. */
ucp_way_t ucp_transfer_usual_way(const ucp_ep_t *ep);

/*
 * The movers that work by themselves. Each starts a range and later lands it in the plan. An error
 * means that it has not started, and bans it from the transfer.
 */
typedef ucs_status_t ucp_mover_start_t(ucp_request_t *req, ucp_range_t range);
ucp_mover_start_t ucp_push_start, ucp_write_start, ucp_rdma_start;

/* push.c */
ucp_msg_handler_t ucp_push_on_data;
ucp_msg_locator_t ucp_push_locate;
ucp_msg_revoker_t ucp_push_revoke_get;

/* write.c */
ucp_msg_handler_t ucp_write_on_written;
ucp_msg_revoker_t ucp_write_revoke;

/* The sender's part: writes the piece at source, and returns what to answer. */
ucs_status_t ucp_write_carry_out(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, void *source);

/* The same for the next bytes of a scattered payload, which only a mapping can take. */
ucs_status_t ucp_write_pack(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, ucp_dt_cursor_t *source);

/* If the answer has to wait, so does parent (unless NULL). */
static inline void ucp_write_answer(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, ucs_status_t status,
                                    ucp_request_t *parent)
{
    ucp_reply_hdr_t reply = {hdr->recv_id, status};

    ucp_send_control(ep, UCP_MSG_WRITTEN, &reply, sizeof(reply), parent);
}

/* read.c. Reads a piece of one transfer, or takes back a write to read next. */
unsigned ucp_read_service(ucp_ep_t *ep);

/* The peer has answered a request to write. Call it before the plan learns of that. */
void ucp_read_note_write(ucp_ep_t *ep);

/* Reads what a peer that has been silent for so long was to push. Returns whether it did. */
bool ucp_read_take_over_offer(ucp_ep_t *ep, ucs_time_t silence);

/* Begins to read what it was to write into a mapped buffer. */
void ucp_read_take_over_writes(ucp_ep_t *ep, ucs_time_t silence);

/* Reads the gets that the peer has begun to answer. */
void ucp_read_take_over_gets(ucp_ep_t *ep);

static inline bool ucp_read_is_busy(const ucp_ep_t *ep)
{
    return ucp_xfer_has(ep, UCP_TRANSFER_READING) || ucp_xfer_has(ep, UCP_TRANSFER_HELPING);
}

/* Whether the next bytes that it can fetch by itself are an offer's, and not a get's. */
bool ucp_read_is_at_offer(const ucp_ep_t *ep);

/* Whether it reads, or could take over from a sender that has stopped pushing. */
static inline bool ucp_read_can_go_on(const ucp_ep_t *ep)
{
    return ucp_read_is_busy(ep) || ucp_xfer_has(ep, UCP_TRANSFER_PUSHED);
}

/* rdma.c. Readies UCP_MOVER_RDMA for an offer with these keys. False if it cannot be used. */
bool ucp_rdma_prepare(ucp_request_t *req, const uint8_t *keys, size_t size);

/* A registration of the request's contiguous buffer, or UCT_MEM_HANDLE_NULL if it is better copied.
 */
uct_mem_h ucp_rdma_register(const ucp_request_t *req, const ucp_md_t *md, unsigned access);

/* Whether either side's lane does RDMA. */
bool ucp_rdma_peer_may_read(const ucp_ep_t *ep);

/* Registers an offered payload with the cards that the peer may read through. False if none. */
bool ucp_rdma_expose(ucp_request_t *req);

/* Appends the keys to an offer of this size. */
ucs_status_t ucp_rdma_pack_keys(const ucp_request_t *req, void *offer, size_t *size_p);
void ucp_rdma_conceal(ucp_request_t *req);

/* Starts one read or write from the request's cursor, of at most so many bytes, and moves that on.
 */
ucs_status_t ucp_rdma_post(ucp_request_t *req, uct_ep_h way, uct_mem_h memh, size_t max,
                           uint64_t address, uct_rkey_t rkey, ucp_dt_direction_t direction);

/* copy_lane.c. Gives the endpoint a lane that it owns already. */
void ucp_copy_lane_attach(ucp_ep_t *ep, const ucp_iface_t *iface, uct_ep_h lane);

/* Does without it from now on. What was to be read is asked for instead. */
void ucp_copy_lane_give_up(ucp_ep_t *ep);

/*
 * Copies to or from the peer's memory. UCS_ERR_UNSUPPORTED means that these bytes have to go by
 * messages, and any other error has failed the endpoint.
 */
ucs_status_t ucp_copy_lane_copy(ucp_ep_t *ep, void *buffer, size_t length, uint64_t address,
                                ucp_dt_direction_t direction);

/* The same, for learning whether a region is still mapped: UCS_ERR_INVALID_ADDR if not. */
ucs_status_t ucp_copy_lane_check_region(ucp_ep_t *ep, uint64_t region, uint64_t witness);

/* A peer that has cancelled its endpoint may have reused its buffers, and a dead one its pid. */
static inline bool ucp_copy_lane_peer_has_stayed(const ucp_ep_t *ep)
{
    return (ep->link.source != NULL) &&
           !uct_source_is_closing(ep->link.source_iface, ep->link.source);
}

/* The most that one copy moves; 0 if there is no copy lane. */
static inline size_t ucp_copy_lane_max(const ucp_ep_t *ep)
{
    return (ep->xfer.copy_lane != NULL)
               ? ucs_min(uct_ext_iface(ep->xfer.copy_lane->iface)->max_sync_zcopy, UCS_MBYTE)
               : 0;
}

/* The most that one read or write moves, by the copy lane or a mapping. */
static inline size_t ucp_xfer_piece(const ucp_ep_t *ep)
{
    return ucp_copy_lane_max(ep) ?: UCS_MBYTE;
}

/* choice.c. The way of an offer that begins. If it sets transfer.timing.start, report the end. */
ucp_way_t ucp_choice_begin_offer(ucp_request_t *req);

/* The same if this side has mapped the sender's buffer, and if only the sender can map. */
ucp_way_t ucp_choice_begin_mapped(ucp_request_t *req);
ucp_way_t ucp_choice_begin_writable(ucp_request_t *req);
ucp_way_t ucp_choice_begin_scattered(ucp_request_t *req);
void ucp_choice_end_offer(const ucp_request_t *req);

/* A tag's or stream's offer or a UCP_MSG_TAG_FIRST has left; or has come, with the peer's count. */
static inline void ucp_choice_note_told(ucp_ep_t *ep)
{
    ep->xfer.num_told++;
}

void ucp_choice_note_heard(ucp_ep_t *ep, uint8_t heard);

static inline void ucp_choice_note_offer(ucp_ep_t *ep, const ucp_offer_hdr_t *offer, size_t size)
{
    const ucp_offer_note_t *note = ucp_offer_note(offer, size);

    ucp_choice_note_heard(ep, (note != NULL) ? note->heard : ep->xfer.num_told);
}

/* The same for an eager message that has found its receive; the end is reported by itself. */
void ucp_choice_time_eager(ucp_ep_t *ep, ucp_request_t *req, size_t first_piece, bool is_mapped);

/* Whether an emulated put or get is to use the copy lane. If it sets *start_p, report the end. */
bool ucp_choice_begin_rma(const ucp_request_t *req, ucp_op_t op, ucs_time_t *start_p);
void ucp_choice_end_rma(const ucp_request_t *req, ucp_op_t op, ucs_time_t start, bool was_direct);

/* Carries out a get of a timed length from a peer's heap, in the way that is faster. */
void ucp_choice_get_from_heap(ucp_ep_t *ep, void *to, const void *from, size_t length);

/* Whether the receiver would rather have an eager payload offered, whose row is timed. */
bool ucp_choice_is_offer(const ucp_request_t *req, bool is_mapped);

/* Whether an eager payload is timed as one that the receiver can map. */
static inline bool ucp_choice_is_mapped(const ucp_ep_t *ep, const void *buffer, size_t length)
{
    return (length >= UCP_TIMED_MIN_LENGTH) && (ep->link.iface->advice_end != 0) &&
           ucp_share_holds(ep, buffer, length);
}

void ucp_choice_advise(ucp_ep_t *ep);
ucp_msg_handler_t ucp_choice_on_advice;
void ucp_choice_cleanup(ucp_ep_t *ep);

#endif
