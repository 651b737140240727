/*
 * seal.c - see seal.h.
 */
#include <ucp/base/seal.h>

#include <ucs/debug/log.h>
#include <ucs/sys/checksum.h>

static uint8_t ucp_seal_length_check(uint16_t length)
{
    return ~(length + (length >> 8) * 3U);
}

void ucp_seal(void *buffer, size_t length, uint8_t magic)
{
    ucp_seal_t *seal = buffer;

    *seal = (ucp_seal_t){.magic        = magic,
                         .version      = UCP_WIRE_VERSION,
                         .length       = length,
                         .length_check = ucp_seal_length_check(length),
                         .checksum     = ucs_crc32(0, seal + 1, length - sizeof(*seal))};
}

size_t ucp_unseal(const void *buffer, size_t max_length, uint8_t magic, const char *what)
{
    const ucp_seal_t *seal = buffer;

    if ((buffer == NULL) || (max_length < sizeof(*seal))) {
        ucs_error("the %s is missing or cut short", what);
    } else if (seal->magic != magic) {
        ucs_error("this is not a Weft %s; if UCX made it, note that both sides must run Weft",
                  what);
    } else if (seal->version != UCP_WIRE_VERSION) {
        ucs_error("the %s has wire version %u, and this Weft speaks %u", what, seal->version,
                  UCP_WIRE_VERSION);
    } else if ((seal->length_check != ucp_seal_length_check(seal->length)) ||
               (seal->length < sizeof(*seal)) || (seal->length > max_length) ||
               (seal->checksum != ucs_crc32(0, seal + 1, seal->length - sizeof(*seal)))) {
        ucs_error("the %s is damaged or cut short: its checksum is wrong", what);
    } else {
        return seal->length;
    }
    return 0;
}
