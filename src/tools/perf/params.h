/*
 * params.h - the tests that ucx_perftest knows, and everything that describes one run.
 */
#ifndef PERF_PARAMS_H
#define PERF_PARAMS_H

#include <uct/api/uct.h>

#include <stdbool.h>

#define PERF_MAX_PIECES  1024
#define PERF_MAX_THREADS 1024
#define PERF_MAX_WINDOW  (1u << 20)
#define PERF_MAX_SIZE    (1ul << 40)
#define PERF_MAX_COUNT   (1ul << 50)

/** A count that was not given. */
#define PERF_AUTO UINT64_MAX

typedef enum {
    PERF_OP_AM,
    PERF_OP_TAG,
    PERF_OP_TAG_SYNC,
    PERF_OP_STREAM,
    PERF_OP_PUT, /* From here on they are one-sided, */
    PERF_OP_GET,
    PERF_OP_ADD, /* and from here on atomic. */
    PERF_OP_FADD,
    PERF_OP_SWAP,
    PERF_OP_CSWAP
} perf_op_t;

typedef enum {
    PERF_PING_PONG,  /**< Each side answers the other; half a round trip counts. */
    PERF_ROUND_TRIP, /**< Only the client acts, and each operation has a reply. */
    PERF_ONE_WAY     /**< Only the client sends. */
} perf_pattern_t;

typedef struct {
    const char *name;
    bool is_ucp;
    perf_op_t op;
    perf_pattern_t pattern;
    unsigned window; /**< The default of -O. */
    const char *description;
} perf_test_t;

/** How UCT sends. */
typedef enum {
    PERF_LAYOUT_SHORT,
    PERF_LAYOUT_SHORT_IOV,
    PERF_LAYOUT_BCOPY,
    PERF_LAYOUT_ZCOPY,
    PERF_LAYOUT_AUTO
} perf_layout_t;

enum {
    PERF_FLAG_CHECK       = UCS_BIT(0),  /**< --check */
    PERF_FLAG_PASSIVE     = UCS_BIT(1),  /**< -o */
    PERF_FLAG_NONBLOCK    = UCS_BIT(2),  /**< -B */
    PERF_FLAG_WILDCARD    = UCS_BIT(3),  /**< -C */
    PERF_FLAG_PROBE       = UCS_BIT(4),  /**< -U */
    PERF_FLAG_STREAM_DATA = UCS_BIT(5),  /**< -r recv_data */
    PERF_FLAG_WAKEUP      = UCS_BIT(6),  /**< -I */
    PERF_FLAG_SLEEP       = UCS_BIT(7),  /**< -E sleep */
    PERF_FLAG_PEER_ERRORS = UCS_BIT(8),  /**< -e */
    PERF_FLAG_AM_COPY     = UCS_BIT(9),  /**< -y */
    PERF_FLAG_MEMH        = UCS_BIT(10), /**< -z */
    PERF_FLAG_SEND_IOV    = UCS_BIT(11), /**< -D iov */
    PERF_FLAG_RECV_IOV    = UCS_BIT(12)  /**< -D ...,iov */
};

/** The client sends this to the server as it is, so it holds no pointer and no padding. */
typedef struct {
    uint64_t test; /**< An index into perf_tests. */
    uint64_t flags;
    uint64_t iterations;
    uint64_t warmup;
    uint64_t window; /**< 0 for the test's own. */
    uint64_t threads;
    uint64_t thread_mode;
    uint64_t async_mode;
    uint64_t layout;
    uint64_t am_header;
    uint64_t piece_stride; /**< From one piece's start to the next; 0 if they are adjacent. */
    uint64_t num_pieces;
    uint64_t pieces[PERF_MAX_PIECES];
    char transport[16];
    char device[UCT_DEVICE_NAME_MAX];
} perf_params_t;

/** Ends with a NULL name. */
extern const perf_test_t perf_tests[];

/** The word for each layout but the last, which is NULL. */
extern const char *const perf_layout_names[];

/** Bytes in a message. */
size_t perf_params_size(const perf_params_t *params);

/** Where a piece starts in a message's buffer. */
size_t perf_params_piece_offset(const perf_params_t *params, unsigned piece);

/** Replaces each PERF_AUTO, and refuses what cannot run. Any bytes are safe as input. */
void perf_params_settle(perf_params_t *params);

#endif
