/*
 * Compares two ways of doing one thing, within one pair of processes.
 *
 *     turns TEST SIZE cliff         each size up to SIZE against the one 10% smaller
 *     turns TEST SIZE tenfold       SIZE against a tenth of it
 *     turns TEST SIZE NAME=VALUE    a worker with this setting against one without
 *     turns TEST SIZE peer_errors   an endpoint in peer error mode against a plain one
 *     turns TEST SIZE idle_peers    a worker with idle peers against one with none
 *     turns TEST SIZE alone         no comparison: nanoseconds per round
 *     turns TEST SIZE one_cpu       the same, with both ranks on one CPU
 *
 * A machine's speed can change severalfold at any moment, so the two sides alternate in turns far
 * shorter than that, and the result is the median ratio of neighbouring turns.
 */
#include "crowd.h"

#define TURN_SECONDS 200e-6
#define MAX_TURNS    101
#define SUSPECT      1.3 /* a step in the cliff test that deserves a longer look */
#define STREAM_BYTES (8 << 20)

typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    size_t size;
} side_t;

static void (*workload)(void);
static ucp_tag_t match_mask;
static ucs_status_ptr_t *requests;

static void send_all(int reverse)
{
    for (size_t n = 0; (rank == 0) && (n < size); n++) {
        size_t i = reverse ? size - 1 - n : n;

        complete(ucp_tag_send_nbx(ep, send_buffer + i, 1, i << 24, &plain));
    }
}

static ucs_status_ptr_t receive_one(size_t i)
{
    return ucp_tag_recv_nbx(worker, recv_buffer + i, 1, i << 24, match_mask, &plain);
}

/* SIZE receives are posted, and then their messages come in reverse. */
static void posted(void)
{
    for (size_t i = 0; (rank == 1) && (i < size); i++) {
        requests[i] = receive_one(i);
    }
    barrier();
    send_all(1);
    for (size_t i = size; (rank == 1) && (i-- > 0);) {
        complete(requests[i]);
    }
}

/* SIZE messages arrive, and then they are received in reverse. */
static void unexpected(void)
{
    barrier();
    send_all(0);
    barrier();
    for (size_t i = size; (rank == 1) && (i-- > 0);) {
        complete(receive_one(i));
    }
}

static side_t current_side(size_t its_size)
{
    return (side_t){context, worker, ep, its_size};
}

static void take_side(side_t side)
{
    context = side.context;
    worker  = side.worker;
    ep      = side.ep;
    size    = side.size;
}

static double time_turn(side_t side, long rounds)
{
    take_side(side);
    time_batch(workload, rounds / 4); /* the other side has just had the caches */
    return time_batch(workload, rounds);
}

/* Returns how many times longer a round takes on the second side. */
static double compare(side_t first, side_t second, int turns)
{
    double ratios[MAX_TURNS];
    long rounds;

    alarm(HANG_SECONDS); /* a sweep makes many comparisons */
    time_turn(first, 1);
    time_turn(second, 1);
    rounds = count_rounds(workload, TURN_SECONDS);
    for (int i = 0; i < turns; i++) {
        double early = time_turn((i % 2) ? second : first, rounds);
        double late  = time_turn((i % 2) ? first : second, rounds);

        ratios[i] = (i % 2) ? early / late : late / early;
    }
    return agree(median(ratios, turns));
}

/* Prints each size with the step up to it, and returns the steepest step. */
static double find_cliff(void)
{
    double worst = 0;

    for (size_t larger = size, smaller; larger > 1; larger = smaller) {
        double step;

        smaller = larger * 9 / 10;
        window  = (larger < STREAM_BYTES / WINDOW) ? WINDOW : 1 + STREAM_BYTES / (larger + 1);
        step =
            compare(current_side(smaller), current_side(larger), (larger < STREAM_BYTES) ? 7 : 3);
        if (step > SUSPECT) {
            step = compare(current_side(smaller), current_side(larger), 21);
        }
        if (rank == 0) {
            printf("%zu %g ", larger, step);
        }
        worst = (step > worst) ? step : worst;
    }
    return worst;
}

/* Opens a second connection that differs from the first in one way, and compares them. */
static double compare_variant(char *variant)
{
    int peer_errors = strcmp(variant, "peer_errors") == 0;
    int idle_peers  = strcmp(variant, "idle_peers") == 0;
    side_t first    = current_side(size), second;
    ucp_config_t *config;
    double ratio;

    REQUIRE(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    if (!peer_errors && !idle_peers) {
        const char *name = strsep(&variant, "=");

        REQUIRE((variant != NULL) && (ucp_config_modify(config, name, variant) == UCS_OK));
    }
    connect_ranks(config, peer_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE);
    ucp_config_release(config);
    add_idle_peers(idle_peers ? CROWD : 0);

    second = current_side(size);
    ratio  = compare(first, second, MAX_TURNS);
    take_side(second);
    disconnect_ranks();
    end_idle_peers();
    take_side(first);
    return ratio;
}

static double time_alone(void)
{
    long rounds = count_rounds(workload, BATCH_SECONDS);
    double times[5];

    for (int i = 0; i < 5; i++) {
        times[i] = time_batch(workload, rounds) / rounds * 1e9;
    }
    return median(times, 5);
}

int main(int argc, char **argv)
{
    double result;

    REQUIRE(argc == 4);
    ranks_share_cpu = strcmp(argv[3], "one_cpu") == 0;
    pair_start(argc, argv);
    workload   = (strcmp(argv[1], "tag_lat") == 0)     ? tag_lat
                 : (strcmp(argv[1], "tag_bw") == 0)    ? tag_bw
                 : (strstr(argv[1], "posted") != NULL) ? posted
                                                       : unexpected;
    match_mask = (strstr(argv[1], "wildcard") != NULL) ? ANY_SOURCE : ALL_BITS;
    requests   = calloc((workload == posted) ? size : 1, sizeof(*requests));
    REQUIRE(requests != NULL);
    connect_ranks(NULL, UCP_ERR_HANDLING_MODE_NONE);
    fill(send_buffer, 1);

    if (ranks_share_cpu || (strcmp(argv[3], "alone") == 0)) {
        result = time_alone();
    } else if (strcmp(argv[3], "cliff") == 0) {
        result = find_cliff();
    } else if (strcmp(argv[3], "tenfold") == 0) {
        result = compare(current_side(size / 10), current_side(size), 3);
    } else {
        result = compare_variant(argv[3]);
    }

    size = strtoul(argv[2], NULL, 10);
    if (rank == 1) {
        verify(recv_buffer, 1);
    }
    disconnect_ranks();
    return pair_finish(result);
}
