/*
 * threads.c - several threads of each rank send and receive at once, under MPI_THREAD_MULTIPLE.
 */
#include "check.h"

#include <mpi.h>
#include <pthread.h>

#define THREADS 3
#define ROUNDS  24

static int rank, left, right;

static void *exchange(void *arg)
{
    static const int counts[] = {1, 500, 9000, 150000};
    int tag                   = *(int *)arg;

    for (int round = 0; round < ROUNDS; round++) {
        int count = counts[(round + tag) % COUNT_OF(counts)];
        int seed  = 100 * (round * THREADS + tag);
        int *out  = new_values(count, seed + rank);
        int *in   = new_values(count, -1);

        MPI_Sendrecv(out, count, MPI_INT, right, tag, in, count, MPI_INT, left, tag, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(values_match(in, count, seed + left));
        free(in);
        free(out);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int tags[THREADS], provided, size;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    check_weft_is_loaded(argc, argv);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left  = (rank + size - 1) % size;
    right = (rank + 1) % size;

    for (int i = 0; i < THREADS; i++) {
        tags[i] = i;
        CHECK(pthread_create(&threads[i], NULL, exchange, &tags[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
    }

    MPI_Finalize();
    puts("passed");
    return 0;
}
