/*
 * seal.h - the header that lets an address or a key delimit itself and show damage.
 */
#ifndef UCP_SEAL_H
#define UCP_SEAL_H

#include <ucp/base/types.h>
#include <ucp/base/wire.h>

/* Fills in the ucp_seal_t that starts length bytes. */
void ucp_seal(void *buffer, size_t length, uint8_t magic);

/*
 * Checks a buffer of at most max_length bytes (SIZE_MAX if unknown), and returns its length. If it
 * is not whole, returns 0 and logs why, calling it what.
 */
size_t ucp_unseal(const void *buffer, size_t max_length, uint8_t magic, const char *what);

#endif
