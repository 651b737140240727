/*
 * rails.h - spreading large payloads over every link to a peer: the sender's side.
 *
 * A rail is a further endpoint of the lane's transport, over another link. Each piece of a large
 * payload is the same message as ever, and takes whichever way would deliver it first. If that is a
 * rail, the lane gets a UCP_MSG_TURN in its place, so the peer (turns.h) still sees one ordered
 * stream, and no protocol knows of rails. The transport keeps a rail going while its link is down.
 */
#ifndef UCP_RAILS_H
#define UCP_RAILS_H

#include <ucp/base/ep.h>

/* The smallest payload that is spread. */
#define UCP_RAILS_MIN_LENGTH (64 * UCS_KBYTE)

/* Over how many links, the lane's included, the request's payload may go. Opens rails for that. */
unsigned ucp_rails_prepare(const ucp_request_t *req);

/* The rail for the request's next piece, or NULL for the lane. May cut the piece shorter. */
uct_ep_h ucp_rails_choose(const ucp_request_t *req, unsigned num_links, size_t *length_p);
void ucp_rails_on_sent(ucp_ep_t *ep, size_t length);

/* The rails' part of ucp_link_flush() and ucp_link_is_flushed(). */
ucs_status_t ucp_rails_flush(ucp_request_t *req);
bool ucp_rails_are_flushed(const ucp_ep_t *ep);

/* Whether an endpoint of the transport that has failed is a rail, whose owner can go on for now. */
bool ucp_rails_absorb_error(ucp_ep_t *ep, uct_ep_h failed, ucs_status_t status, const char *cause);

/* After the lane has gone. */
void ucp_rails_release(ucp_ep_t *ep);

/* Whether several links lead to the peer, and the settings allow their use. */
bool ucp_rails_are_possible(const ucp_ep_t *ep);

/* If so, appends a line that names them. */
void ucp_rails_describe(const ucp_ep_t *ep, char *text, size_t max);

typedef struct {
    const char *device;
    const char *role; /* "rail", and its state unless it is open */
    uct_ep_h uct;     /* or NULL */
} ucp_rail_facts_t;

/* Tells of the rails in turn, from index 0. False past the last. */
bool ucp_rails_query(const ucp_ep_t *ep, unsigned index, ucp_rail_facts_t *facts);

ucp_msg_handler_t ucp_rails_on_message;

#endif
