/*
 * protocol.h - the choice of protocol by size. One table for each operation serves both the code
 * that sends and the text that explains it.
 */
#ifndef UCP_PROTOCOL_H
#define UCP_PROTOCOL_H

#include <ucp/base/worker.h>

/* Below this, a copy is cheaper than pinning and unpinning for one transfer. */
#define UCP_PIN_THRESH (256 * UCS_KBYTE)

extern const char *const ucp_proto_names[UCP_PROTO_LAST];

/* Works out an interface's sizes and tables from its attributes. Logs why it cannot be used. */
ucs_status_t ucp_protocols_init(ucp_iface_t *iface);

static inline const ucp_proto_row_t *ucp_protocol_for(const ucp_iface_t *iface, ucp_op_t op,
                                                      size_t length)
{
    const ucp_proto_row_t *row = iface->protocols[op];

    while ((length >= row->end) && (row->end != SIZE_MAX)) {
        row++;
    }
    return row;
}

/* The table says only that much; the receiver chooses among the three kinds of rendezvous. */
static inline bool ucp_protocol_is_rndv(const ucp_proto_row_t *row)
{
    return row->proto == UCP_PROTO_RNDV_COPY;
}

#endif
