/* trial.c - tries something in new processes. Every wait here is ended by one alarm. */

#include "trial.h"

#include <tools/common/channel.h>
#include <tools/common/protocol.h>
#include <tools/common/tool.h>
#include <tools/common/transport.h>
#include <ucs/debug/log.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIME_LIMIT_SEC 20
#define UCT_LENGTH     512
#define UCP_LENGTH     UCS_MBYTE

/* Shared by the doctor and both processes. The first to claim a text writes it. */
static struct {
    trial_result_t result;
    atomic_bool has_failure, has_warning, has_success;
} * shared;

#define RECORD(field, text)                                                             \
    do {                                                                                \
        if (!atomic_exchange(&shared->has_##field, true)) {                             \
            ucs_strncpy_safe(shared->result.field, text, sizeof(shared->result.field)); \
        }                                                                               \
    } while (0)

static void record_failure(const char *message)
{
    RECORD(failure, message);
}

static void record_warning(const char *message)
{
    RECORD(warning, message);
}

static bool ends_well(pid_t pid)
{
    char text[128];
    int status;

    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) != pid) {
        tool_fail("cannot wait for a process: %m");
    }
    if (!WIFSIGNALED(status)) {
        return status == 0;
    }

    if (WTERMSIG(status) == SIGALRM) {
        snprintf(text, sizeof(text), "no answer in %d seconds", TIME_LIMIT_SEC);
    } else {
        snprintf(text, sizeof(text), "a process was killed: %s", strsignal(WTERMSIG(status)));
    }
    record_failure(text);
    return false;
}

typedef void (*trial_func_t)(const void *arg, int channel);

__attribute__((noreturn)) static void be_the_processes(trial_func_t body, const void *arg,
                                                       bool is_pair)
{
    int channel = CHANNEL_LOOPBACK;

    tool_error_hook = record_failure;
    tool_take_warnings(record_warning);
    ucs_global_opts_set_value("LOG_LEVEL", "warn");
    ucs_global_opts_set_value("WARN_UNUSED_ENV_VARS", "n");
    alarm(TIME_LIMIT_SEC);

    pid_t second = is_pair ? channel_fork(&channel) : 0;
    body(arg, channel);
    _exit((second != 0) && !ends_well(second));
}

static trial_result_t run_trial(trial_func_t body, const void *arg, bool is_pair)
{
    int channel;

    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        tool_fail("cannot map a page: %m");
    }

    pid_t first = channel_fork(&channel);
    close(channel);
    if (first == 0) {
        be_the_processes(body, arg, is_pair);
    }
    if (!ends_well(first)) {
        record_failure("a process failed");
    }

    trial_result_t result = shared->result;
    munmap(shared, sizeof(*shared));
    return result;
}

static void fill(uint8_t *buffer, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        buffer[i] = 1 + i % 251;
    }
}

static void verify(const void *actual, const void *expected, size_t length)
{
    if (memcmp(actual, expected, length) != 0) {
        tool_fail("the data arrived damaged");
    }
}

static void poll_link(tool_link_t *link)
{
    if (uct_worker_progress(link->worker) == 0) {
        sched_yield();
    }
}

static size_t pack_message(void *dest, void *arg)
{
    fill(dest, UCT_LENGTH);
    return UCT_LENGTH;
}

static ucs_status_t message_arrived(void *arg, void *data, size_t length, unsigned flags)
{
    uint8_t expected[UCT_LENGTH];

    fill(expected, sizeof(expected));
    if (length != sizeof(expected)) {
        tool_fail("a message arrived with the wrong length");
    }
    verify(data, expected, length);
    *(bool *)arg = true;
    return UCS_OK;
}

static void try_message(tool_link_t *link)
{
    static bool arrived;
    ssize_t result;

    tool_check(uct_iface_set_am_handler(link->iface, 0, message_arrived, &arrived, 0),
               "set a handler");
    while ((result = uct_ep_am_bcopy(link->ep, 0, pack_message, NULL, 0)) == UCS_ERR_NO_RESOURCE) {
        poll_link(link);
    }
    tool_check((result < 0) ? (ucs_status_t)result : UCS_OK, "send");
    while (!arrived) {
        poll_link(link);
    }
}

static void copy_out(void *arg, const void *data, size_t length)
{
    memcpy(arg, data, length);
}

static ucs_status_t start_read(tool_link_t *link, void *buffer, uct_completion_t *completion)
{
    uct_iov_t iov   = {buffer, UCT_LENGTH, link->memory.memh, 0, 1};
    uct_rkey_t rkey = link->remote_key.rkey;

    if (link->attr.cap.flags & UCT_IFACE_FLAG_GET_ZCOPY) {
        return uct_ep_get_zcopy(link->ep, &iov, 1, link->remote_address, rkey, completion);
    }
    return uct_ep_get_bcopy(link->ep, copy_out, buffer, UCT_LENGTH, link->remote_address, rkey,
                            completion);
}

static void try_read(tool_link_t *link, int channel)
{
    uct_completion_t completion = {.count = 2}; /* Never reaches 0, so it needs no callback. */
    uint8_t *mine               = link->memory.address;
    ucs_status_t status;

    fill(mine, UCT_LENGTH);
    channel_sync(channel);
    while ((status = start_read(link, mine + UCT_LENGTH, &completion)) == UCS_ERR_NO_RESOURCE) {
        poll_link(link);
    }
    while ((status == UCS_INPROGRESS) && (completion.count > 1)) {
        poll_link(link);
    }
    tool_check((status == UCS_INPROGRESS) ? completion.status : status,
               "read the other process's memory");
    verify(mine + UCT_LENGTH, mine, UCT_LENGTH);
}

static void try_transport(const void *arg, int channel)
{
    const uct_tl_resource_desc_t *resource = arg;
    const tool_domain_t *domain;
    tool_domains_t all;
    tool_link_t link;

    tool_domains_open(&all);
    tool_domains_find(&all, resource->tl_name, resource->dev_name, &domain);
    tool_check(tool_link_open(&link, domain, resource, UCS_ASYNC_MODE_THREAD), "open it");
    tool_link_connect(&link, channel, 2 * UCT_LENGTH, 0);

    bool sends = link.attr.cap.flags & UCT_IFACE_FLAG_AM_BCOPY;
    bool reads = link.attr.cap.flags & (UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY);
    if (sends) {
        try_message(&link);
    }
    if (reads) {
        try_read(&link, channel);
    }

    channel_sync(channel);
    RECORD(success, !reads   ? "messages work"
                    : !sends ? "memory access works"
                             : "messages and memory access work");
    tool_link_close(&link);
    tool_domains_close(&all);
}

trial_result_t trial_transport(const uct_tl_resource_desc_t *resource)
{
    return run_trial(try_transport, resource, resource->dev_type != UCT_DEVICE_TYPE_SELF);
}

static void try_ucp(const void *arg, int channel)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_request_param_t plain = {0};
    uint8_t *out = tool_alloc(2, UCP_LENGTH), *in = out + UCP_LENGTH;
    char text[256] = "messages work, over ";
    ucp_context_h context;
    ucp_worker_h worker;

    tool_check(ucp_init(&params, NULL, &context), "create a context");
    tool_check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");
    ucp_ep_h ep = tool_ep_connect(worker, channel, UCP_ERR_HANDLING_MODE_NONE, 0);

    fill(out, UCP_LENGTH);
    for (size_t length = 1; length <= UCP_LENGTH; length *= 32) {
        ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, in, length, 0, 0, &plain);

        tool_request_wait(worker, ucp_tag_send_nbx(ep, out, length, 0, &plain), "send");
        tool_request_wait(worker, receive, "receive");
        verify(in, out, length);
    }

    tool_worker_sync(worker, channel);
    tool_ep_transports(ep, text + strlen(text), sizeof(text) - strlen(text));
    RECORD(success, text);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    free(out);
}

trial_result_t trial_ucp(void)
{
    return run_trial(try_ucp, NULL, true);
}

static void try_cma_call(const void *arg, int channel)
{
    char byte          = 0;
    struct iovec range = {&byte, 1};

    if (process_vm_readv(getpid(), &range, 1, &range, 1, 0) != 1) {
        tool_fail("%m");
    }
}

trial_result_t trial_cma_call(void)
{
    return run_trial(try_cma_call, NULL, false);
}
