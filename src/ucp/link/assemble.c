/*
 * assemble.c - see assemble.h.
 */
#include <ucp/link/assemble.h>

#include <ucp/link/link.h>

void ucp_assemble_abort(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_request_t *req = ep->link.arriving;

    if (req != NULL) {
        ep->link.arriving = NULL;
        ucp_request_unref(req, status);
    }
}

void ucp_assemble_on_more(ucp_ep_t *ep, const void *data, size_t length, unsigned flags)
{
    ucp_request_t *req = ep->link.arriving;

    if (req == NULL) {
        return; /* the rest of a message that was given up */
    }
    if (length > ucp_dt_remaining(&req->cursor)) {
        ucp_link_protocol_error(ep, "more bytes than it announced");
        return;
    }

    if (flags & UCT_CB_PARAM_FLAG_PLACED) {
        req->cursor.offset += length;
    } else {
        ucp_request_unpack(req, data, length);
    }
    if (ucp_dt_remaining(&req->cursor) == 0) {
        ep->link.arriving = NULL;
        ucp_request_unref(req, UCS_OK);
    }
}

void *ucp_assemble_locate(ucp_ep_t *ep, const void *header, size_t length)
{
    const ucp_request_t *req = ep->link.arriving;

    if ((req == NULL) || (req->cursor.kind != UCP_DT_CONTIG) ||
        (length > ucp_dt_remaining(&req->cursor))) {
        return NULL;
    }
    return ucp_dt_position(&req->cursor);
}

void ucp_assemble_start(ucp_ep_t *ep, ucp_request_t *req, const void *data, size_t length)
{
    if (ep->link.arriving != NULL) {
        ucp_link_protocol_error(ep, "a message inside another");
        ucp_request_unref(req, UCS_ERR_IO_ERROR);
        return;
    }
    ep->link.arriving = req;
    ucp_assemble_on_more(ep, data, length, 0);
}

ucp_request_t *ucp_assemble_filler(ucp_ep_t *ep, ucp_recv_desc_t *desc,
                                   uct_completion_callback_t finish)
{
    ucp_request_t *req = ucp_request_get_internal(ep->worker);

    if (req == NULL) {
        ucp_link_lose_input(ep, UCS_ERR_NO_MEMORY);
        return NULL;
    }
    req->ep        = ep;
    req->desc      = desc;
    req->comp.func = finish;
    ucp_dt_open_contig(&req->cursor, desc->data, desc->length);
    return req;
}
