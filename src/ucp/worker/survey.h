/*
 * survey.h - finding all that a worker is waiting for. The caller holds the worker.
 */
#ifndef UCP_SURVEY_H
#define UCP_SURVEY_H

#include <ucp/base/worker.h>
#include <ucp/worker/status_wire.h>

/* What one survey leaves for the next. It starts as zeros. */
typedef struct {
    uint8_t serial; /* of the last report */
    unsigned num_marks;
    struct {
        uint64_t arrivals; /* so many unexpected messages had come by this time */
        ucs_time_t time;
    } marks[UCP_STATUS_MAX_LISTED];
} ucp_survey_memory_t;

/* Starts the age of whatever a report would list, and that has none yet. */
void ucp_survey_note_ages(ucp_worker_t *worker, ucp_survey_memory_t *memory);

/* A whole report, from malloc; NULL, unlogged, without memory. */
void *ucp_survey_report(ucp_worker_t *worker, ucp_survey_memory_t *memory,
                        ucp_status_activity_t activity, size_t *length_p);

#endif
