/*
 * checksum.c - CRC-32, half a byte at a time: its inputs are short and off the fast path.
 */
#include <ucs/sys/checksum.h>

#define UCS_CRC_BIT(c)    (((c) >> 1) ^ (((c)&1) * 0xedb88320u))
#define UCS_CRC_NIBBLE(c) UCS_CRC_BIT(UCS_CRC_BIT(UCS_CRC_BIT(UCS_CRC_BIT(c))))
#define UCS_CRC_FOUR(c) \
    UCS_CRC_NIBBLE(c), UCS_CRC_NIBBLE(c + 1), UCS_CRC_NIBBLE(c + 2), UCS_CRC_NIBBLE(c + 3)

uint32_t ucs_crc32(uint32_t crc, const void *buffer, size_t size)
{
    static const uint32_t table[16] = {UCS_CRC_FOUR(0), UCS_CRC_FOUR(4), UCS_CRC_FOUR(8),
                                       UCS_CRC_FOUR(12)};
    const uint8_t *bytes            = buffer;

    crc = ~crc;
    for (size_t i = 0; i < size; ++i) {
        crc ^= bytes[i];
        crc = (crc >> 4) ^ table[crc & 15];
        crc = (crc >> 4) ^ table[crc & 15];
    }
    return ~crc;
}
