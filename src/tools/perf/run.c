/* run.c - the loops of a test, and the barrier that keeps its threads and processes in step. */

#include "run.h"
#include "report.h"

#include <tools/common/channel.h>
#include <ucs/sys/math.h>
#include <ucs/sys/sys.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define STALL_LIMIT_SEC 60

/*
 * Polls between the system calls of a barrier. Few, so that both sides leave it together, except
 * where the server of a one-sided test waits: its polling is then part of what is measured.
 */
#define BARRIER_POLLS 32
#define SERVING_POLLS 4096

void perf_stall(perf_lane_t *lane, perf_wait_t *wait)
{
    ucs_time_t now = ucs_get_coarse_time();

    if (wait->since == 0) {
        wait->since = now;
    } else if (now - wait->since > ucs_time_from_sec(STALL_LIMIT_SEC)) {
        tool_fail("an operation did not end in %d seconds%s", STALL_LIMIT_SEC,
                  (lane->run->params.flags & PERF_FLAG_PASSIVE)
                      ? "; this transport may need the server to poll, which -o forbids"
                      : "");
    } else if (now - wait->since > ucs_time_from_msec(100)) {
        channel_watch(lane->run->channel, -1, 0);
    }
    sched_yield();
}

/* Unlike an operation, a barrier may last as long as the peer's whole test. */
static void idle(perf_lane_t *lane, unsigned polls)
{
    unsigned events = 0;

    for (unsigned i = 0; i < polls; i++) {
        events += lane->run->layer->progress(lane);
    }
    if (events == 0) {
        sched_yield();
    }
}

/* Waits for every lane of both sides. The first lane speaks for its process. */
static void barrier(perf_lane_t *lane, unsigned polls)
{
    perf_run_t *run = lane->run;
    unsigned passed = run->barriers;
    char token      = 0;

    run->arrived++;
    if (lane->index != 0) {
        while (run->barriers == passed) {
            idle(lane, polls);
        }
        return;
    }

    while (run->arrived < run->params.threads) {
        idle(lane, polls);
    }
    if (run->channel != CHANNEL_LOOPBACK) {
        channel_send(run->channel, &token, 1);
        while (!channel_is_readable(run->channel)) {
            idle(lane, polls);
        }
        channel_recv(run->channel, &token, 1);
    }
    run->arrived = 0;
    run->barriers++;
}

static void receive(perf_lane_t *lane, uint64_t sn)
{
    const perf_run_t *run = lane->run;

    if (run->test->op < PERF_OP_PUT) {
        run->layer->recv(lane, sn);
    } else if (run->test->op == PERF_OP_PUT) {
        const volatile uint8_t *stamp = (uint8_t *)lane->recv_buffer + run->size - 1;

        PERF_WAIT(lane, run->layer->progress(lane), *stamp == (uint8_t)(sn + 1));
    } else {
        uint32_t sum = (sn + 1) * perf_load_word(run, lane->send_buffer);

        PERF_WAIT(lane, run->layer->progress(lane),
                  (uint32_t)perf_load_word(run, lane->recv_buffer) == sum);
    }
}

/* @a meter is NULL while warming up. */
static void client_round(perf_lane_t *lane, perf_meter_t *meter)
{
    const perf_run_t *run = lane->run;
    bool receives =
        (run->test->pattern == PERF_PING_PONG) || (run->is_server && (run->test->op < PERF_OP_PUT));

    for (uint64_t sn = 0; sn < lane->round_length; sn++) {
        run->layer->send(lane, sn);
        if (receives) {
            receive(lane, sn);
        }
        if ((meter != NULL) && ucs_unlikely(perf_meter_count(meter))) {
            perf_meter_read(meter);
            perf_report_progress(run, lane->index);
            perf_meter_resume(meter);
        }
    }
    run->layer->flush(lane);
}

static void server_round(perf_lane_t *lane)
{
    const perf_run_t *run = lane->run;

    if (run->test->pattern == PERF_PING_PONG) {
        for (uint64_t sn = 0; sn < lane->round_length; sn++) {
            receive(lane, sn);
            run->layer->send(lane, sn);
        }
        run->layer->flush(lane);
    } else if (run->test->op < PERF_OP_PUT) {
        for (uint64_t sn = 0; sn < lane->round_length; sn++) {
            receive(lane, sn);
        }
    }
}

static unsigned closing_polls(const perf_run_t *run, bool is_measured)
{
    if (!is_measured || run->is_client || (run->test->op < PERF_OP_PUT) ||
        (run->test->pattern == PERF_PING_PONG)) {
        return BARRIER_POLLS;
    }
    return (run->params.flags & PERF_FLAG_PASSIVE) ? 0 : SERVING_POLLS;
}

static void run_phase(perf_lane_t *lane, uint64_t iterations, perf_meter_t *meter)
{
    const perf_run_t *run = lane->run;
    bool checks           = run->params.flags & PERF_FLAG_CHECK;

    for (uint64_t done = 0; done < iterations; done += lane->round_length) {
        lane->round_length = checks ? ucs_min(run->num_slots, iterations - done) : iterations;
        lane->posted       = 0;
        lane->received     = 0;
        memset(lane->recv_buffer, 0, run->buffer_size);
        if (checks) {
            perf_check_prepare(lane, done);
        }

        barrier(lane, BARRIER_POLLS);
        if ((meter != NULL) && (done == 0)) {
            perf_meter_start(meter);
        }
        if (run->is_client) {
            client_round(lane, meter);
        } else {
            server_round(lane);
        }
        if ((meter != NULL) && (done + lane->round_length == iterations)) {
            perf_meter_read(meter);
        }
        barrier(lane, closing_polls(run, meter != NULL));

        if (checks) {
            perf_check_verify(lane, done);
        }
    }
}

static void *run_lane(void *arg)
{
    perf_lane_t *lane = arg;
    perf_run_t *run   = lane->run;

    /* Untouched pages would all be the kernel's one page of zeros, and always in the cache. */
    memset(lane->send_buffer, 1, run->buffer_size);

    /* Connecting is not part of the test, even with no warm-up. */
    run->layer->flush(lane);
    run_phase(lane, run->params.warmup, NULL);
    run_phase(lane, run->params.iterations, &run->meters[lane->index]);
    return NULL;
}

static void run_lanes(perf_run_t *run)
{
    pthread_t threads[PERF_MAX_THREADS];

    for (unsigned i = 1; i < run->params.threads; i++) {
        int error = pthread_create(&threads[i], NULL, run_lane, &run->lanes[i]);
        if (error != 0) {
            tool_fail("cannot start thread %u: %s", i, strerror(error));
        }
    }
    run_lane(&run->lanes[0]);
    for (unsigned i = 1; i < run->params.threads; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void plan_buffers(perf_run_t *run)
{
    const perf_params_t *params = &run->params;
    unsigned last               = params->num_pieces - 1;
    size_t slot_size            = perf_params_piece_offset(params, last) + params->pieces[last];
    bool checks                 = params->flags & PERF_FLAG_CHECK;

    if (run->test->op >= PERF_OP_ADD) {
        slot_size = 2 * PERF_REPLY_OFFSET;
    }
    run->size        = perf_params_size(params);
    run->last_byte   = run->size - 1;
    run->num_slots   = checks ? params->window : 1;
    run->slot_stride = checks ? slot_size : 0;
    if (slot_size > PERF_MAX_SIZE / run->num_slots) {
        tool_usage_error("-s and -O ask for more than %lu GiB", PERF_MAX_SIZE / UCS_GBYTE);
    }
    run->buffer_size = ucs_align_up(ucs_max(run->num_slots * slot_size, 1), ucs_get_page_size());
}

void perf_run(const perf_params_t *params, int channel, bool is_client)
{
    perf_run_t run = {
        .params    = *params,
        .test      = &perf_tests[params->test],
        .layer     = perf_tests[params->test].is_ucp ? &perf_ucp_layer : &perf_uct_layer,
        .channel   = channel,
        .is_client = is_client,
        .is_server = !is_client || (channel == CHANNEL_LOOPBACK),
        .lanes     = aligned_alloc(_Alignof(perf_lane_t), params->threads * sizeof(perf_lane_t)),
        .meters    = tool_alloc(params->threads, sizeof(perf_meter_t)),
    };

    tool_check(run.lanes ? UCS_OK : UCS_ERR_NO_MEMORY, "allocate the threads' state");
    for (unsigned i = 0; i < params->threads; i++) {
        run.lanes[i] = (perf_lane_t){.run = &run, .index = i};
    }
    plan_buffers(&run);

    run.layer->open(&run);
    perf_report_start(&run);
    run_lanes(&run);

    /* Neither side polls from here on, so neither takes the other's closing for a failure. */
    channel_sync(channel);
    if (is_client) {
        perf_report_result(&run);
    }
    run.layer->close(&run);
    free(run.meters);
    free(run.lanes);
}
