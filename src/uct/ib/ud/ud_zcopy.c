/*
 * ud_zcopy.c - packets that are sent, and resent, from the user's registered buffers.
 *
 * Such a packet still has a whole buffer. So it can become an ordinary one when its endpoint is
 * cancelled or destroyed, and is delivered like any other that was accepted.
 */
#include "ud.h"

#include <uct/base/uct_iov.h>

void uct_ud_zcopy_attach(uct_ud_ep_t *ep, uct_ud_packet_t *packet, size_t length,
                         const uct_iov_t *iov, size_t iovcnt)
{
    uct_ud_iface_t *iface   = uct_ud_peer_iface(ep->peer);
    uct_ib_buffer_t *buffer = uct_ud_packet_buffer(packet);
    uct_ud_zcopy_t *zcopy   = uct_ud_buffer_zcopy(iface, buffer);
    size_t head             = sizeof(packet->header) + length;

    /* The device takes a short packet with the request, and has only so many entries. */
    buffer->is_marked = head + uct_iov_total_length(iov, iovcnt) > iface->max_inline;
    *zcopy            = (uct_ud_zcopy_t){ep, 1, {{(uintptr_t)&packet->header, head, buffer->lkey}}};
    for (const uct_iov_t *entry = iov; buffer->is_marked && (entry < iov + iovcnt); ++entry) {
        if (uct_iov_length(entry) == 0) {
            continue;
        }
        buffer->is_marked = (entry->memh != UCT_MEM_HANDLE_NULL) && (zcopy->count < iface->max_sge);
        if (buffer->is_marked) {
            zcopy->sges[zcopy->count++] =
                (struct ibv_sge){(uintptr_t)entry->buffer, uct_iov_length(entry),
                                 ((uct_ib_region_t *)entry->memh)->lkey};
        }
    }
    if (!buffer->is_marked) {
        uct_iov_gather((char *)(packet + 1) + length, iov, iovcnt);
    }
}

void uct_ud_zcopy_release(uct_ud_iface_t *iface, uct_ud_packet_t *packet)
{
    /* If the only copy has arrived, the device has read it. */
    if (packet->resent || !packet->arrived) {
        uct_ud_qp_drain(iface, iface->tx.zcopy_posted);
    }
}

void uct_ud_zcopy_detach(uct_ud_ep_t *ep)
{
    if ((ep->peer == NULL) || (ep->super.num_ops == 0)) {
        return;
    }

    uct_ud_iface_t *iface = uct_ud_peer_iface(ep->peer);
    for (uct_ud_packet_t *packet = ep->peer->link.tx.head; packet != NULL; packet = packet->next) {
        uct_ib_buffer_t *buffer     = uct_ud_packet_buffer(packet);
        const uct_ud_zcopy_t *zcopy = uct_ud_buffer_zcopy(iface, buffer);

        if (!buffer->is_marked || (zcopy->ep != ep)) {
            continue;
        }

        char *end = (char *)(packet + 1) + (zcopy->sges[0].length - sizeof(packet->header));
        for (unsigned i = 1; i < zcopy->count; ++i) {
            end = mempcpy(end, (void *)zcopy->sges[i].addr, zcopy->sges[i].length);
        }
        buffer->is_marked = false;
    }
    uct_ud_qp_drain(iface, iface->tx.zcopy_posted);
}
