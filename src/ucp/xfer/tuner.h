/*
 * tuner.h - chooses among the ways in which two processes can move a message.
 *
 * Copying through shared memory wins on some processors, and reaching into the peer's buffer on
 * others; it also depends on the size, on which cores the two run, and on what the program does
 * with the data. So each receiving endpoint times real messages: a few in each way, and then a long
 * run in the best one. Runs are short after the winner changes, so that a result spoilt by noise
 * is soon tested again, and long when a trial of a loser is dear.
 *
 * Ways are numbered from 0, and tried in that order. What they are is the user's business.
 */
#ifndef UCP_TUNER_H
#define UCP_TUNER_H

#include <ucp/base/wire.h>
#include <ucs/sys/math.h>
#include <ucs/time/time.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCP_TUNER_CLASSES  12 /* lengths by powers of two; the last takes all above */
#define UCP_TUNER_MAX_WAYS 4

/* Copied before each trial: shared pages that are new, or have left the caches, are slow. */
#define UCP_TUNER_COLD_BYTES (3 * UCS_MBYTE)

typedef struct {
    uint8_t way;    /* in use */
    uint8_t winner; /* of the last trial */
    uint8_t streak; /* trials in a row with that result */
    bool has_decided;
    uint16_t samples;
    unsigned run_left;               /* messages until the next trial; 0 during one */
    float costs[UCP_TUNER_MAX_WAYS]; /* time per byte */
    size_t bytes;
    ucs_time_t time;
} ucp_tuner_class_t;

enum {
    /* The first way goes through shared pages, which are slow until they have been in use. */
    UCP_TUNER_WARMS_UP = UCS_BIT(0),
    /*
     * A message is also charged for a short time before it, in which the two sides sent, wrote and
     * read data: the way changes what those cost. The first trial then starts at once.
     */
    UCP_TUNER_COUNTS_GAPS = UCS_BIT(1),
    /* It is the last way that goes through such pages. The first trial may leave it out. */
    UCP_TUNER_WARMS_UP_LAST = UCS_BIT(2)
};

typedef struct {
    uint8_t num_ways;
    uint8_t flags;
    uint16_t in_last_way; /* a bit for each class */
    uint32_t ways;        /* two bits for each */
    ucs_time_t last_end;
    ucp_tuner_class_t classes[UCP_TUNER_CLASSES];
} ucp_tuner_t;

/* The tuner is all zeros. */
void ucp_tuner_init(ucp_tuner_t *tuner, unsigned num_ways, unsigned flags);

/* Counts a message that begins. Returns the time if its end should be recorded, else 0. */
ucs_time_t ucp_tuner_begin(ucp_tuner_t *tuner, size_t length);

/* is_pure says that no message of another way competed with this one. */
void ucp_tuner_record(ucp_tuner_t *tuner, size_t length, unsigned way, bool is_pure,
                      ucs_time_t start, ucs_time_t end);

/* For a length of at least UCP_TIMED_MIN_LENGTH. */
static inline unsigned ucp_tuner_class(size_t length)
{
    unsigned index = 63 - __builtin_clzl(length / UCP_TIMED_MIN_LENGTH);

    return (index < UCP_TUNER_CLASSES) ? index : UCP_TUNER_CLASSES - 1;
}

/* The way of a length among a tuner's ways, which may be a peer's. */
static inline unsigned ucp_tuner_way_in(uint32_t ways, size_t length)
{
    return (ways >> (2 * ucp_tuner_class(length))) % UCP_TUNER_MAX_WAYS;
}

static inline unsigned ucp_tuner_way(const ucp_tuner_t *tuner, size_t length)
{
    return tuner->classes[ucp_tuner_class(length)].way;
}

#endif
