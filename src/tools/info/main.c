/* main.c - the command line of ucx_info. Every letter means what it does in UCX's tool. */

#include "info.h"

#include <tools/common/json.h>

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTION_DOCTOR = 256,
    OPTION_JSON,
    OPTION_STATUS,
    OPTION_WATCH
};

typedef struct {
    bool version, build, system, topology, devices, doctor, status;
    const char *transport;
    ucs_config_print_flags_t settings;
    const char *filter;
    info_ucp_options_t ucp;
    info_status_options_t jobs;
} options_t;

static const char help_text[] =
    "Usage: ucx_info OPTION...\n"
    "       ucx_info --status [--watch[=SECONDS]] [--json] [PID...]\n"
    "Show what Weft is, what it finds on this host, and how it is set.\n"
    "\n"
    "  --status     what your running processes wait for, and what looks wrong;\n"
    "               with PIDs, every peer, request and message of those\n"
    "  --watch      repeat that every second, or as given, with rates\n"
    "\n"
    "  --doctor     try every transport, and say what is wrong and what to change\n"
    "  -v           versions, and which library is loaded\n"
    "  -b           how it was built\n"
    "  -s           the processor and the kernel\n"
    "  -T           NUMA nodes, and the devices near them\n"
    "  -d           transports and devices, with their limits\n"
    "  -t NAME      only this transport\n"
    "\n"
    "Settings, written as a valid ucx.conf:\n"
    "  -c           names and values\n"
    "  -f           with titles and help\n"
    "  -a           with hidden ones\n"
    "  -C           with those at their default commented out\n"
    "  -F TEXT      only names that contain TEXT\n"
    "\n"
    "UCP objects, created with the features of -u:\n"
    "  -p           a context\n"
    "  -w           a worker\n"
    "  -e           an endpoint, with its transports and protocols\n"
    "  -m SIZE      an allocation\n"
    "  -u LETTERS   t tags, r RMA, a atomics, s streams, m active messages,\n"
    "               and with any of those: w wake-up, e peer error handling\n"
    "  -P PLACE     where the endpoint's peer is: self, intra (this host) or inter\n"
    "  -D KIND      which devices to use: all, shm, net or self\n"
    "  -n COUNT     expected number of endpoints\n"
    "  -N COUNT     expected number of processes on a host\n"
    "\n"
    "  --json       write one JSON object instead of text\n"
    "  -h, --help   this text\n";

static void parse_features(const char *letters, info_ucp_options_t *ucp)
{
    static const char known[]        = "trasmwe";
    static const uint64_t features[] = {UCP_FEATURE_TAG,
                                        UCP_FEATURE_RMA,
                                        UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
                                        UCP_FEATURE_STREAM,
                                        UCP_FEATURE_AM,
                                        UCP_FEATURE_WAKEUP,
                                        0};

    for (const char *letter = letters; *letter != '\0'; letter++) {
        if (strchr(known, *letter) == NULL) {
            tool_usage_error("-u does not take '%c', only letters of '%s'", *letter, known);
        }
        ucp->params.features |= features[strchr(known, *letter) - known];
    }
    if (strchr(letters, 'e') != NULL) {
        ucp->err_mode = UCP_ERR_HANDLING_MODE_PEER;
    }
}

static void parse_ucp_option(int option, char *value, info_ucp_options_t *ucp)
{
    static const char *const transports[] = {NULL, "sm", "^sm,self", "self"};

    switch (option) {
    case 'p':
        ucp->context = true;
        break;
    case 'w':
        ucp->worker = true;
        break;
    case 'e':
        ucp->endpoint = true;
        break;
    case 'm':
        ucp->memory = strsep(&value, ",");
        tool_parse_size("-m", ucp->memory);
        tool_parse_choice("-m", value ? value : "host", TOOL_CHOICES("host"));
        break;
    case 'u':
        parse_features(value, ucp);
        break;
    case 'P':
        ucp->peer = tool_parse_choice("-P", value, TOOL_CHOICES("self", "intra", "inter"));
        break;
    case 'D':
        ucp->transports =
            transports[tool_parse_choice("-D", value, TOOL_CHOICES("all", "shm", "net", "self"))];
        break;
    case 'n':
        ucp->params.field_mask |= UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
        ucp->params.estimated_num_eps = tool_parse_number("-n", value, 1, UINT32_MAX);
        break;
    case 'N':
        ucp->params.field_mask |= UCP_PARAM_FIELD_ESTIMATED_NUM_PPN;
        ucp->params.estimated_num_ppn = tool_parse_number("-N", value, 1, UINT32_MAX);
        break;
    }
}

static void parse_option(int option, char *value, options_t *options)
{
    switch (option) {
    case 'v':
        options->version = true;
        break;
    case 'b':
        options->build = true;
        break;
    case 's':
        options->system = true;
        break;
    case 'T':
        options->topology = true;
        break;
    case 't':
        options->transport = value;
        options->devices   = true;
        break;
    case 'd':
        options->devices = true;
        break;
    case 'c':
        options->settings |= UCS_CONFIG_PRINT_CONFIG;
        break;
    case 'f':
        options->settings |= UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC;
        break;
    case 'a':
        options->settings |= UCS_CONFIG_PRINT_HIDDEN;
        break;
    case 'C':
        options->settings |= UCS_CONFIG_PRINT_COMMENT_DEFAULT;
        break;
    case 'F':
        options->filter = value;
        options->settings |= UCS_CONFIG_PRINT_CONFIG;
        break;
    case OPTION_DOCTOR:
        options->doctor = true;
        break;
    case OPTION_STATUS:
        options->status = true;
        break;
    case OPTION_WATCH:
        options->jobs.watch = value ? tool_parse_number("--watch", value, 1, UINT32_MAX) : 1;
        break;
    case OPTION_JSON:
        info_json = true;
        break;
    case 'h':
        fputs(help_text, stdout);
        tool_flush_output();
        exit(EXIT_SUCCESS);
    default:
        parse_ucp_option(option, value, &options->ucp);
    }
}

static bool wants_ucp(const info_ucp_options_t *ucp)
{
    return ucp->context || ucp->worker || ucp->endpoint || (ucp->memory != NULL);
}

static bool wants_facts(const options_t *options)
{
    return options->version || options->build || options->system || options->topology ||
           options->devices || options->settings || options->doctor || wants_ucp(&options->ucp);
}

static void parse_pids(char **words, size_t count, info_status_options_t *jobs)
{
    jobs->pids = tool_alloc(count + 1, sizeof(*jobs->pids));
    for (; jobs->num_pids < count; jobs->num_pids++) {
        jobs->pids[jobs->num_pids] =
            tool_parse_number("--status", words[jobs->num_pids], 1, INT32_MAX);
    }
}

static void parse_command_line(int argc, char **argv, options_t *options)
{
    static const struct option long_options[] = {
        {"doctor", no_argument, NULL, OPTION_DOCTOR},
        {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, OPTION_JSON},
        {"status", no_argument, NULL, OPTION_STATUS},
        {"watch", optional_argument, NULL, OPTION_WATCH},
        {0},
    };
    int option;

    while ((option = getopt_long(argc, argv, ":vbsTdt:cfaCF:pwem:u:P:D:n:N:h", long_options,
                                 NULL)) != -1) {
        if ((option == '?') || (option == ':')) {
            tool_bad_option(option, argv);
        }
        parse_option(option, optarg, options);
    }

    if (options->status) {
        if (wants_facts(options)) {
            tool_usage_error("--status goes only with --watch and --json");
        }
        parse_pids(argv + optind, argc - optind, &options->jobs);
        return;
    }
    if (options->jobs.watch > 0) {
        tool_usage_error("--watch needs --status");
    }
    if (optind < argc) {
        tool_usage_error("unexpected argument '%s'", argv[optind]);
    }
    if (wants_ucp(&options->ucp) && !(options->ucp.params.features & ~UCP_FEATURE_WAKEUP)) {
        tool_usage_error("-p, -w, -e and -m need features, such as -u t for tags");
    }
    if (!wants_facts(options)) {
        tool_usage_error("say what to show, such as -d or --doctor; --help lists the options");
    }
}

int main(int argc, char **argv)
{
    options_t options = {.ucp.params.field_mask = UCP_PARAM_FIELD_FEATURES};
    bool ok           = true;

    parse_command_line(argc, argv, &options);
    tool_log_to_stderr();
    if (options.status) {
        ok = info_print_status(&options.jobs);
        free(options.jobs.pids);
        return ok ? EXIT_SUCCESS : TOOL_EXIT_FAILURE;
    }
    if (info_json) {
        json_open_object(NULL);
    }
    if (options.version) {
        info_print_version();
    }
    if (options.build) {
        info_print_build();
    }
    if (options.system) {
        info_print_system();
    }
    if (options.topology) {
        info_print_topology();
    }
    if (options.doctor) {
        ok &= info_doctor();
    }
    if (options.devices) {
        ok &= info_print_devices(options.transport);
    }
    if (options.settings) {
        info_print_settings(options.settings | UCS_CONFIG_PRINT_CONFIG, options.filter);
    }
    if (wants_ucp(&options.ucp)) {
        info_print_ucp(&options.ucp);
    }
    info_close();
    tool_flush_output();
    return ok ? EXIT_SUCCESS : TOOL_EXIT_FAILURE;
}
