/*
 * share.h - buffers that the peer can map, so that a payload moves with one memcpy.
 *
 * Such a buffer lies in a share: an allocation of the library's, or the shared heap. Its owner
 * announces the share once, and then names it by a serial number beside an address. The peer maps
 * it at first use. Each side keeps the latest few, in slots that the owner assigns; a serial that
 * has lost its slot only sends the payload some other way.
 */
#ifndef UCP_SHARE_H
#define UCP_SHARE_H

#include <ucp/link/send.h>

/* Whether ucp_share_expose() would try. */
bool ucp_share_holds(const ucp_ep_t *ep, const void *buffer, size_t length);

/* The serial of the buffer's share, which the peer will know by the next message; or 0. */
uint64_t ucp_share_expose(ucp_ep_t *ep, const void *buffer, size_t length);

/* Where the peer's bytes are in this process, until the endpoint's next message; or NULL. */
void *ucp_share_map(ucp_ep_t *ep, uint64_t serial, uint64_t address, size_t length);

/* Unmaps all of the peer's. */
void ucp_share_cleanup(ucp_ep_t *ep);

ucp_msg_handler_t ucp_share_on_message;

#endif
