/*
 * p2p.c - point-to-point messages around a ring: sizes, datatypes, order, probes and errors.
 */
#include "check.h"

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static int rank, left, right;

static void contiguous(int count)
{
    int *out = new_values(count, rank + count);
    int *in  = new_values(count, -1);
    MPI_Request request;
    MPI_Status status;
    int received;

    MPI_Isend(out, count, MPI_INT, right, 1, WORLD, &request);
    MPI_Recv(in, count + 1, MPI_INT, left, 1, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Get_count(&status, MPI_INT, &received);
    CHECK(received == count && status.MPI_SOURCE == left);
    CHECK(values_match(in, count, left + count));
    free(in);
    free(out);
}

/* Each side has its own stride, and a stride of 1 is contiguous. */
static void strided(int count, int send_stride, int recv_stride)
{
    int *out = new_values(count * send_stride, rank);
    int *in  = new_values(count * recv_stride, -1);
    MPI_Datatype send_type, recv_type;

    MPI_Type_vector(count, 1, send_stride, MPI_INT, &send_type);
    MPI_Type_vector(count, 1, recv_stride, MPI_INT, &recv_type);
    MPI_Type_commit(&send_type);
    MPI_Type_commit(&recv_type);
    MPI_Sendrecv(out, 1, send_type, right, 2, in, 1, recv_type, left, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&recv_type);
    MPI_Type_free(&send_type);

    for (int i = 0; i < count * recv_stride; i++) {
        int in_gap = i % recv_stride != 0;
        CHECK(in[i] == (in_gap ? value_at(-1, i) : value_at(left, i / recv_stride * send_stride)));
    }
    free(in);
    free(out);
}

/* Small messages must not overtake large ones, though all arrive before they are expected. */
static void probed_in_order(void)
{
    static const int counts[] = {1, 300000, 0, 5000, 2, 70000, 3};
    MPI_Request requests[COUNT_OF(counts)];
    int *out[COUNT_OF(counts)];

    for (int i = 0; i < COUNT_OF(counts); i++) {
        out[i] = new_values(counts[i], rank + i);
        MPI_Isend(out[i], counts[i], MPI_INT, right, i, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);

    for (int i = 0; i < COUNT_OF(counts); i++) {
        MPI_Message message;
        MPI_Status status;
        int count;

        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(status.MPI_SOURCE == left && status.MPI_TAG == i && count == counts[i]);

        int *in = new_values(count, -1);
        MPI_Mrecv(in, count, MPI_INT, &message, MPI_STATUS_IGNORE);
        CHECK(values_match(in, count, left + i));
        free(in);
    }

    for (int i = 0; i < COUNT_OF(counts); i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        free(out[i]);
    }
    MPI_Barrier(WORLD);
}

static void synchronous_send_waits_for_its_receive(void)
{
    MPI_Request request;
    int done, in = -1;

    MPI_Issend(&rank, 1, MPI_INT, right, 3, WORLD, &request);
    MPI_Probe(left, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);

    MPI_Barrier(WORLD);
    MPI_Recv(&in, 1, MPI_INT, left, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(in == left);
}

static void receive_is_cancelled(void)
{
    MPI_Request request;
    MPI_Status status;
    int in, cancelled;

    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 4, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

static void truncation_is_reported(int count)
{
    int *out  = new_values(count, rank);
    int in[2] = {0, -1};
    MPI_Request request;
    int error;

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Isend(out, count, MPI_INT, right, 5, WORLD, &request);
    MPI_Error_class(MPI_Recv(in, 1, MPI_INT, left, 5, WORLD, MPI_STATUS_IGNORE), &error);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(error == MPI_ERR_TRUNCATE && in[1] == -1);
    free(out);
}

int main(int argc, char **argv)
{
    int size;

    MPI_Init(&argc, &argv);
    check_weft_is_loaded(argc, argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left  = (rank + size - 1) % size;
    right = (rank + 1) % size;

    for (int count = 1; count <= 1 << 20; count *= 2) {
        contiguous(count - 1);
        contiguous(count);
    }
    for (int count = 1; count <= 200000; count *= 7) {
        strided(count, 3, 1);
        strided(count, 1, 2);
        strided(count, 2, 3);
    }
    probed_in_order();
    synchronous_send_waits_for_its_receive();
    receive_is_cancelled();
    truncation_is_reported(2);
    truncation_is_reported(200000);

    MPI_Finalize();
    puts("passed");
    return 0;
}
