/*
 * Times an operation of rank 0 while rank 1 computes and makes no progress call.
 *
 *     away recv SIZE     rank 1 starts one send and leaves
 *     away burst SIZE    rank 1 sends many, and leaves once all are reported complete
 *     away get SIZE      from rank 1's heap, once it has been away for 10 ms
 *     away put SIZE      likewise, with a flush
 *
 * Prints the median nanoseconds from the first call to completion, or inf if rank 1 ever had to
 * come back. Ordinary traffic precedes each try, so the library thinks that its peer is polling.
 */
#include "link.h"

#include <math.h>

#define TRIES            3
#define BURST            100
#define AWAY_SECONDS     0.010
#define PATIENCE_SECONDS 2.0

static int is(const char *test, const char *name)
{
    return strcmp(test, name) == 0;
}

static int is_rma(const char *test)
{
    return is(test, "get") || is(test, "put");
}

static void operate(const char *test)
{
    if (is(test, "get")) {
        complete(ucp_get_nbx(ep, recv_buffer, size, remote_address, rkey, &plain));
    } else if (is(test, "put")) {
        detach(ucp_put_nbx(ep, send_buffer, size, remote_address, rkey, &plain));
        complete(ucp_ep_flush_nbx(ep, &plain));
    } else {
        for (int i = is(test, "burst") ? BURST : 1; i > 0; i--) {
            complete(ucp_tag_recv_nbx(worker, recv_buffer, size, 1, ALL_BITS, &plain));
        }
    }
}

/* Rank 1's part. Returns a request that is still its to complete. */
static ucs_status_ptr_t serve(const char *test)
{
    ucs_status_ptr_t requests[BURST];

    if (is(test, "burst")) {
        for (int i = 0; i < BURST; i++) {
            requests[i] = ucp_tag_send_nbx(ep, send_buffer, size, 1, &plain);
        }
        for (int i = 0; i < BURST; i++) {
            complete(requests[i]);
        }
    }
    return is(test, "recv") ? ucp_tag_send_nbx(ep, send_buffer, size, 1, &plain) : NULL;
}

static void warm_up(const char *test)
{
    barrier();
    (rank == 0) ? operate(test) : complete(serve(test));
    barrier();
}

static double time_operation(const char *test)
{
    double start, seconds;

    if (is_rma(test)) {
        while (atomic_load(&board->is_away) == 0) {
        }
        for (start = now(); now() - start < AWAY_SECONDS;) {
        }
    }
    start = now();
    operate(test);
    seconds = now() - (is_rma(test) ? start : board->sent_at);
    atomic_store(&board->is_done, 1);
    return seconds;
}

static void stay_away(const char *test)
{
    ucs_status_ptr_t request;
    double deadline;

    board->sent_at = now();
    request        = serve(test);
    deadline       = now() + PATIENCE_SECONDS;
    atomic_store(&board->is_away, 1);
    while (atomic_load(&board->is_done) == 0) {
        if (now() > deadline) {
            atomic_store(&board->came_back, 1);
            ucp_worker_progress(worker);
        }
    }
    complete(request);
    atomic_store(&board->is_away, 0);
    atomic_store(&board->is_done, 0);
}

int main(int argc, char **argv)
{
    const char *test    = argv[1];
    double times[TRIES] = {0};

    pair_start(argc, argv);
    connect_ranks(NULL, UCP_ERR_HANDLING_MODE_NONE);
    if (is_rma(test)) {
        expose_memory(1);
    }

    for (int i = 0; (i < TRIES) && !atomic_load(&board->came_back); i++) {
        char *source = is(test, "get") ? exposed : send_buffer;

        warm_up(test);
        fill(source, i + 1);
        barrier();
        if (rank == 0) {
            times[i] = time_operation(test);
        } else {
            stay_away(test);
        }
        barrier();
        if (rank == is(test, "put")) {
            verify(rank ? exposed : recv_buffer, i + 1);
        }
    }
    disconnect_ranks();
    return pair_finish(atomic_load(&board->came_back) ? INFINITY : median(times, TRIES) * 1e9);
}
