/*
 * checksum.c - CRC-32, a word at a time. A table for each half byte keeps them all in eight lines.
 */
#include <ucs/sys/checksum.h>

#include <endian.h>
#include <string.h>

#define UCS_CRC_POLYNOMIAL 0xedb88320u

/* What each value of a word's n-th half byte adds to the remainder. */
static uint32_t ucs_crc_tables[8][16];

static uint32_t ucs_crc_shift(uint32_t crc, unsigned bits)
{
    while (bits-- > 0) {
        crc = (crc >> 1) ^ ((crc & 1) * UCS_CRC_POLYNOMIAL);
    }
    return crc;
}

/* Early, since a static link may run the program's own constructors before ours. */
__attribute__((constructor(101))) static void ucs_crc_init(void)
{
    for (unsigned n = 0; n < 8; ++n) {
        for (uint32_t value = 0; value < 16; ++value) {
            ucs_crc_tables[n][value] = ucs_crc_shift(value, 32 - 4 * n);
        }
    }
}

uint32_t ucs_crc32(uint32_t crc, const void *buffer, size_t size)
{
    const uint8_t *bytes = buffer;
    uint32_t word;

    for (crc = ~crc; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
        memcpy(&word, bytes, sizeof(word));
        word = le32toh(word) ^ crc;
        crc  = 0;
#pragma GCC unroll 8
        for (unsigned n = 0; n < 8; ++n) {
            crc ^= ucs_crc_tables[n][(word >> (4 * n)) & 15];
        }
    }
    while (size-- > 0) {
        crc = ucs_crc_shift(crc ^ *bytes++, 8);
    }
    return ~crc;
}
