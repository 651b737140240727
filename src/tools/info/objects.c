/* objects.c - creates a UCP context, worker, endpoint or mapping, and has it describe itself. */

#include "info.h"

#include <tools/common/channel.h>
#include <tools/common/json.h>
#include <tools/common/protocol.h>

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The library writes text. In JSON that becomes one string. */
typedef struct {
    FILE *stream;
    char *text;
    size_t length;
} capture_t;

static FILE *capture_start(capture_t *capture)
{
    capture->stream = info_json ? open_memstream(&capture->text, &capture->length) : stdout;
    tool_check(capture->stream ? UCS_OK : UCS_ERR_NO_MEMORY, "collect the description");
    return capture->stream;
}

static void capture_end(capture_t *capture, const char *key)
{
    if (info_json) {
        fclose(capture->stream);
        json_string(key, capture->text);
        free(capture->text);
    }
}

static ucp_context_h create_context(const info_ucp_options_t *options)
{
    ucp_context_h context;
    ucp_config_t *config;

    tool_check(ucp_config_read(NULL, NULL, &config), "read the settings");
    if (options->transports != NULL) {
        tool_check(ucp_config_modify(config, "TLS", options->transports), "choose transports");
    }
    tool_check(ucp_init(&options->params, config, &context), "create a context");
    ucp_config_release(config);
    return context;
}

static ucp_worker_h create_worker(ucp_context_h context)
{
    ucp_worker_h worker;

    tool_check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");
    return worker;
}

/* An endpoint knows its transports only once it is connected, which a flush waits for. */
static ucp_ep_h connect_to_peer(const info_ucp_options_t *options, ucp_worker_h worker, int channel)
{
    ucp_ep_h ep = tool_ep_connect(
        worker, channel, options->err_mode,
        (options->peer == INFO_PEER_OTHER_HOST) ? UCP_WORKER_ADDRESS_FLAG_NET_ONLY : 0);

    tool_request_wait(worker, ucp_ep_flush_nbx(ep, &(ucp_request_param_t){0}), "connect");
    tool_worker_sync(worker, channel);
    return ep;
}

__attribute__((noreturn)) static void be_the_peer(const info_ucp_options_t *options, int channel)
{
    ucp_context_h context = create_context(options);
    ucp_worker_h worker   = create_worker(context);

    connect_to_peer(options, worker, channel);
    channel_sync(channel);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    _exit(EXIT_SUCCESS);
}

static void print_worker(const info_ucp_options_t *options, ucp_context_h context, int channel)
{
    ucp_worker_h worker = create_worker(context);
    capture_t capture;

    if (options->worker) {
        ucp_worker_print_info(worker, capture_start(&capture));
        capture_end(&capture, "worker");
    }
    if (options->endpoint) {
        ucp_ep_h ep = connect_to_peer(options, worker, channel);

        ucp_ep_print_info(ep, capture_start(&capture));
        capture_end(&capture, "endpoint");
        channel_sync(channel);
    }
    ucp_worker_destroy(worker);
}

void info_print_ucp(const info_ucp_options_t *options)
{
    int channel = CHANNEL_LOOPBACK;
    pid_t peer  = -1;
    capture_t capture;

    if (options->endpoint && (options->peer != INFO_PEER_SELF) &&
        ((peer = channel_fork(&channel)) == 0)) {
        be_the_peer(options, channel);
    }

    ucp_context_h context = create_context(options);
    if (options->context) {
        ucp_context_print_info(context, capture_start(&capture));
        capture_end(&capture, "context");
    }
    if (options->memory != NULL) {
        ucp_mem_print_info(options->memory, context, capture_start(&capture));
        capture_end(&capture, "memory");
    }
    if (options->worker || options->endpoint) {
        print_worker(options, context, channel);
    }
    ucp_cleanup(context);

    if (peer > 0) {
        close(channel);
        waitpid(peer, NULL, 0);
    }
}
