/*
 * one_sided.c - puts, gets, atomics and locks, on each kind of window.
 */
#include "check.h"

#include <mpi.h>

#define WORLD  MPI_COMM_WORLD
#define LENGTH 300000
#define BYTES  ((MPI_Aint)sizeof(int) * LENGTH)
#define ROUNDS 20

static int rank, size, left, right;

static void put_then_get(MPI_Win win, const int *local, MPI_Aint remote, int count)
{
    int *out = new_values(count, rank + count);
    int *in  = new_values(count, -1);

    MPI_Win_fence(0, win);
    MPI_Put(out, count, MPI_INT, right, remote, count, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(values_match(local, count, left + count));
    MPI_Get(in, count, MPI_INT, right, remote, count, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(values_match(in, count, rank + count));
    free(in);
    free(out);
}

static void transfers(MPI_Win win, const int *local, MPI_Aint remote)
{
    static const int counts[] = {1, 30, 3000, LENGTH};

    for (int i = 0; i < COUNT_OF(counts); i++) {
        put_then_get(win, local, remote, counts[i]);
    }
}

/* Every rank raises four counters on rank 0, each in another way. No increment may be lost. */
static void counters(void)
{
    enum {
        ACCUMULATED,
        FETCHED,
        SWAPPED,
        LOCKED,
        COUNTERS
    };
    const long one = 1, step = sizeof(long);
    long *cells = calloc(COUNTERS, sizeof(long));
    long seen, guess, next;
    MPI_Win win;

    CHECK(cells != NULL);
    MPI_Win_create(cells, COUNTERS * step, (int)step, MPI_INFO_NULL, WORLD, &win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, ACCUMULATED, 1, MPI_LONG, MPI_SUM, win);
        MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, FETCHED, MPI_SUM, win);
        MPI_Win_flush(0, win);
        do {
            guess = seen;
            next  = guess + 1;
            MPI_Compare_and_swap(&next, &guess, &seen, MPI_LONG, 0, SWAPPED, win);
            MPI_Win_flush(0, win);
        } while (seen != guess);
        MPI_Win_unlock(0, win);

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&seen, 1, MPI_LONG, 0, LOCKED, 1, MPI_LONG, win);
        MPI_Win_flush(0, win);
        next = seen + 1;
        MPI_Put(&next, 1, MPI_LONG, 0, LOCKED, 1, MPI_LONG, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);
    MPI_Win_free(&win);

    for (int i = 0; i < COUNTERS && rank == 0; i++) {
        CHECK(cells[i] == (long)size * ROUNDS);
    }
    free(cells);
}

int main(int argc, char **argv)
{
    int *heap = new_values(LENGTH, -1), *allocated;
    MPI_Aint address, remote;
    MPI_Win win;

    MPI_Init(&argc, &argv);
    check_weft_is_loaded(argc, argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left  = (rank + size - 1) % size;
    right = (rank + 1) % size;

    MPI_Win_create(heap, BYTES, 1, MPI_INFO_NULL, WORLD, &win);
    transfers(win, heap, 0);
    MPI_Win_free(&win);

    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &allocated, &win);
    transfers(win, allocated, 0);
    MPI_Win_free(&win);

    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, heap, BYTES);
    MPI_Get_address(heap, &address);
    MPI_Sendrecv(&address, 1, MPI_AINT, left, 0, &remote, 1, MPI_AINT, right, 0, WORLD,
                 MPI_STATUS_IGNORE);
    transfers(win, heap, remote);
    MPI_Win_detach(win, heap);
    MPI_Win_free(&win);

    counters();

    MPI_Finalize();
    free(heap);
    puts("passed");
    return 0;
}
