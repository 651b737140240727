/*
 * pingpong.c - the MPI job that contrib/quickstart runs: latency and bandwidth between two ranks.
 */
#include <mpi.h>
#include <stdio.h>

#define LARGE (1 << 20)

static char buffer[LARGE];

static void bounce(int rank, int length, int rounds)
{
    for (int i = 0; i < 2 * rounds; i++) {
        if (i % 2 == rank) {
            MPI_Send(buffer, length, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, length, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

/* The mean time one way, after a warm-up. */
static double seconds_per_message(int rank, int length, int rounds)
{
    bounce(rank, length, rounds / 10);
    double start = MPI_Wtime();
    bounce(rank, length, rounds);
    return (MPI_Wtime() - start) / (2.0 * rounds);
}

int main(int argc, char **argv)
{
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < LARGE; i++) {
        buffer[i] = (char)i;
    }

    double small = seconds_per_message(rank, 8, 100000);
    double large = seconds_per_message(rank, LARGE, 1000);
    if (rank == 0) {
        printf("latency:   %.2f us (8 bytes, one way)\n", small * 1e6);
        printf("bandwidth: %.1f GB/s (1 MiB, ping-pong)\n", LARGE / large / 1e9);
    }
    MPI_Finalize();
    return 0;
}
