/*
 * checksum.h - detecting damage to addresses and keys.
 */
#ifndef UCS_CHECKSUM_H
#define UCS_CHECKSUM_H

#include <ucs/sys/compiler.h>

BEGIN_C_DECLS

/** The CRC-32 of zlib and Ethernet. @a crc is 0, or the result for the bytes before these. */
uint32_t ucs_crc32(uint32_t crc, const void *buffer, size_t size);

END_C_DECLS

#endif
