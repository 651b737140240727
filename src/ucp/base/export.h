/*
 * export.h - memory handles that one context lends to another on the same host.
 *
 * The borrower uses the memory at its owner's address, since programs pass that address along with
 * the handle. In the owner's process it is there already. Another process maps it there, which
 * works only for memory that Weft allocated.
 */
#ifndef UCP_EXPORT_H
#define UCP_EXPORT_H

#include <ucp/base/context.h>

/* Lets the other contexts of this process import the region, until it is withdrawn. */
void ucp_export_offer(ucp_mem_t *memh);
void ucp_export_withdraw(ucp_mem_t *memh);

/* Sets the address and length of memh from a packed export, and narrows its prot to the owner's. */
ucs_status_t ucp_export_import(ucp_mem_t *memh, const void *buffer);

#endif
