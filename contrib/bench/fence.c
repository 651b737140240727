/*
 * Times ucp_worker_fence() on a worker whose endpoints have each sent one message.
 *
 *     fence alone COUNT    nothing else happens
 *     fence put COUNT      each fence follows a put to mapped memory on one of the endpoints
 *
 * Prints nanoseconds.
 */
#include "link.h"

static int with_put;

static void fence(void)
{
    if (rank == 0) {
        if (with_put) {
            detach(ucp_put_nbx(ep, send_buffer, 1, remote_address, rkey, &plain));
        }
        REQUIRE(ucp_worker_fence(worker) == UCS_OK);
    }
}

int main(int argc, char **argv)
{
    ucp_address_t *address;
    size_t length;
    double seconds;
    void *theirs;

    pair_start(argc, argv);
    with_put = strcmp(argv[1], "put") == 0;
    connect_ranks(NULL, UCP_ERR_HANDLING_MODE_NONE);
    expose_memory(0);
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    theirs = exchange(address, length);
    for (size_t i = 0; i < size; i++) {
        complete(rank
                     ? ucp_tag_recv_nbx(worker, NULL, 0, 1, ALL_BITS, &plain)
                     : ucp_tag_send_nbx((i == 0) ? ep : open_ep(theirs, UCP_ERR_HANDLING_MODE_NONE),
                                        NULL, 0, 1, &plain));
    }
    seconds = time_round(fence);
    disconnect_ranks();
    return pair_finish(seconds * 1e9);
}
