/*
 * tuner.h - chooses between the two ways in which both processes can move a message.
 *
 * Copying through shared memory wins on some processors, and each side moving half by system call
 * on others; it also depends on the size, on which cores the two run, and on what the program does
 * with the data. So each receiving endpoint times real messages: a few in each way, and then a long
 * run in the better one. Runs are short after the winner changes, so that a result spoilt by noise
 * is soon tested again, and long when a trial of the loser is dear.
 */
#ifndef UCP_TUNER_H
#define UCP_TUNER_H

#include <ucp/base/wire.h>
#include <ucs/time/time.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCP_TUNER_CLASSES 12 /* lengths by powers of two; the last takes all above */

typedef struct {
    bool splits;    /* the way in use */
    bool split_won; /* the last trial */
    uint8_t streak; /* trials in a row with that result */
    uint8_t samples;
    unsigned run_left; /* messages until the next trial; 0 during one */
    float copy_cost;   /* time per byte */
    size_t bytes;
    ucs_time_t time;
} ucp_tuner_class_t;

typedef struct {
    ucs_time_t last_end;
    ucp_tuner_class_t classes[UCP_TUNER_CLASSES];
} ucp_tuner_t;

void ucp_tuner_init(ucp_tuner_t *tuner);

/* Counts a message that begins. Returns the time if its end should be recorded, else 0. */
ucs_time_t ucp_tuner_begin(ucp_tuner_t *tuner, size_t length);

/* is_pure says that no message of the other way competed with this one. */
void ucp_tuner_record(ucp_tuner_t *tuner, size_t length, bool was_split, bool is_pure,
                      ucs_time_t start, ucs_time_t end);

/* For a length of at least UCP_TIMED_MIN_LENGTH. */
static inline unsigned ucp_tuner_class(size_t length)
{
    unsigned index = 63 - __builtin_clzl(length / UCP_TIMED_MIN_LENGTH);

    return (index < UCP_TUNER_CLASSES) ? index : UCP_TUNER_CLASSES - 1;
}

static inline bool ucp_tuner_splits(const ucp_tuner_t *tuner, size_t length)
{
    return tuner->classes[ucp_tuner_class(length)].splits;
}

#endif
