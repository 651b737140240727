/*
 * Times 512 MiB of messages that are all sent before the first receive is posted.
 *
 *     ahead one SIZE    each send is completed before the next starts
 *     ahead all SIZE    all sends are started, and then completed
 *
 * The receiver polls all along. Prints the seconds until it has received the last message.
 */
#include "link.h"

#define VOLUME ((size_t)512 << 20)

static void send_all(size_t count, size_t at_once)
{
    ucs_status_ptr_t *requests = malloc(at_once * sizeof(*requests));

    REQUIRE(requests != NULL);
    for (size_t sent = 0; sent < count; sent += at_once) {
        for (size_t i = 0; i < at_once; i++) {
            requests[i] = ucp_tag_send_nbx(ep, send_buffer, size, 1, &plain);
        }
        for (size_t i = 0; i < at_once; i++) {
            complete(requests[i]);
        }
    }
    free(requests);
}

int main(int argc, char **argv)
{
    double start, seconds;
    size_t count;

    pair_start(argc, argv);
    alarm(4 * HANG_SECONDS);
    count = VOLUME / size;
    connect_ranks(NULL, UCP_ERR_HANDLING_MODE_NONE);
    fill(send_buffer, 1);
    barrier();

    start = now();
    if (rank == 0) {
        send_all(count, (strcmp(argv[1], "all") == 0) ? count : 1);
    }
    barrier();
    for (size_t i = 0; (rank == 1) && (i < count); i++) {
        complete(ucp_tag_recv_nbx(worker, recv_buffer, size, 1, ALL_BITS, &plain));
    }
    barrier();
    seconds = now() - start;

    if (rank == 1) {
        verify(recv_buffer, 1);
    }
    disconnect_ranks();
    return pair_finish(seconds);
}
