/*
 * rndv.h - moving a payload that waits at its sender: a rendezvous, or an emulated get.
 *
 * The receiver runs a transfer, and has three ways to get the bytes:
 *
 *   copy   the sender pushes them through the lane, so both processors copy at once;
 *   split  the receiver reads the first half while the sender writes the second;
 *   pull   the receiver reads them all, by the copy lane or by RDMA.
 *
 * The first two need a sender that polls. If it falls silent the receiver reads what is missing:
 * bytes that are pushed late are dropped, and a request to write is taken back before it is begun.
 */
#ifndef UCP_RNDV_H
#define UCP_RNDV_H

#include <ucp/base/ep.h>

#define UCP_OFFER_MAX 128UL /* a ucp_offer_hdr_t and a key */

/* offer.c, the sender's side. Packing makes the request wait for the receiver; it may be repeated.
 */
ucs_status_t ucp_offer_pack(ucp_request_t *req, void *offer, size_t *size_p);

/* The comp.func of a request that may be offered. */
void ucp_offer_finish(uct_completion_t *comp);
ucp_msg_handler_t ucp_offer_on_push, ucp_offer_on_write, ucp_offer_on_done;

/*
 * Directly after a tagged offer on one host: sends the first piece unasked, if the last offer was
 * asked for at once. That hides the round trip. A receiver that is not ready for it drops it.
 */
void ucp_offer_send_head_start(ucp_request_t *req);

/* A step that sends the rest of the cursor as UCP_MSG_DATA for the peer's request remote.id. */
ucs_status_t ucp_offer_push_step(ucp_request_t *req);

/* transfer.c, the receiver's side. Drops a reference at the end. ep is NULL if it is gone. */
void ucp_transfer_accept(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                         size_t size);

/* The same inside the handler of a tagged offer, which a head start may follow. */
void ucp_transfer_accept_promptly(ucp_request_t *req, ucp_ep_t *ep, const ucp_offer_hdr_t *offer,
                                  size_t size);

/* Makes a request wait for bytes, which the caller will ask the peer to push. */
ucs_status_t ucp_transfer_init(ucp_request_t *req, ucp_origin_t origin);

/* Asks the peer to push what is missing. */
void ucp_transfer_ask(ucp_request_t *req);
void ucp_transfer_end(ucp_request_t *req, ucs_status_t status);
ucp_msg_handler_t ucp_transfer_on_data;
ucp_msg_locator_t ucp_transfer_locate;

/* choice.c. Whether to split a message that begins. If it sets transfer.start, report the end. */
bool ucp_choice_begin(ucp_ep_t *ep, ucp_request_t *req);
void ucp_choice_end(const ucp_request_t *req);

/* The same for an eager message that has found its receive; the end is reported by itself. */
void ucp_choice_time_eager(ucp_ep_t *ep, ucp_request_t *req, size_t first_piece);

/* The same for an emulated put or get, at its origin: whether to use the copy lane. */
bool ucp_choice_begin_rma(ucp_request_t *req, ucp_tuner_t *tuner);
void ucp_choice_end_rma(const ucp_request_t *req, ucp_tuner_t *tuner, bool was_direct);
void ucp_choice_advise(ucp_ep_t *ep);
ucp_msg_handler_t ucp_choice_on_advice;

/* Whether the receiver would rather have this eager payload offered. */
static inline bool ucp_choice_is_offer(const ucp_request_t *req)
{
    return (req->ep->advice_taken != 0) && (req->cursor.length >= UCP_TUNER_MIN_LENGTH) &&
           (req->cursor.kind == UCP_DT_CONTIG) &&
           ((req->ep->advice_taken >> ucp_tuner_class(req->cursor.length)) & 1);
}

/* direct.c: transfers that use the copy lane. */
void ucp_direct_pull(ucp_request_t *req);
void ucp_direct_split(ucp_request_t *req);

/* Reads up to max more bytes of a transfer, which may end it. */
void ucp_direct_read(ucp_request_t *req, size_t max);
unsigned ucp_direct_service(ucp_ep_t *ep);
ucp_msg_handler_t ucp_direct_on_written;

/* Does without the copy lane. What was to be read is asked for instead, by the next service. */
void ucp_direct_give_up(ucp_ep_t *ep);

/* The sender's part in a split: writes the piece at source, and answers. */
void ucp_direct_write(ucp_ep_t *ep, const ucp_write_hdr_t *hdr, void *source);

/* The sender will not write the piece that it was asked for. */
void ucp_direct_take_back(ucp_request_t *req);

/*
 * Copies to or from the peer's memory. If the kernel refuses, returns UCS_ERR_UNSUPPORTED and
 * has the endpoint do without from now on; any other error has failed the endpoint.
 */
ucs_status_t ucp_direct_copy(ucp_ep_t *ep, void *buffer, size_t length, uint64_t address,
                             ucp_dt_direction_t direction);

/* The same, for learning whether a region is still mapped: UCS_ERR_INVALID_ADDR if not. */
ucs_status_t ucp_direct_check_region(ucp_ep_t *ep, uint64_t region, uint64_t witness);

/* A peer that has cancelled its endpoint may have reused its buffers, and a dead one its pid. */
static inline bool ucp_direct_peer_has_stayed(const ucp_ep_t *ep)
{
    return (ep->source != NULL) && !uct_source_is_closing(ep->source_iface, ep->source);
}

static inline size_t ucp_direct_max(const ucp_ep_t *ep)
{
    return ucs_min(uct_ext_iface(ep->copy_lane->iface)->max_sync_zcopy, UCS_MBYTE);
}

/* rdma.c. False if the transfer has to go another way. */
bool ucp_rdma_read(ucp_request_t *req, const uint8_t *key, size_t key_size);

/* Registers the request's contiguous buffer with its lane's domain, into req->memh. */
bool ucp_rdma_register(ucp_request_t *req, unsigned access);
void ucp_rdma_deregister(ucp_request_t *req);

/* A step that moves the cursor by zero-copy RDMA, to or from remote.address. */
ucs_status_t ucp_rdma_step(ucp_request_t *req, uct_rkey_t rkey, ucp_dt_direction_t direction);

/* takeover.c: doing without a peer that does not poll. */
unsigned ucp_takeover_service(ucp_ep_t *ep);

/* Takes back what the peer has not begun, and does it. Results as of uct_ep_am_revoke(). */
ucs_status_t ucp_takeover_revoke(ucp_ep_t *ep);

/*
 * Whether an emulated put or get goes by the copy lane instead: because the peer is away, or
 * because that is wanted and no earlier write is left in the lane.
 */
bool ucp_takeover_is_direct(ucp_ep_t *ep, bool is_wanted);

/* Before the requests of a failed endpoint end: stops the peer from writing into their buffers. */
void ucp_takeover_withdraw(ucp_ep_t *ep);

#endif
