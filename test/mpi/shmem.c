/*
 * shmem.c - OpenSHMEM on the symmetric heap and on static data: puts, gets, order and atomics.
 */
#include "check.h"

#include <shmem.h>

#define LENGTH 300000
#define ROUNDS 50

typedef struct {
    int values[LENGTH];
    long arrived, added, swapped, tickets;
} symmetric_t;

static int me, pes, left, right;

/* The fence must keep the flag behind the data. */
static void transfer(symmetric_t *data, int count)
{
    int *out = new_values(count, me + count);
    int *in  = new_values(count, -1);

    shmem_int_put(data->values, out, count, right);
    shmem_fence();
    shmem_long_p(&data->arrived, count, right);
    shmem_long_wait_until(&data->arrived, SHMEM_CMP_EQ, count);
    CHECK(values_match(data->values, count, left + count));

    shmem_barrier_all();
    shmem_int_get(in, data->values, count, right);
    CHECK(values_match(in, count, me + count));
    shmem_barrier_all();
    free(in);
    free(out);
}

static void counters(symmetric_t *data)
{
    long last_ticket = -1;

    for (int round = 0; round < ROUNDS; round++) {
        shmem_long_atomic_add(&data->added, 1, 0);

        long guess, seen = 0;
        do {
            guess = seen;
            seen  = shmem_long_atomic_compare_swap(&data->swapped, guess, guess + 1, 0);
        } while (seen != guess);

        long ticket = shmem_long_atomic_fetch_inc(&data->tickets, 0);
        CHECK(ticket > last_ticket);
        last_ticket = ticket;
    }
    shmem_barrier_all();

    if (me == 0) {
        long total = (long)pes * ROUNDS;
        CHECK(data->added == total);
        CHECK(data->swapped == total);
        CHECK(data->tickets == total);
    }
}

static void run_all(symmetric_t *data)
{
    static const int counts[] = {1, 30, 3000, LENGTH};

    for (int i = 0; i < COUNT_OF(counts); i++) {
        transfer(data, counts[i]);
    }
    counters(data);
}

int main(int argc, char **argv)
{
    static symmetric_t in_static_data;

    shmem_init();
    check_weft_is_loaded(argc, argv);
    me    = shmem_my_pe();
    pes   = shmem_n_pes();
    left  = (me + pes - 1) % pes;
    right = (me + 1) % pes;

    symmetric_t *on_heap = shmem_calloc(1, sizeof(*on_heap));
    CHECK(on_heap != NULL);
    shmem_barrier_all(); /* Open MPI clears the memory after its own barrier. */
    run_all(on_heap);
    run_all(&in_static_data);
    shmem_free(on_heap);

    shmem_finalize();
    puts("passed");
    return 0;
}
