/* protocol.c - joining two processes through UCP. */

#include "protocol.h"
#include "channel.h"
#include "tool.h"

#include <ucs/sys/string.h>

#include <sched.h>
#include <stdlib.h>

static void endpoint_failed(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    tool_fail("the connection failed: %s", ucs_status_string(status));
}

ucp_ep_h tool_ep_connect(ucp_worker_h worker, int channel, ucp_err_handling_mode_t mode,
                         uint32_t address_flags)
{
    ucp_worker_attr_t attr = {
        .field_mask    = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
        .address_flags = address_flags,
    };
    ucp_ep_h ep;

    tool_check(ucp_worker_query(worker, &attr), "get the worker's address");
    void *address = channel_exchange(channel, attr.address, attr.address_length);
    ucp_worker_release_address(worker, attr.address);

    ucp_ep_params_t params = {
        .field_mask     = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address        = address,
        .err_mode       = mode,
        .err_handler.cb = endpoint_failed,
    };
    if (mode == UCP_ERR_HANDLING_MODE_PEER) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER;
    }
    tool_check(ucp_ep_create(worker, &params, &ep), "connect");
    free(address);
    return ep;
}

void tool_ep_transports(ucp_ep_h ep, char *text, size_t max)
{
    ucp_transport_entry_t entries[16];
    ucp_ep_attr_t attr = {
        .field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
        .transports = {entries, ucs_static_array_size(entries), sizeof(entries[0])},
    };

    tool_check(ucp_ep_query(ep, &attr), "list the endpoint's transports");
    *text = '\0';
    for (unsigned i = 0; i < attr.transports.num_entries; i++) {
        ucs_string_appendf(text, max, "%s%s/%s", i ? " " : "", entries[i].transport_name,
                           entries[i].device_name);
    }
}

static void poll_worker(ucp_worker_h worker)
{
    if (ucp_worker_progress(worker) == 0) {
        sched_yield();
    }
}

void tool_request_wait(ucp_worker_h worker, ucs_status_ptr_t request, const char *action)
{
    ucs_status_t status = UCS_PTR_STATUS(request);

    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            poll_worker(worker);
        }
        ucp_request_free(request);
    }
    tool_check(status, action);
}

void tool_worker_sync(ucp_worker_h worker, int channel)
{
    char token = 0;

    if (channel != CHANNEL_LOOPBACK) {
        channel_send(channel, &token, 1);
        while (!channel_is_readable(channel)) {
            poll_worker(worker);
        }
        channel_recv(channel, &token, 1);
    }
}
