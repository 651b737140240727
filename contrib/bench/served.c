/*
 * Times a run of operations on the heap of a target that makes no call.
 *
 *     served fadd|get|put SIZE    a put includes its flush
 *
 * The target sleeps, so that its CPU is free. Prints three medians, in nanoseconds: the first
 * operation after the target has left, each one after that, and one while the target polls. The
 * first two are inf if the target ever had to come back.
 */
#include "link.h"

#include <math.h>

#define TRIES            9
#define RUN              101
#define AWAY_SECONDS     0.010
#define PATIENCE_SECONDS 2.0

static double time_one(void (*operation)(void))
{
    double start = now();

    operation();
    return now() - start;
}

static double time_run(void (*operation)(void))
{
    double times[RUN];

    for (int i = 0; i < RUN; i++) {
        times[i] = time_one(operation);
    }
    return median(times, RUN);
}

static void put_and_flush(void)
{
    detach(ucp_put_nbx(ep, send_buffer, size, remote_address, rkey, &plain));
    complete(ucp_ep_flush_nbx(ep, &plain));
}

static void stay_away(void)
{
    double deadline = now() + PATIENCE_SECONDS;

    atomic_store(&board->is_away, 1);
    while (atomic_load(&board->is_done) == 0) {
        if (now() < deadline) {
            usleep(20000);
        } else {
            atomic_store(&board->came_back, 1);
            ucp_worker_progress(worker);
        }
    }
    atomic_store(&board->is_away, 0);
    atomic_store(&board->is_done, 0);
}

static void await_absence(void)
{
    while (atomic_load(&board->is_away) == 0) {
        ucp_worker_progress(worker);
    }
    for (double start = now(); now() - start < AWAY_SECONDS;) {
        ucp_worker_progress(worker);
    }
}

int main(int argc, char **argv)
{
    double first[TRIES] = {0}, following[TRIES] = {0}, polled[TRIES] = {0};
    void (*operation)(void);
    int tries, status;

    pair_start(argc, argv);
    operation = (strcmp(argv[1], "fadd") == 0)  ? fetch_add
                : (strcmp(argv[1], "get") == 0) ? get
                                                : put_and_flush;
    connect_ranks(NULL, UCP_ERR_HANDLING_MODE_NONE);
    expose_memory(1);

    for (tries = 0; (tries < TRIES) && !atomic_load(&board->came_back); tries++) {
        if (rank == 0) {
            polled[tries] = time_run(operation);
        }
        barrier();
        if (rank == 0) {
            await_absence();
            first[tries]     = time_one(operation);
            following[tries] = time_run(operation);
            atomic_store(&board->is_done, 1);
        } else {
            stay_away();
        }
        barrier();
    }
    disconnect_ranks();

    if (rank == 0) {
        double scale = atomic_load(&board->came_back) ? INFINITY : 1e9;

        REQUIRE(wait(&status) > 0 && status == 0);
        printf("%g %g %g\n", median(first, tries) * scale, median(following, tries) * scale,
               median(polled, tries) * 1e9);
    }
    return 0;
}
