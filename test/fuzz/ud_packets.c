/*
 * ud_packets.c - feeds a UD link arbitrary packets between sends and timeouts. Whatever a peer
 * says, the link must deliver in order, keep count of its packets and leak nothing.
 */
#include <uct/ib/ud/ud_link.h>

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static unsigned num_packets;

static void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

static void transmit(uct_ud_link_t *link, uct_ud_packet_t *packet)
{
    require(uct_ud_packet_is_valid(&packet->header, packet->length));
}

static void transmit_control(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length)
{
    require(uct_ud_packet_is_valid(header, length));
}

static void release(uct_ud_link_t *link, uct_ud_packet_t *packet)
{
    --num_packets;
    free(packet);
}

static ucs_status_t deliver(uct_ud_link_t *link, const uct_ud_header_t *header, size_t length)
{
    require((header->psn + 1 == link->rx.next) && uct_ud_packet_is_valid(header, length));
    return (header->am_id == UINT8_MAX) ? UCS_ERR_INVALID_PARAM : UCS_OK;
}

static void closed(uct_ud_link_t *link, ucs_status_t status)
{
    require(num_packets == 0);
}

static void send_one(uct_ud_link_t *link, uint64_t now)
{
    uct_ud_packet_t *packet = calloc(1, sizeof(*packet));

    if (!uct_ud_link_is_open(link)) {
        uct_ud_link_open(link);
    }
    packet->length = sizeof(packet->header);
    ++num_packets;
    uct_ud_link_send(link, packet, now);
}

/* Zero bytes make a packet that fits the link, so that the fuzzer gets past the first checks. */
static void receive_one(uct_ud_link_t *link, const uint8_t *data, size_t length, uint64_t now)
{
    uct_ud_header_t *header = memcpy(malloc(length + 1), data, length);

    if (length >= sizeof(*header)) {
        header->src_epoch += MAX(link->peer_epoch, 1);
        header->psn += link->rx.next;
        header->ack += link->tx.acked;
    }
    if (uct_ud_packet_is_valid(header, length)) {
        uct_ud_link_receive(link, header, length, now);
        uct_ud_link_acknowledge(link);
    }
    free(header);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uct_ud_link_ops_t ops = {transmit, transmit_control, release,
                                          deliver,  closed,           NULL};
    uct_ud_host_t host                 = {.ops = &ops, .timeout = 1000000000, .epoch = 1};
    const uint8_t *end                 = data + size;
    uint64_t now                       = 1;
    uct_ud_link_t link;

    uct_ud_link_init(&link, &host, 0);
    while (data < end) {
        size_t step = *data++;
        now += step;
        if (step >= 192) {
            send_one(&link, now);
        } else if (step >= 128) {
            now += (uint64_t)1 << (step % 32);
            uct_ud_link_expire(&link, now);
        } else if (step <= (size_t)(end - data)) {
            receive_one(&link, data, step, now);
            data += step;
        }
        require((link.tx.next - link.tx.acked == num_packets) &&
                (link.tx.in_flight <= num_packets));
    }

    if (uct_ud_link_is_open(&link)) {
        uct_ud_link_leave(&link, UCS_ERR_CANCELED);
    }
    return 0;
}
