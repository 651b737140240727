/*
 * outage.c - a job whose links, rail0 and rail1, go down in turn and then both for a while.
 *
 * Rank 0 takes each down on its own host, with messages under way. WEFT_TEST_FAULT gives one
 * command to run in the place of all that.
 */
#include "check.h"

#include <mpi.h>

#define COUNT 300000

static const char *const faults[] = {
    "true",
    "ip link set rail0 down",
    "ip link set rail0 up && ip link set rail1 down",
    "ip link set rail0 down || exit; { sleep 2; ip link set rail0 up; ip link set rail1 up; } &",
    "true",
};

static void exchange(int rank, int size, int round, const char *fault)
{
    int *out = new_values(COUNT * size, (round * size) + rank);
    int *in  = new_values(COUNT * size, -1);
    MPI_Request request;

    MPI_Ialltoall(out, COUNT, MPI_INT, in, COUNT, MPI_INT, MPI_COMM_WORLD, &request);
    CHECK(rank != 0 || system(fault) == 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT * size; i++) {
        CHECK(in[i] == value_at((round * size) + (i / COUNT), (rank * COUNT) + (i % COUNT)));
    }
    free(in);
    free(out);
}

int main(int argc, char **argv)
{
    const char *only = getenv("WEFT_TEST_FAULT");
    int rank, size, sum;

    MPI_Init(&argc, &argv);
    check_weft_is_loaded(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int round = 0; round < 4 * ((only == NULL) ? COUNT_OF(faults) : 2); round++) {
        const char *fault = (round % 4 == 0) ? faults[round / 4] : "true";

        exchange(rank, size, round, (only == NULL) ? fault : (round == 4) ? only : "true");
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CHECK(sum == round * size);
    }

    MPI_Finalize();
    puts("passed");
    return 0;
}
