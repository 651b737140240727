/*
 * compute.c - work that sends nothing, on whichever allocator the process has.
 *
 * usage: compute triad | gather | small | mixed | touch. Prints nanoseconds for each step.
 */
#include <ucp/api/ucp.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORDS   (16L << 20) /* of each array: far more than the caches hold */
#define BLOCKS  1000
#define BATCHES 5

static double *a, *b, *c;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static uint64_t draw(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 33;
}

/* Keeps the compiler from dropping the work behind a pointer. */
static void *use(void *pointer)
{
    if (pointer == NULL) {
        abort();
    }
    __asm__ volatile("" : : "r"(pointer) : "memory");
    return pointer;
}

static double *touched_array(void)
{
    return use(memset(use(malloc(WORDS * sizeof(double))), 0, WORDS * sizeof(double)));
}

static long triad(void)
{
    for (long i = 0; i < WORDS; i++) {
        a[i] = b[i] + 3 * c[i];
    }
    use(a);
    return WORDS;
}

static long gather(void)
{
    uint64_t state = 1;

    for (long i = 0; i < WORDS / 8; i++) {
        a[i] = b[draw(&state) % WORDS];
    }
    use(a);
    return WORDS / 8;
}

/* Replaces blocks at random, among so many that are live. */
static long churn(uint64_t size_mask)
{
    static void *blocks[BLOCKS];
    const long steps = 1000000;
    uint64_t state   = 1;

    for (long i = 0; i < steps; i++) {
        void **block = &blocks[draw(&state) % BLOCKS];

        free(*block);
        *block = use(malloc(8 + (draw(&state) & size_mask)));
    }
    return steps;
}

static long small(void)
{
    return churn(255);
}

static long mixed(void)
{
    return churn(8191);
}

static long touch(void)
{
    free(touched_array());
    return WORDS * sizeof(double) / 4096;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        long (*batch)(void);
    } kernels[]         = {{"triad", triad}, {"gather", gather}, {"small", small},
                           {"mixed", mixed}, {"touch", touch},   {NULL, NULL}},
      *kernel           = kernels;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    double best = 1e18;

    while ((argc == 2) && (kernel->name != NULL) && (strcmp(kernel->name, argv[1]) != 0)) {
        kernel++;
    }
    if ((argc != 2) || (kernel->name == NULL) || (ucp_init(&params, NULL, &context) != UCS_OK)) {
        fprintf(stderr, "usage: compute triad | gather | small | mixed | touch\n");
        return 2;
    }
    if ((kernel->batch == triad) || (kernel->batch == gather)) {
        a = touched_array();
        b = touched_array();
        c = touched_array();
        sleep(2); /* a real run outlasts the wait for huge pages */
    }

    for (int i = 0; i < BATCHES; i++) {
        double start = now();
        long steps   = kernel->batch();
        double each  = (now() - start) / (double)steps;

        best = (each < best) ? each : best;
    }
    ucp_cleanup(context);
    printf("%.3f\n", best);
    return 0;
}
