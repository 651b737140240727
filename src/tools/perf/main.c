/*
 * main.c - ucx_perftest: which tests to run, and between which processes.
 *
 * The client decides everything. It sends the server the parameters of one test after another.
 */

#include "report.h"

#include <tools/common/channel.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WORDS 128

/* Without -n, a sweep moves about this much at each size, in a bounded number of iterations. */
#define SWEEP_BYTES          UCS_GBYTE
#define SWEEP_MIN_ITERATIONS 20
#define SWEEP_MAX_ITERATIONS 100000

/* Numbers, so that a client of another byte order or version is refused. */
static const uint64_t command_run  = 0x5765667452756e01;
static const uint64_t command_quit = 0x57656674456e6401;

static perf_options_t options;

/* What is done with each test that the options describe. */
typedef void (*visit_func_t)(const perf_params_t *params, int channel);

static void expand_sizes(const perf_params_t *given, visit_func_t visit, int channel)
{
    size_t size = options.sweep_first;

    if (given->test == PERF_AUTO) {
        tool_usage_error("name a test with -t; --help lists them");
    }
    do {
        perf_params_t params = *given;

        if (size != 0) {
            params.num_pieces = 1;
            params.pieces[0]  = size;
        }
        if ((size != 0) && (params.iterations == PERF_AUTO)) {
            params.iterations = ucs_min(SWEEP_BYTES / size, SWEEP_MAX_ITERATIONS);
            params.iterations = ucs_max(params.iterations, SWEEP_MIN_ITERATIONS);
        }
        perf_params_settle(&params);
        visit(&params, channel);
        size *= 2;
    } while ((size != 0) && (size <= options.sweep_last));
}

/* Each file is read once and kept, since it may be a pipe. The caller frees the copy. */
static char *batch_text(unsigned depth)
{
    static char *texts[PERF_MAX_BATCH_FILES];
    const char *path = options.batch_files[depth];

    if (texts[depth] == NULL) {
        FILE *file  = fopen(path, "re");
        size_t room = 0;

        if ((file == NULL) || (getdelim(&texts[depth], &room, '\0', file) < 0)) {
            tool_fail("cannot read %s: %s", path,
                      (file && feof(file)) ? "it is empty" : strerror(errno));
        }
        fclose(file);
    }
    return strcpy(tool_alloc(1, strlen(texts[depth]) + 1), texts[depth]);
}

static int split_words(char *line, char **words)
{
    int count = 0;
    char *word;

    while (((word = strsep(&line, " \t\r")) != NULL) && (*word != '#')) {
        if (count == MAX_WORDS) {
            tool_usage_error("the line has too many words");
        }
        if (*word != '\0') {
            words[count++] = word;
        }
    }
    words[count] = NULL;
    return count;
}

/* Every line of one batch file is combined with every line of those after it. */
static void expand(const perf_params_t *given, unsigned depth, visit_func_t visit, int channel)
{
    if (depth == options.num_batch_files) {
        expand_sizes(given, visit, channel);
        return;
    }

    char *text = batch_text(depth), *rest = text;
    unsigned num_tests = 0;
    char *words[MAX_WORDS + 1];
    char place[256];

    for (unsigned line = 1; rest != NULL; line++) {
        perf_params_t params = *given;

        snprintf(place, sizeof(place), "%s:%u", options.batch_files[depth], line);
        tool_error_place = place;

        int count = split_words(strsep(&rest, "\n"), words);
        if (count > 0) {
            perf_report_set_name(depth, words[0]);
            perf_parse_batch_line(count, words, &params);
            expand(&params, depth + 1, visit, channel);
            num_tests++;
        }
    }
    tool_error_place = NULL;
    free(text);
    if (num_tests == 0) {
        tool_usage_error("%s lists no test", options.batch_files[depth]);
    }
}

static void skip_test(const perf_params_t *params, int channel)
{
}

static void run_test(const perf_params_t *params, int channel)
{
    if (channel != CHANNEL_LOOPBACK) {
        channel_send(channel, &command_run, sizeof(command_run));
        channel_send(channel, params, sizeof(*params));
    }
    perf_run(params, channel, true);
}

static void run_client(const perf_params_t *params, int channel)
{
    perf_report_open(&options);
    expand(params, 0, run_test, channel);
    perf_report_close();
    if (channel != CHANNEL_LOOPBACK) {
        channel_send(channel, &command_quit, sizeof(command_quit));
    }
}

/* @a device, unless empty, replaces the client's: two hosts may name theirs differently. */
static void run_server(int channel, const char *device)
{
    perf_params_t params;
    uint64_t command;

    for (;;) {
        channel_recv(channel, &command, sizeof(command));
        if (command == command_quit) {
            return;
        } else if (command != command_run) {
            tool_fail("the client is not this version of Weft's ucx_perftest");
        }

        channel_recv(channel, &params, sizeof(params));
        perf_params_settle(&params);
        if (*device != '\0') {
            strcpy(params.device, device);
        }
        perf_run(&params, channel, false);
    }
}

static void bind_to(const unsigned *cpus, unsigned count)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    for (unsigned i = 0; i < count; i++) {
        CPU_SET(cpus[i], &set);
    }
    if ((count > 0) && (sched_setaffinity(0, sizeof(set), &set) != 0)) {
        tool_fail("-c: cannot run on CPU %u: it is absent or not allowed", cpus[0]);
    }
}

static void run_both(const perf_params_t *params)
{
    unsigned half = ucs_div_round_up(options.num_cpus, 2);
    int channel, status;

    pid_t server = channel_fork(&channel);
    if (server == 0) {
        bind_to(&options.cpus[options.num_cpus - half], half);
        run_server(channel, "");
        return;
    }

    bind_to(options.cpus, half);
    run_client(params, channel);
    if ((waitpid(server, &status, 0) == server) && (status != 0)) {
        tool_fail("the server process failed");
    }
}

int main(int argc, char **argv)
{
    perf_params_t params;

    perf_meter_calibrate();
    perf_parse_command_line(argc, argv, &options, &params);
    if (options.format != PERF_FORMAT_TABLE) {
        tool_log_to_stderr();
    }

    bool is_client = options.local || options.loopback || (options.server != NULL);
    if (is_client) {
        /* A mistake in the last line of a batch should not wait for all the tests before it. */
        expand(&params, 0, skip_test, CHANNEL_LOOPBACK);
    }
    if (options.local) {
        run_both(&params);
        return EXIT_SUCCESS;
    }

    bind_to(options.cpus, options.num_cpus);
    if (options.loopback) {
        run_client(&params, CHANNEL_LOOPBACK);
    } else if (is_client) {
        run_client(&params, channel_connect(options.server, options.family, options.port));
    } else {
        perf_report_open(&options);
        run_server(channel_accept(options.family, options.port), params.device);
    }
    return EXIT_SUCCESS;
}
