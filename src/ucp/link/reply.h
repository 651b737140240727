/*
 * reply.h - requests that wait for the peer to name them in a reply.
 */
#ifndef UCP_REPLY_H
#define UCP_REPLY_H

#include <ucp/base/ep.h>

/* Gives the request an id for the peer to reply to, and a reference until then. */
static inline ucs_status_t ucp_reply_expect(ucp_request_t *req, ucp_wait_t wait)
{
    ucs_assert(req->id == 0);
    req->id = ucs_handle_table_insert(&req->worker->link.waiting, req);
    if (req->id == UCS_HANDLE_NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    req->wait = wait;
    ucs_list_add_tail(&req->ep->link.waiting, &req->wait_link);
    ucp_request_ref(req);
    return UCS_OK;
}

static inline void ucp_reply_end(ucp_request_t *req, ucs_status_t status)
{
    ucs_assert(req->id != 0);
    ucs_handle_table_remove(&req->worker->link.waiting, req->id);
    ucs_list_del(&req->wait_link);
    req->id = 0;
    ucp_request_unref(req, status);
}

/* The endpoint's oldest request that waits for a reply, or NULL. */
static inline ucp_request_t *ucp_reply_oldest(const ucp_ep_t *ep)
{
    return ucs_list_is_empty(&ep->link.waiting)
               ? NULL
               : ucs_list_head(&ep->link.waiting, ucp_request_t, wait_link);
}

/* The request that a reply names, if it can be expecting one: its message has left in full. */
static inline ucp_request_t *ucp_reply_lookup(const ucp_ep_t *ep, uint64_t id)
{
    ucp_request_t *req = ucs_handle_table_lookup(&ep->worker->link.waiting, id);

    /* After an early close the answer may come on another endpoint, but never from another peer. */
    return ((req != NULL) && (req->stage != UCP_STAGE_QUEUED) &&
            (req->stage != UCP_STAGE_SENDING) && (req->ep->link.peer_uuid == ep->link.peer_uuid))
               ? req
               : NULL;
}

/* The same, if it waits for this kind of reply. */
static inline ucp_request_t *ucp_reply_find(const ucp_ep_t *ep, uint64_t id, ucp_wait_t wait)
{
    ucp_request_t *req = ucp_reply_lookup(ep, id);

    return ((req != NULL) && (req->wait == wait)) ? req : NULL;
}

/* A status from a peer, made safe to pass on as the end of a request. */
static inline ucs_status_t ucp_status_from_wire(int8_t status)
{
    return ((status > UCS_OK) || (status < UCS_ERR_LAST)) ? UCS_ERR_IO_ERROR : (ucs_status_t)status;
}

#endif
