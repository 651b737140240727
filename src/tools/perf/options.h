/*
 * options.h - the command line of ucx_perftest, which is also the syntax of a batch file's lines.
 */
#ifndef PERF_OPTIONS_H
#define PERF_OPTIONS_H

#include "params.h"

#define PERF_MAX_BATCH_FILES 8

typedef enum {
    PERF_FORMAT_TABLE,
    PERF_FORMAT_CSV,
    PERF_FORMAT_JSON
} perf_format_t;

/** What only the command line can set. */
typedef struct {
    const char *server; /**< NULL in the server itself, and with -l or --local. */
    bool loopback;
    bool local;
    int family;
    uint16_t port;
    unsigned cpus[CPU_SETSIZE];
    unsigned num_cpus;

    const char *batch_files[PERF_MAX_BATCH_FILES];
    unsigned num_batch_files;
    size_t sweep_first;
    size_t sweep_last; /**< 0 without --sweep. */

    perf_format_t format;
    double rank;
    bool final_only;
    bool tail;
    bool thousands;
    bool show_transports;
} perf_options_t;

/** Sets every field of both. Prints the help and exits if that is asked for. */
void perf_parse_command_line(int argc, char **argv, perf_options_t *options, perf_params_t *params);

/** Applies the words of a batch line, the first of which is its name, on top of @a params. */
void perf_parse_batch_line(int argc, char **argv, perf_params_t *params);

#endif
