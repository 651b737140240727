/* params.c - the tests that ucx_perftest knows, and the rules for their parameters. */

#include "params.h"

#include <tools/common/tool.h>
#include <ucs/sys/math.h>

#include <string.h>

#define DEFAULT_ITERATIONS 1000000
#define DEFAULT_WARMUP     10000

const perf_test_t perf_tests[] = {
    {"am_lat", false, PERF_OP_AM, PERF_PING_PONG, 1, "active message latency"},
    {"put_lat", false, PERF_OP_PUT, PERF_PING_PONG, 1, "put latency"},
    {"add_lat", false, PERF_OP_ADD, PERF_PING_PONG, 1, "atomic add latency"},
    {"get", false, PERF_OP_GET, PERF_ROUND_TRIP, 1, "get latency"},
    {"fadd", false, PERF_OP_FADD, PERF_ROUND_TRIP, 1, "atomic fetch-and-add latency"},
    {"swap", false, PERF_OP_SWAP, PERF_ROUND_TRIP, 1, "atomic swap latency"},
    {"cswap", false, PERF_OP_CSWAP, PERF_ROUND_TRIP, 1, "atomic compare-and-swap latency"},
    {"am_bw", false, PERF_OP_AM, PERF_ONE_WAY, 1, "active message bandwidth"},
    {"put_bw", false, PERF_OP_PUT, PERF_ONE_WAY, 32, "put bandwidth"},
    {"get_bw", false, PERF_OP_GET, PERF_ONE_WAY, 32, "get bandwidth"},
    {"add_mr", false, PERF_OP_ADD, PERF_ONE_WAY, 1, "atomic add message rate"},
    {"tag_lat", true, PERF_OP_TAG, PERF_PING_PONG, 1, "tag match latency"},
    {"tag_bw", true, PERF_OP_TAG, PERF_ONE_WAY, 32, "tag match bandwidth"},
    {"tag_sync_lat", true, PERF_OP_TAG_SYNC, PERF_PING_PONG, 1, "tag sync match latency"},
    {"tag_sync_bw", true, PERF_OP_TAG_SYNC, PERF_ONE_WAY, 32, "tag sync match bandwidth"},
    {"ucp_put_lat", true, PERF_OP_PUT, PERF_PING_PONG, 1, "put latency"},
    {"ucp_put_bw", true, PERF_OP_PUT, PERF_ONE_WAY, 32, "put bandwidth"},
    {"ucp_get", true, PERF_OP_GET, PERF_ROUND_TRIP, 1, "get latency"},
    {"ucp_add", true, PERF_OP_ADD, PERF_ONE_WAY, 1, "atomic add message rate"},
    {"ucp_fadd", true, PERF_OP_FADD, PERF_ROUND_TRIP, 1, "atomic fetch-and-add latency"},
    {"ucp_swap", true, PERF_OP_SWAP, PERF_ROUND_TRIP, 1, "atomic swap latency"},
    {"ucp_cswap", true, PERF_OP_CSWAP, PERF_ROUND_TRIP, 1, "atomic compare-and-swap latency"},
    {"stream_bw", true, PERF_OP_STREAM, PERF_ONE_WAY, 1, "stream bandwidth"},
    {"stream_lat", true, PERF_OP_STREAM, PERF_PING_PONG, 1, "stream latency"},
    {"ucp_am_lat", true, PERF_OP_AM, PERF_PING_PONG, 1, "active message latency"},
    {"ucp_am_bw", true, PERF_OP_AM, PERF_ONE_WAY, 32, "active message bandwidth"},
    {0},
};

const char *const perf_layout_names[] = {"short", "shortiov", "bcopy", "zcopy", NULL};

size_t perf_params_size(const perf_params_t *params)
{
    size_t size = 0;

    for (unsigned i = 0; i < params->num_pieces; i++) {
        size += params->pieces[i];
    }
    return size;
}

size_t perf_params_piece_offset(const perf_params_t *params, unsigned piece)
{
    size_t offset = 0;

    for (unsigned i = 0; i < piece; i++) {
        offset += params->piece_stride ? params->piece_stride : params->pieces[i];
    }
    return offset;
}

static bool is_count(uint64_t value, uint64_t min, uint64_t max)
{
    return (value == PERF_AUTO) || ((value >= min) && (value <= max));
}

/* The command line has been checked for all of this; what came from a client has not. */
static bool is_well_formed(const perf_params_t *params)
{
    return (params->test < ucs_static_array_size(perf_tests) - 1) &&
           is_count(params->iterations, 1, PERF_MAX_COUNT) &&
           is_count(params->warmup, 0, PERF_MAX_COUNT) && (params->window <= PERF_MAX_WINDOW) &&
           is_count(params->am_header, 0, UINT16_MAX) && (params->threads >= 1) &&
           (params->threads <= PERF_MAX_THREADS) && (params->thread_mode < UCS_THREAD_MODE_LAST) &&
           (params->async_mode < UCS_ASYNC_MODE_LAST) && (params->layout <= PERF_LAYOUT_AUTO) &&
           (params->num_pieces >= 1) && (params->num_pieces <= PERF_MAX_PIECES) &&
           memchr(params->transport, '\0', sizeof(params->transport)) &&
           memchr(params->device, '\0', sizeof(params->device));
}

static void check_sizes(const perf_params_t *params, const perf_test_t *test)
{
    for (unsigned i = 0; i < params->num_pieces; i++) {
        if ((params->pieces[i] > PERF_MAX_SIZE) || (params->piece_stride > PERF_MAX_SIZE)) {
            tool_usage_error("-s and -i take at most %lu GiB", PERF_MAX_SIZE / UCS_GBYTE);
        }
        if ((params->piece_stride != 0) && (params->piece_stride < params->pieces[i])) {
            tool_usage_error("-i must be at least as large as each size of -s");
        }
    }

    size_t size = perf_params_size(params);
    if ((test->op >= PERF_OP_ADD) && (size != 4) && (size != 8)) {
        tool_usage_error("%s needs -s 4 or -s 8, not %zu", test->name, size);
    }
    if ((params->pieces[params->num_pieces - 1] == 0) && (test->op >= PERF_OP_STREAM)) {
        tool_usage_error("%s needs a size (-s) of at least 1", test->name);
    }
    if ((params->piece_stride != 0) && (params->flags & PERF_FLAG_CHECK)) {
        tool_usage_error("--check cannot be combined with -i");
    }
}

static void check_layer(const perf_params_t *params, const perf_test_t *test)
{
    if (test->is_ucp) {
        return;
    }
    if (*params->transport == '\0') {
        tool_usage_error("%s needs a transport (-x); ucx_info -d lists them", test->name);
    }
    if (params->threads > 1) {
        tool_usage_error("-T applies only to UCP tests, and %s tests UCT", test->name);
    }
}

static void set_default(uint64_t *value, uint64_t fallback)
{
    if (*value == PERF_AUTO) {
        *value = fallback;
    }
}

void perf_params_settle(perf_params_t *params)
{
    if (!is_well_formed(params)) {
        tool_fail("the client asked for a test that makes no sense");
    }

    const perf_test_t *test = &perf_tests[params->test];
    check_sizes(params, test);
    check_layer(params, test);

    set_default(&params->iterations, DEFAULT_ITERATIONS);
    set_default(&params->warmup, ucs_min(DEFAULT_WARMUP, ucs_div_round_up(params->iterations, 10)));
    set_default(&params->am_header, test->is_ucp ? 0 : ucs_min(8, perf_params_size(params)));
    if ((params->window == 0) || (test->pattern == PERF_PING_PONG)) {
        params->window = test->window;
    }
    if (!test->is_ucp && (test->op == PERF_OP_AM) &&
        (params->am_header > perf_params_size(params))) {
        tool_usage_error("-H cannot exceed -s, which includes the header in %s", test->name);
    }
}
