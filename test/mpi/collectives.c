/*
 * collectives.c - the common collectives, at sizes that reach each protocol.
 */
#include "check.h"

#include <mpi.h>

static void broadcast(MPI_Comm comm, int rank, int root, int count)
{
    int *values = new_values(count, rank);

    MPI_Bcast(values, count, MPI_INT, root, comm);
    CHECK(values_match(values, count, root));
    free(values);
}

static void reduce(MPI_Comm comm, int rank, int size, int count)
{
    int *mine = new_values(count, rank);
    int *sums = new_values(count, rank);
    int *xors = new_values(count, -1);
    MPI_Request request;

    MPI_Iallreduce(mine, xors, count, MPI_INT, MPI_BXOR, comm, &request);
    MPI_Allreduce(MPI_IN_PLACE, sums, count, MPI_INT, MPI_SUM, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    for (int i = 0; i < count; i++) {
        for (int peer = 0; peer < size; peer++) {
            sums[i] -= value_at(peer, i);
            xors[i] ^= value_at(peer, i);
        }
        CHECK(sums[i] == 0 && xors[i] == 0);
    }
    free(xors);
    free(sums);
    free(mine);
}

static void exchange(MPI_Comm comm, int rank, int size, int count)
{
    int *out = new_values(count * size, rank);
    int *in  = new_values(count * size, -1);

    MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
    for (int i = 0; i < count * size; i++) {
        CHECK(in[i] == value_at(i / count, rank * count + i % count));
    }

    MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
    for (int i = 0; i < count * size; i++) {
        CHECK(in[i] == value_at(i / count, i % count));
    }
    free(in);
    free(out);
}

static void run_all(MPI_Comm comm)
{
    static const int counts[] = {1, 100, 5000, 200000};
    int rank, size;

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    for (int i = 0; i < COUNT_OF(counts); i++) {
        broadcast(comm, rank, i % size, counts[i]);
        reduce(comm, rank, size, counts[i]);
        exchange(comm, rank, size, counts[i]);
        MPI_Barrier(comm);
    }
}

int main(int argc, char **argv)
{
    MPI_Comm half;
    int rank;

    MPI_Init(&argc, &argv);
    check_weft_is_loaded(argc, argv);
    run_all(MPI_COMM_WORLD);

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    run_all(half);
    MPI_Comm_free(&half);

    MPI_Finalize();
    puts("passed");
    return 0;
}
