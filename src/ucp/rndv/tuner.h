/*
 * tuner.h - chooses between the two ways in which both processes can move a large message.
 *
 * Copying through shared memory wins on some processors, and each side moving half by system call
 * on others; it also depends on the size and on where the two processes run. So real transfers are
 * timed: a few in each way, and then a long run in the better one. The run grows for as long as
 * the winner stays the same, and a result spoilt by noise is soon tested again.
 */
#ifndef UCP_TUNER_H
#define UCP_TUNER_H

#include <ucs/time/time.h>

#include <stdbool.h>
#include <stddef.h>

#define UCP_TUNER_MIN_LENGTH 16384 /* below this, a system call costs more than the copy */
#define UCP_TUNER_CLASSES    12    /* lengths by powers of two; the last takes all above */

/* All zeroes starts by timing the copy. */
typedef struct {
    bool splits;       /* the way in use */
    bool split_won;    /* the last trial */
    unsigned run;      /* transfers between trials */
    unsigned run_left; /* 0 during a trial */
    unsigned samples;
    size_t bytes;
    ucs_time_t time;
    double copy_cost; /* time per byte */
} ucp_tuner_class_t;

typedef struct {
    ucs_time_t last_end;
    ucp_tuner_class_t classes[UCP_TUNER_CLASSES];
} ucp_tuner_t;

/* Whether to split a transfer. Sets *start_p to the time if its end should be recorded, else 0. */
bool ucp_tuner_choose(ucp_tuner_t *tuner, size_t length, ucs_time_t *start_p);

/* is_pure says that no transfer of the other way competed with this one. */
void ucp_tuner_record(ucp_tuner_t *tuner, size_t length, bool was_split, bool is_pure,
                      ucs_time_t start, ucs_time_t end);

#endif
