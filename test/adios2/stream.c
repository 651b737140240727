/*
 * stream.c - either end of an ADIOS2 stream on its UCX data plane: stream LIBDIR write|read.
 *
 * Each rank writes one slice of an array in every step. Each reader checks a range that crosses
 * the slices.
 */
#include "../mpi/check.h"

#include <adios2_c.h>
#include <mpi.h>

enum {
    STEPS  = 6,
    LENGTH = 1 << 20
};

static int values[LENGTH];

static void write_steps(adios2_io *io, adios2_engine *engine, int rank, int ranks)
{
    size_t shape = LENGTH, count = LENGTH / ranks, start = count * rank;
    adios2_variable *array = adios2_define_variable(io, "array", adios2_type_int32_t, 1, &shape,
                                                    &start, &count, adios2_constant_dims_true);
    adios2_step_status status;

    for (size_t step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < count; i++) {
            values[i] = value_at((int)step, (int)(start + i));
        }
        CHECK(adios2_begin_step(engine, adios2_step_mode_append, -1, &status) == adios2_error_none);
        CHECK(adios2_put(engine, array, values, adios2_mode_sync) == adios2_error_none);
        CHECK(adios2_end_step(engine) == adios2_error_none);
    }
}

static void read_steps(adios2_io *io, adios2_engine *engine)
{
    adios2_step_status status;

    for (size_t step = 0; step < STEPS; step++) {
        size_t count = (size_t)LENGTH >> (3 * step), start = (LENGTH - count) / 2;

        CHECK(adios2_begin_step(engine, adios2_step_mode_read, -1, &status) == adios2_error_none);
        CHECK(status == adios2_step_status_ok);

        adios2_variable *array = adios2_inquire_variable(io, "array");
        CHECK(adios2_set_selection(array, 1, &start, &count) == adios2_error_none);
        CHECK(adios2_get(engine, array, values, adios2_mode_sync) == adios2_error_none);
        CHECK(adios2_end_step(engine) == adios2_error_none);
        for (size_t i = 0; i < count; i++) {
            CHECK(values[i] == value_at((int)step, (int)(start + i)));
        }
    }
    CHECK(adios2_begin_step(engine, adios2_step_mode_read, -1, &status) == adios2_error_none);
    CHECK(status == adios2_step_status_end_of_stream);
}

int main(int argc, char **argv)
{
    int rank, ranks;

    CHECK(argc == 3);
    MPI_Init(&argc, &argv);
    check_weft_is_loaded(argc - 1, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int is_writer       = strcmp(argv[2], "write") == 0;
    adios2_adios *adios = adios2_init_mpi(MPI_COMM_WORLD);
    adios2_io *io       = adios2_declare_io(adios, "stream");
    CHECK(adios2_set_engine(io, "SST") == adios2_error_none);
    CHECK(adios2_set_parameters(io, "DataTransport=UCX,ControlInterface=lo") == adios2_error_none);

    adios2_engine *engine =
        adios2_open(io, "stream", is_writer ? adios2_mode_write : adios2_mode_read);
    CHECK(engine != NULL);
    is_writer ? write_steps(io, engine, rank, ranks) : read_steps(io, engine);
    CHECK(adios2_close(engine) == adios2_error_none);
    CHECK(adios2_finalize(adios) == adios2_error_none);
    MPI_Finalize();
    puts("passed");
    return 0;
}
