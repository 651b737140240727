/*
 * report.c - the output of ucx_perftest.
 *
 * Scripts pick UCX's columns by position, so new ones are added only at the right, and on request.
 */

#include "report.h"

#include <tools/common/json.h>
#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <inttypes.h>

/* Times are in microseconds. An "average" covers the time since the previous line. */
typedef struct {
    uint64_t iterations;
    double percentile, p99, p999, max;
    double average_time, overall_time;
    double average_rate, overall_rate;
} figures_t;

static const char rule[] = "+--------------+--------------+----------+---------+---------+---------"
                           "-+----------+-----------+-----------+";

static const perf_options_t *options;
static const char *names[PERF_MAX_BATCH_FILES];
static bool has_heading;

void perf_report_open(const perf_options_t *new_options)
{
    options = new_options;
}

void perf_report_close(void)
{
    if (has_heading && (options->format == PERF_FORMAT_JSON)) {
        json_close();
    }
    tool_flush_output();
}

void perf_report_set_name(unsigned depth, const char *name)
{
    names[depth] = name;
}

static bool is_sweep(void)
{
    return options->sweep_last != 0;
}

static bool shows_only_results(void)
{
    return options->final_only || is_sweep() || (options->format == PERF_FORMAT_JSON);
}

/* The names from the batch files, and the size in a sweep. */
static const char *label_of(const perf_run_t *run, const char *separator, char *label, size_t max)
{
    *label = '\0';
    for (unsigned i = 0; i < options->num_batch_files; i++) {
        ucs_string_appendf(label, max, "%s%s", i ? separator : "", names[i]);
    }
    if (is_sweep()) {
        ucs_string_appendf(label, max, "%s%zu", *label ? separator : "", run->size);
    }
    return label;
}

static const char *layout_of(const perf_run_t *run)
{
    return run->test->is_ucp ? "(automatic)" : perf_layout_names[run->params.layout];
}

static void print_description(const perf_run_t *run)
{
    char dashes[sizeof(rule) - 2] = "";

    memset(dashes, '-', sizeof(dashes) - 1);
    printf("+%s+\n", dashes);
    printf("| API:          %-90s |\n", run->test->is_ucp ? "protocol layer" : "transport layer");
    printf("| Test:         %-90s |\n", run->test->description);
    printf("| Data layout:  %-90s |\n", layout_of(run));
    printf("| Send memory:  %-90s |\n", "host");
    printf("| Recv memory:  %-90s |\n", "host");
    printf("| Message size: %-90zu |\n", run->size);
    printf("| Window size:  %-90" PRIu64 " |\n", run->params.window);
    if (!run->is_client) {
        printf("+%s+\n", dashes);
    }
}

static void print_table_heading(const perf_run_t *run)
{
    bool is_latency = (run->test->pattern != PERF_ONE_WAY);
    bool tail       = options->tail;
    const char *end = tail ? "---------+---------+---------+" : "";

    printf("+--------------+--------------+------------------------------+---------------------+---"
           "--------------------+%s\n",
           tail ? "-----------------------------+" : "");
    printf("|              |              |       %8s (usec)        |   bandwidth (MB/s)  |  "
           "message rate (msg/s) |%s\n",
           is_latency ? "latency" : "overhead", tail ? "         tail (usec)         |" : "");
    printf("%s%s\n", rule, end);
    printf("|    %5s     | # iterations | %4.1f%%ile | average | overall |  average |  overall |  "
           "average  |  overall  |%s\n",
           is_sweep()            ? "Size"
           : options->final_only ? "Test"
                                 : "Stage",
           options->rank, tail ? "   99%   |  99.9%  |   max   |" : "");
    printf("%s%s\n", rule, end);
}

static void print_csv_heading(void)
{
    for (unsigned i = 0; i < options->num_batch_files; i++) {
        printf("%s,", basename(options->batch_files[i]));
    }
    printf("%siterations,%.1f_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_"
           "mr%s%s\n",
           is_sweep() ? "size," : "", options->rank,
           options->tail ? ",p99_lat,p99.9_lat,max_lat" : "",
           options->show_transports ? ",transports" : "");
}

static void print_heading(const perf_run_t *run)
{
    if (options->format == PERF_FORMAT_JSON) {
        json_open_array(NULL);
    } else if (options->format == PERF_FORMAT_CSV) {
        print_csv_heading();
    } else {
        print_table_heading(run);
    }
}

void perf_report_start(const perf_run_t *run)
{
    char label[256];

    if (options == NULL) {
        return;
    }

    bool is_table  = (options->format == PERF_FORMAT_TABLE);
    bool is_single = (options->num_batch_files == 0) && !is_sweep();
    if (!run->is_client || (is_table && is_single && (options->server == NULL))) {
        print_description(run);
    }
    if (run->is_client && !has_heading) {
        print_heading(run);
        has_heading = true;
    }
    if (run->is_client && is_table && !is_single && !shows_only_results()) {
        size_t length = strlen(label_of(run, "/", label, sizeof(label)));
        printf("+%s%s\n", label, &rule[ucs_min(length + 1, strlen(rule))]);
    }
    tool_flush_output();
}

/* Threads' rates add up; their times are averaged. */
static figures_t figures_of(const perf_run_t *run, const perf_meter_t *meters, unsigned count)
{
    double usec       = (run->test->pattern == PERF_PING_PONG) ? 0.5e6 : 1e6;
    double tick       = usec * perf_seconds_per_tick();
    figures_t figures = {
        .iterations = meters->current.iterations,
        .percentile = tick * perf_meter_percentile(meters, count, options->rank),
        .p99        = tick * perf_meter_percentile(meters, count, 99),
        .p999       = tick * perf_meter_percentile(meters, count, 99.9),
        .max        = tick * perf_meter_percentile(meters, count, 100),
    };

    for (const perf_meter_t *meter = meters; meter < meters + count; meter++) {
        const perf_mark_t *now = &meter->current, *before = &meter->previous;
        double average = usec * ucs_time_to_sec(now->time - before->time) /
                         (now->iterations - before->iterations);
        double overall = usec * ucs_time_to_sec(now->time) / now->iterations;

        if (shows_only_results()) {
            average = overall;
        }
        figures.average_time += average / count;
        figures.overall_time += overall / count;
        figures.average_rate += 1e6 / average;
        figures.overall_rate += 1e6 / overall;
    }
    return figures;
}

static double bandwidth(const perf_run_t *run, double rate)
{
    return rate * run->size / UCS_MBYTE;
}

/* Commas come from here and not from the locale, which most batch jobs leave at "C". */
static const char *format_count(double value, char *text, size_t max)
{
    char digits[32];
    int length = snprintf(digits, sizeof(digits), "%.0f", value);

    *text = '\0';
    for (int i = 0; digits[i] != '\0'; i++) {
        bool comma = options->thousands && (i > 0) && ((length - i) % 3 == 0);
        ucs_string_appendf(text, max, "%s%c", comma ? "," : "", digits[i]);
    }
    return text;
}

static void print_table_row(const perf_run_t *run, const char *stage, const figures_t *f)
{
    char iterations[48], average[48], overall[48];

    printf("%-15s %12s %10.3f %9.3f %9.3f %11.2f %10.2f %11s %11s", stage,
           format_count(f->iterations, iterations, sizeof(iterations)), f->percentile,
           f->average_time, f->overall_time, bandwidth(run, f->average_rate),
           bandwidth(run, f->overall_rate), format_count(f->average_rate, average, sizeof(average)),
           format_count(f->overall_rate, overall, sizeof(overall)));
    if (options->tail) {
        printf(" %9.3f %9.3f %9.3f", f->p99, f->p999, f->max);
    }
}

static void print_csv_row(const perf_run_t *run, const figures_t *f)
{
    char label[256];

    label_of(run, ",", label, sizeof(label));
    printf("%s%s%" PRIu64 ",%.3f,%.3f,%.3f,%.2f,%.2f,%.0f,%.0f", label, *label ? "," : "",
           f->iterations, f->percentile, f->average_time, f->overall_time,
           bandwidth(run, f->average_rate), bandwidth(run, f->overall_rate), f->average_rate,
           f->overall_rate);
    if (options->tail) {
        printf(",%.3f,%.3f,%.3f", f->p99, f->p999, f->max);
    }
}

static void print_row(const perf_run_t *run, unsigned lane, const char *stage,
                      const figures_t *figures)
{
    bool is_csv = (options->format == PERF_FORMAT_CSV);
    char transports[256];

    flockfile(stdout);
    if (is_csv) {
        print_csv_row(run, figures);
    } else {
        print_table_row(run, stage, figures);
    }
    if (options->show_transports) {
        run->layer->describe(&run->lanes[lane], transports, sizeof(transports));
        printf(is_csv ? ",\"%s\"" : "  %s", transports);
    }
    putchar('\n');
    tool_flush_output();
    funlockfile(stdout);
}

static void print_json(const perf_run_t *run, const figures_t *figures)
{
    char text[256];

    json_open_object(NULL);
    if (options->num_batch_files > 0) {
        json_string("name", label_of(run, "/", text, sizeof(text)));
    }
    json_string("test", run->test->name);
    run->layer->describe(&run->lanes[0], text, sizeof(text));
    json_string("transports", text);
    if (!run->test->is_ucp) {
        json_string("layout", layout_of(run));
    }
    json_integer("size", run->size);
    json_integer("iterations", figures->iterations);
    json_integer("window", run->params.window);
    json_integer("threads", run->params.threads);
    json_bool("checked", run->params.flags & PERF_FLAG_CHECK);

    json_open_object("usec");
    json_real("mean", figures->overall_time);
    if (options->rank != 99 && options->rank != 99.9) {
        snprintf(text, sizeof(text), "p%g", options->rank);
        json_real(text, figures->percentile);
    }
    json_real("p99", figures->p99);
    json_real("p99.9", figures->p999);
    json_real("max", figures->max);
    json_close();

    json_real("bytes_per_sec", figures->overall_rate * run->size);
    json_real("messages_per_sec", figures->overall_rate);
    json_close();
}

void perf_report_progress(const perf_run_t *run, unsigned lane)
{
    char stage[32];

    if (!shows_only_results()) {
        figures_t figures = figures_of(run, &run->meters[lane], 1);

        snprintf(stage, sizeof(stage), "[thread %u]", lane);
        print_row(run, lane, stage, &figures);
    }
}

void perf_report_result(const perf_run_t *run)
{
    figures_t figures = figures_of(run, run->meters, run->params.threads);
    char label[256];

    if (options->format == PERF_FORMAT_JSON) {
        print_json(run, &figures);
    } else {
        print_row(
            run, 0,
            shows_only_results() ? label_of(run, "/", label, sizeof(label)) : "Final:", &figures);
    }
}
