/*
 * check.c - the --check mode.
 *
 * Both sides fill their send buffers alike before a round, so afterwards each can tell by itself
 * what its receive buffer must hold. The bytes differ by lane, iteration and offset.
 */

#include "run.h"

#include <inttypes.h>
#include <string.h>

static bool has_target_words(const perf_run_t *run)
{
    /* An add in a ping-pong starts from 0, so it ends like a put. */
    return (run->test->op >= PERF_OP_ADD) && (run->test->pattern != PERF_PING_PONG);
}

void perf_check_prepare(perf_lane_t *lane, uint64_t first_iteration)
{
    const perf_run_t *run = lane->run;
    uint64_t state        = first_iteration * PERF_MAX_THREADS + lane->index;
    size_t length         = perf_slot(run, lane->round_length);

    /* Buffers are whole pages, so the last word fits. The constants are Knuth's. */
    for (size_t offset = 0; offset < length; offset += sizeof(state)) {
        state         = state * 6364136223846793005ul + 1442695040888963407ul;
        uint64_t word = state ^ (state >> 32);
        memcpy(lane->send_buffer + offset, &word, sizeof(word));
    }
    if (has_target_words(run)) {
        memcpy(lane->recv_buffer, lane->send_buffer, length);
    }
}

static void verify_bytes(const perf_lane_t *lane, size_t slot, uint64_t iteration)
{
    const uint8_t *expected = (uint8_t *)lane->send_buffer + slot;
    const uint8_t *actual   = (uint8_t *)lane->recv_buffer + slot;
    size_t i                = 0;

    if (memcmp(actual, expected, lane->run->size) != 0) {
        while ((i < lane->run->size - 1) && (actual[i] == expected[i])) {
            i++;
        }
        tool_fail("wrong data in iteration %" PRIu64 ": byte %zu of %zu is 0x%02x, not 0x%02x",
                  iteration, i, lane->run->size, actual[i], expected[i]);
    }
}

static void verify_word(const perf_run_t *run, const char *what, const void *address,
                        uint64_t expected, uint64_t iteration)
{
    uint64_t actual = perf_load_word(run, address);

    expected &= UINT64_MAX >> (64 - 8 * run->size);
    if (actual != expected) {
        tool_fail("wrong data in iteration %" PRIu64 ": the %s is 0x%" PRIx64 ", not 0x%" PRIx64,
                  iteration, what, actual, expected);
    }
}

static void verify_atomic(const perf_lane_t *lane, size_t slot, uint64_t iteration)
{
    const perf_run_t *run = lane->run;
    uint64_t before       = perf_load_word(run, lane->send_buffer + slot);
    uint64_t after        = (run->test->op <= PERF_OP_FADD) ? (2 * before) : ~before;

    if (run->is_server) {
        verify_word(run, "target", lane->recv_buffer + slot, after, iteration);
    }
    if (run->is_client && (run->test->op != PERF_OP_ADD)) {
        verify_word(run, "reply", lane->send_buffer + slot + PERF_REPLY_OFFSET, before, iteration);
    }
}

void perf_check_verify(perf_lane_t *lane, uint64_t first_iteration)
{
    const perf_run_t *run = lane->run;
    bool has_data         = (run->test->pattern == PERF_PING_PONG) ||
                    ((run->test->op == PERF_OP_GET) ? run->is_client : run->is_server);

    for (uint64_t sn = 0; sn < lane->round_length; sn++) {
        if (has_target_words(run)) {
            verify_atomic(lane, perf_slot(run, sn), first_iteration + sn);
        } else if (has_data) {
            verify_bytes(lane, perf_slot(run, sn), first_iteration + sn);
        }
    }
}
