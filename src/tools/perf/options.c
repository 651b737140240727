/* options.c - the command line of ucx_perftest. Every letter means what it does in UCX's tool. */

#include "options.h"

#include <tools/common/tool.h>
#include <ucs/debug/log.h>
#include <ucs/sys/string.h>

#include <getopt.h>
#include <stdlib.h>

enum {
    OPTION_CHECK = 256,
    OPTION_JSON,
    OPTION_LOCAL,
    OPTION_SWEEP,
    OPTION_TAIL
};

static const char short_options[] = ":t:s:n:w:O:i:m:H:D:x:d:W:A:T:M:r:E:oBCUIeyz"
                                    "c:b:p:R:l6NfvXqh"
                                    "a:L:F:Y:K:g:G:";

static const struct option long_options[] = {
    {"check", no_argument, NULL, OPTION_CHECK},
    {"help", no_argument, NULL, 'h'},
    {"json", no_argument, NULL, OPTION_JSON},
    {"local", no_argument, NULL, OPTION_LOCAL},
    {"sweep", required_argument, NULL, OPTION_SWEEP},
    {"tail", no_argument, NULL, OPTION_TAIL},
    {0},
};

static const char help_text[] =
    "Usage: ucx_perftest [OPTION]...                  wait for a client\n"
    "       ucx_perftest SERVER -t TEST [OPTION]...   run a test against that server\n"
    "       ucx_perftest --local -t TEST [OPTION]...  start both sides on this host\n"
    "       ucx_perftest -l -t TEST [OPTION]...       let one process talk to itself\n"
    "\n"
    "The test:\n"
    "  -t TEST          one of those listed below\n"
    "  -s SIZE[,SIZE]   message size (8), or the sizes of its pieces; SIZE:N is N pieces\n"
    "  --sweep MIN:MAX  repeat it with the size doubling from MIN to MAX\n"
    "  -n COUNT         iterations (1000000; fewer in a sweep)\n"
    "  -w COUNT         warm-up iterations (a tenth of -n, at most 10000)\n"
    "  -O COUNT         most operations in flight (1 or 32, by test)\n"
    "  -i SIZE          distance from one piece's start to the next (adjacent)\n"
    "  -H SIZE          active message header: in UCT part of -s (8), in UCP extra (0)\n"
    "  -o               the server does not poll during one-sided tests\n"
    "  -B               register memory without faulting it in\n"
    "  -b FILE          run each line of FILE: a name, then options; repeat to combine\n"
    "  --check          verify all data; the times then mean nothing\n"
    "\n"
    "UCP tests (UCX_TLS and UCX_NET_DEVICES choose the transport):\n"
    "  -D SEND[,RECV]   datatypes: contig or iov\n"
    "  -T COUNT         threads, each with a worker of its own (1)\n"
    "  -M MODE          the workers' thread mode: single, serialized or multi\n"
    "  -C               receive with a wildcard tag\n"
    "  -U               probe first, so that every message is unexpected\n"
    "  -r MODE          how streams are read: recv or recv_data\n"
    "  -E MODE          how to wait: poll or sleep\n"
    "  -I               ask for the wake-up feature\n"
    "  -e               ask for peer error handling\n"
    "  -y               copy the data out of each active message\n"
    "  -z               pass the buffers' memory handle\n"
    "\n"
    "UCT tests:\n"
    "  -x TRANSPORT     as listed by ucx_info -d\n"
    "  -d DEVICE        its device (the first)\n"
    "  -D LAYOUT        short, shortiov, bcopy or zcopy (the first that fits)\n"
    "  -A MODE          async mode: thread_spinlock, thread_mutex or signal\n"
    "\n"
    "This process:\n"
    "  -c CPU[,CPU]     run on these; --local gives half of them to each side\n"
    "  -p PORT          the server's TCP port (13337)\n"
    "  -6               reach the server by IPv6\n"
    "\n"
    "Output:\n"
    "  -f               only final results\n"
    "  -v, --json       CSV or JSON instead of a table\n"
    "  -R RANK          which percentile to show (50)\n"
    "  --tail           also the 99th and 99.9th percentiles and the maximum\n"
    "  -X               also the transports in use\n"
    "  -N               separate thousands\n"
    "  -q               no messages from the libraries\n"
    "  -h, --help       this text\n"
    "\n"
    "Tests:\n";

static void print_help(void)
{
    fputs(help_text, stdout);
    for (const perf_test_t *test = perf_tests; test->name != NULL; test++) {
        printf("  %-16s %s %s\n", test->name, test->is_ucp ? "UCP" : "UCT", test->description);
    }
    tool_flush_output();
}

static unsigned parse_test(const char *text)
{
    const char *names[64] = {NULL};

    for (unsigned i = 0; perf_tests[i].name != NULL; i++) {
        names[i] = perf_tests[i].name;
    }
    return tool_parse_choice("-t", text, names);
}

static void parse_pieces(char *list, perf_params_t *params)
{
    params->num_pieces = 0;
    while (list != NULL) {
        char *repeat   = strsep(&list, ",");
        size_t size    = tool_parse_size("-s", strsep(&repeat, ":"));
        unsigned count = repeat ? tool_parse_number("-s SIZE:N", repeat, 1, PERF_MAX_PIECES) : 1;

        if (params->num_pieces + count > PERF_MAX_PIECES) {
            tool_usage_error("-s takes at most %d pieces", PERF_MAX_PIECES);
        }
        while (count-- > 0) {
            params->pieces[params->num_pieces++] = size;
        }
    }
}

static void set_flag(perf_params_t *params, uint64_t flag, bool on)
{
    params->flags = on ? (params->flags | flag) : (params->flags & ~flag);
}

static void parse_layout(char *text, perf_params_t *params)
{
    enum {
        CONTIG = PERF_LAYOUT_AUTO,
        IOV
    };
    unsigned send =
        tool_parse_choice("-D", strsep(&text, ","),
                          TOOL_CHOICES("short", "shortiov", "bcopy", "zcopy", "contig", "iov"));

    params->layout = (send < CONTIG) ? send : PERF_LAYOUT_AUTO;
    set_flag(params, PERF_FLAG_SEND_IOV, send == IOV);
    set_flag(params, PERF_FLAG_RECV_IOV,
             text && tool_parse_choice("-D", text, TOOL_CHOICES("contig", "iov")));
}

static void parse_name(const char *option, const char *text, char *name, size_t max)
{
    if (strlen(text) >= max) {
        tool_usage_error("%s: no name is as long as '%s'", option, text);
    }
    strcpy(name, text);
}

static uint64_t flag_of(int option)
{
    static const struct {
        int option;
        uint64_t flag;
    } flags[] = {
        {OPTION_CHECK, PERF_FLAG_CHECK}, {'o', PERF_FLAG_PASSIVE}, {'B', PERF_FLAG_NONBLOCK},
        {'C', PERF_FLAG_WILDCARD},       {'U', PERF_FLAG_PROBE},   {'I', PERF_FLAG_WAKEUP},
        {'e', PERF_FLAG_PEER_ERRORS},    {'y', PERF_FLAG_AM_COPY}, {'z', PERF_FLAG_MEMH},
    };

    for (unsigned i = 0; i < ucs_static_array_size(flags); i++) {
        if (flags[i].option == option) {
            return flags[i].flag;
        }
    }
    return 0;
}

/* Returns false for an option that does not describe the test. */
static bool parse_test_option(int option, char *value, perf_params_t *params)
{
    switch (option) {
    case 't':
        params->test = parse_test(value);
        break;
    case 's':
        parse_pieces(value, params);
        break;
    case 'n':
        params->iterations = tool_parse_number("-n", value, 1, PERF_MAX_COUNT);
        break;
    case 'w':
        params->warmup = tool_parse_number("-w", value, 0, PERF_MAX_COUNT);
        break;
    case 'O':
        params->window = tool_parse_number("-O", value, 0, PERF_MAX_WINDOW);
        break;
    case 'i':
        params->piece_stride = tool_parse_size("-i", value);
        break;
    case 'H':
        params->am_header = tool_parse_number("-H", value, 0, UINT16_MAX);
        break;
    case 'D':
        parse_layout(value, params);
        break;
    case 'x':
        parse_name("-x", value, params->transport, sizeof(params->transport));
        break;
    case 'd':
        parse_name("-d", value, params->device, sizeof(params->device));
        break;
    case 'T':
        params->threads = tool_parse_number("-T", value, 1, PERF_MAX_THREADS);
        break;
    case 'M':
        params->thread_mode =
            tool_parse_choice("-M", value, TOOL_CHOICES("single", "serialized", "multi"));
        break;
    case 'A':
        params->async_mode = tool_parse_choice(
            "-A", value, TOOL_CHOICES("signal", "thread_spinlock", "thread_mutex"));
        break;
    case 'r':
        set_flag(params, PERF_FLAG_STREAM_DATA,
                 tool_parse_choice("-r", value, TOOL_CHOICES("recv", "recv_data")));
        break;
    case 'E':
        set_flag(params, PERF_FLAG_SLEEP,
                 tool_parse_choice("-E", value, TOOL_CHOICES("poll", "sleep")));
        break;
    case 'm':
        while (value != NULL) {
            tool_parse_choice("-m", strsep(&value, ","), TOOL_CHOICES("host"));
        }
        break;
    case 'W': /* Every transport has flow control of its own. */
        tool_parse_number("-W", value, 1, UINT32_MAX);
        break;
    default:
        params->flags |= flag_of(option);
        return flag_of(option) != 0;
    }
    return true;
}

static void parse_cpus(char *list, perf_options_t *options)
{
    for (options->num_cpus = 0; (list != NULL) && (options->num_cpus < CPU_SETSIZE);) {
        options->cpus[options->num_cpus++] =
            tool_parse_number("-c", strsep(&list, ","), 0, CPU_SETSIZE - 1);
    }
}

static void parse_sweep(char *text, perf_options_t *options)
{
    options->sweep_first = tool_parse_size("--sweep", strsep(&text, ":"));
    options->sweep_last  = text ? tool_parse_size("--sweep", text) : 0;
    if ((options->sweep_first == 0) || (options->sweep_last < options->sweep_first)) {
        tool_usage_error("--sweep takes MIN:MAX with 0 < MIN <= MAX, such as 8:1m");
    }
}

static double parse_rank(const char *text)
{
    char *end;
    double rank = strtod(text, &end);

    if ((end == text) || (*end != '\0') || !((rank >= 0) && (rank <= 100))) {
        tool_usage_error("-R takes a percentile from 0 to 100, not '%s'", text);
    }
    return rank;
}

static void parse_process_option(int option, char *value, perf_options_t *options)
{
    switch (option) {
    case 'l':
        options->loopback = true;
        break;
    case OPTION_LOCAL:
        options->local = true;
        break;
    case '6':
        options->family = AF_INET6;
        break;
    case 'p':
        options->port = tool_parse_number("-p", value, 1, UINT16_MAX);
        break;
    case 'c':
        parse_cpus(value, options);
        break;
    case 'b':
        if (options->num_batch_files == PERF_MAX_BATCH_FILES) {
            tool_usage_error("-b can be given at most %d times", PERF_MAX_BATCH_FILES);
        }
        options->batch_files[options->num_batch_files++] = value;
        break;
    case OPTION_SWEEP:
        parse_sweep(value, options);
        break;
    case 'v':
        options->format = PERF_FORMAT_CSV;
        break;
    case OPTION_JSON:
        options->format = PERF_FORMAT_JSON;
        break;
    case 'R':
        options->rank = parse_rank(value);
        break;
    case 'f':
        options->final_only = true;
        break;
    case OPTION_TAIL:
        options->tail = true;
        break;
    case 'N':
        options->thousands = true;
        break;
    case 'X':
        options->show_transports = true;
        break;
    case 'q':
        ucs_global_opts_set_value("LOG_LEVEL", "fatal");
        break;
    case 'h':
        print_help();
        exit(EXIT_SUCCESS);
    default:
        tool_exit(TOOL_EXIT_UNSUPPORTED,
                  "-%c is for GPUs, MAD set-up or offload daemons, which Weft does not have",
                  option);
    }
}

/* @a options is NULL for a batch line. Leaves optind at the first word that is no option. */
static void parse(int argc, char **argv, perf_options_t *options, perf_params_t *params)
{
    int option, index;

    optind = 0;
    while ((option = getopt_long(argc, argv, short_options, long_options, &index)) != -1) {
        if ((option == '?') || (option == ':')) {
            tool_bad_option(option, argv);
        } else if (parse_test_option(option, optarg, params)) {
            continue;
        } else if (options != NULL) {
            parse_process_option(option, optarg, options);
        } else if (option >= OPTION_CHECK) {
            tool_usage_error("--%s belongs on the command line", long_options[index].name);
        } else {
            tool_usage_error("-%c belongs on the command line", option);
        }
    }
}

void perf_parse_command_line(int argc, char **argv, perf_options_t *options, perf_params_t *params)
{
    *options = (perf_options_t){.family = AF_INET, .port = 13337, .rank = 50};
    *params  = (perf_params_t){
         .test       = PERF_AUTO,
         .iterations = PERF_AUTO,
         .warmup     = PERF_AUTO,
         .am_header  = PERF_AUTO,
         .threads    = 1,
         .async_mode = UCS_ASYNC_MODE_THREAD_SPINLOCK,
         .layout     = PERF_LAYOUT_AUTO,
         .num_pieces = 1,
         .pieces     = {8},
    };

    parse(argc, argv, options, params);
    options->server = argv[optind];
    if (optind + 1 < argc) {
        tool_usage_error("unexpected argument '%s'", argv[optind + 1]);
    }
    if ((options->server != NULL) && (options->loopback || options->local)) {
        tool_usage_error("-l and --local take no server, but '%s' was given", options->server);
    }
    if (options->loopback && options->local) {
        tool_usage_error("-l and --local exclude each other");
    }
}

void perf_parse_batch_line(int argc, char **argv, perf_params_t *params)
{
    parse(argc, argv, NULL, params);
    if (optind < argc) {
        tool_usage_error("unexpected argument '%s'", argv[optind]);
    }
}
