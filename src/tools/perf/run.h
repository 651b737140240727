/*
 * run.h - one run of a test, and what it needs from a layer (UCT or UCP).
 *
 * Each thread drives one lane: a worker, an endpoint to the same lane of the peer, and a send and a
 * receive buffer. A run is a series of rounds with a barrier between them, and operations are
 * numbered from 0 in each round. All of them use the same buffers, except with --check, when a
 * round is one window long and every operation has a slot of its own.
 */
#ifndef PERF_RUN_H
#define PERF_RUN_H

#include "meter.h"
#include "params.h"

#include <tools/common/tool.h>

#include <stdatomic.h>

typedef struct perf_run perf_run_t;

typedef struct {
    perf_run_t *run;
    unsigned index;
    char *send_buffer; /**< The layer allocates both, one after the other. */
    char *recv_buffer;
    uint64_t round_length;
    uint64_t posted;   /**< Receives started in this round. */
    uint64_t received; /**< Messages that have arrived in it. */
    void *layer;
} UCS_V_ALIGNED(2 * UCS_CACHE_LINE) perf_lane_t;

typedef struct {
    /** Connects every lane to the peer, which is making the same call. */
    void (*open)(perf_run_t *run);
    void (*close)(perf_run_t *run);
    /** Starts operation @a sn, as soon as the window has room. */
    void (*send)(perf_lane_t *lane, uint64_t sn);
    /** Waits for message @a sn of a two-sided test. */
    void (*recv)(perf_lane_t *lane, uint64_t sn);
    /** Waits until all that was started is done, on both sides. */
    void (*flush)(perf_lane_t *lane);
    unsigned (*progress)(perf_lane_t *lane);
    /** Names the transports that a lane uses. */
    void (*describe)(perf_lane_t *lane, char *text, size_t max);
} perf_layer_t;

struct perf_run {
    perf_params_t params;
    const perf_test_t *test;
    const perf_layer_t *layer;
    void *context; /**< The layer's. */
    int channel;
    bool is_client; /**< A process that talks to itself is both. */
    bool is_server;

    size_t size;        /**< Of a message. */
    size_t last_byte;   /**< Its offset in the send buffer, which the layer changes for pieces. */
    size_t slot_stride; /**< 0 without --check. */
    unsigned num_slots;
    size_t buffer_size; /**< Of each of a lane's two buffers. */

    perf_lane_t *lanes;
    perf_meter_t *meters; /**< One for each lane. */
    atomic_uint arrived;  /**< Lanes that have reached the barrier. */
    atomic_uint barriers; /**< Barriers passed. */
};

extern const perf_layer_t perf_uct_layer, perf_ucp_layer;

/** Runs a test against the peer, which is making the same call. The client reports it. */
void perf_run(const perf_params_t *params, int channel, bool is_client);

/* With --check: fill the buffers before a round, and inspect them after it. */
void perf_check_prepare(perf_lane_t *lane, uint64_t first_iteration);
void perf_check_verify(perf_lane_t *lane, uint64_t first_iteration);

typedef struct {
    unsigned spins;
    ucs_time_t since;
} perf_wait_t;

/** Lets others use the processor, and fails if the peer is gone or the wait has lasted too long. */
void perf_stall(perf_lane_t *lane, perf_wait_t *wait);

/** Spins on @a progress, an expression that is 0 when idle, until @a condition holds. */
#define PERF_WAIT(lane, progress, condition)                   \
    for (perf_wait_t wait = {0}; !(condition);) {              \
        if (((progress) == 0) && (++wait.spins % 2048 == 0)) { \
            perf_stall(lane, &wait);                           \
        }                                                      \
    }

/** Where the data of operation @a sn lies in a buffer. */
static inline size_t perf_slot(const perf_run_t *run, uint64_t sn)
{
    return sn * run->slot_stride;
}

/** In a ping-pong, the peer sees a put arrive by its last byte. */
static inline void perf_stamp_put(perf_lane_t *lane, uint64_t sn)
{
    if (lane->run->test->pattern == PERF_PING_PONG) {
        lane->send_buffer[lane->run->last_byte] = sn + 1;
    }
}

/** The 4 or 8 bytes of an atomic test at @a address, which the peer may be changing. */
static inline uint64_t perf_load_word(const perf_run_t *run, const void *address)
{
    return (run->size == 4) ? *(const volatile uint32_t *)address
                            : *(const volatile uint64_t *)address;
}

static inline void perf_store_word(const perf_run_t *run, void *address, uint64_t value)
{
    if (run->size == 4) {
        *(uint32_t *)address = value;
    } else {
        *(uint64_t *)address = value;
    }
}

/*
 * An atomic's send slot holds a word X, and room for the reply at this offset. Adds add X; swaps
 * store ~X, and a compare-and-swap does so if it finds X.
 */
#define PERF_REPLY_OFFSET 8

#endif
