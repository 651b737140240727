/*
 * stream.h - the byte stream between two paired endpoints.
 */
#ifndef UCP_STREAM_H
#define UCP_STREAM_H

#include <ucp/base/ep.h>

/* Whether a send is long enough to be offered: it would wait for its receiver in any case. */
static inline bool ucp_stream_is_long(const ucp_ep_t *ep, size_t length)
{
    const ucp_iface_t *iface = ep->link.iface;

    return (iface != NULL) && iface->is_shm && (length > uct_ext_iface(iface->uct)->max_unread);
}

void ucp_stream_init_worker(ucp_worker_t *worker);
void ucp_stream_init(ucp_ep_t *ep);

/* send.c. The first step of a send that no fast path took. */
ucs_status_t ucp_stream_send_step(ucp_request_t *req);

ucp_msg_handler_t ucp_stream_on_bytes, ucp_stream_on_offer;
void ucp_stream_recv_cancel(ucp_request_t *req);

/* Ends the posted receives. Bytes that have arrived can still be read. */
void ucp_stream_fail(ucp_ep_t *ep, ucs_status_t status);
void ucp_stream_drop_data(ucp_ep_t *ep);

/* Lists the endpoint for ucp_stream_worker_poll() if it is the user's and has bytes. */
void ucp_stream_update_readable(ucp_ep_t *ep);

#endif
