/*
 * inflow.h - following a peer's endpoint from lane to lane (move.h): the receiver's side.
 *
 * An inflow is all that one endpoint of a peer's sends, by whichever sources, and counts its
 * messages. A new source is paused until the old one has delivered what its sender has not kept.
 * Then the old one is cut, and the messages that come again are skipped up to the count.
 */
#ifndef UCP_INFLOW_H
#define UCP_INFLOW_H

#include <ucp/base/ep.h>

/* The owner of a source that has an inflow, and no endpoint. */
#define UCP_INFLOW_NOBODY UINT64_MAX

/* A message that has been put together again. */
typedef struct {
    ucp_msg_id_t id;
    size_t length;
    uint64_t data[];
} ucp_replayed_t;

/* Before a hello is taken. False if it is to be dropped, as one that has come by another lane. */
bool ucp_inflow_on_hello(ucp_iface_t *iface, uint64_t uuid, uint64_t ep_id);

/* For UCP_MSG_MOVE. Returns NULL, or a message for the caller to dispatch and to free. */
ucp_replayed_t *ucp_inflow_on_move(ucp_iface_t *iface, const void *data, size_t length);

/* Whether the source's endpoint is to be told nothing, since another source will take its place. */
bool ucp_inflow_on_source_closed(ucp_iface_t *iface, uct_source_t *source);

/* For a dead endpoint. A move that has already arrived, behind a backlog, is still followed. */
void ucp_inflow_stop_awaiting(ucp_ep_t *ep);

/*
 * Whether a peer that has left may have messages here still: word of its end can come by another
 * interface than they did. Call it once for each poll, until it says no.
 */
bool ucp_inflow_may_have_more(ucp_ep_t *ep);
void ucp_inflow_cleanup_worker(ucp_worker_t *worker);

#endif
