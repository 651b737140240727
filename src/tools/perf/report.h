/*
 * report.h - the output of ucx_perftest: UCX's table and CSV, or JSON.
 */
#ifndef PERF_REPORT_H
#define PERF_REPORT_H

#include "options.h"
#include "run.h"

/** Until this is called, as in the server of --local, nothing is printed. */
void perf_report_open(const perf_options_t *options);
void perf_report_close(void);

/** Labels the next runs with @a name, which their line has in the batch file numbered @a depth. */
void perf_report_set_name(unsigned depth, const char *name);

void perf_report_start(const perf_run_t *run);
void perf_report_progress(const perf_run_t *run, unsigned lane);
void perf_report_result(const perf_run_t *run);

#endif
