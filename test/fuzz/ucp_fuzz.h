/*
 * ucp_fuzz.h - what the UCP targets share.
 */
#ifndef UCP_FUZZ_H
#define UCP_FUZZ_H

#include <ucp/base/seal.h>
#include <ucp/wireup/wireup.h>

#include <stdlib.h>
#include <string.h>

static inline void require(bool holds)
{
    if (!holds) {
        abort();
    }
}

static inline ucp_context_h fuzz_context(const char *transports)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features   = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 |
                                       UCP_FEATURE_AMO64 | UCP_FEATURE_AM | UCP_FEATURE_STREAM};
    ucp_context_h context;

    setenv("UCX_TLS", transports, 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    require(ucp_init(&params, NULL, &context) == UCS_OK);
    return context;
}

static inline ucp_worker_h fuzz_worker(ucp_context_h context)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS,
                                  .flags      = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK};
    ucp_worker_h worker;

    require(ucp_worker_create(context, &params, &worker) == UCS_OK);
    return worker;
}

static inline ucp_ep_h fuzz_connect(ucp_worker_h worker, ucp_worker_h peer)
{
    ucp_address_t *address;
    size_t length;
    ucp_ep_h ep;

    require(ucp_worker_get_address(peer, &address, &length) == UCS_OK);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    require(ucp_ep_create(worker, &params, &ep) == UCS_OK);
    ucp_worker_release_address(peer, address);
    return ep;
}

static inline ucp_ep_h fuzz_loopback(ucp_worker_h worker)
{
    return fuzz_connect(worker, worker);
}

/* The bytes behind a good seal, which no fuzzer would guess, in a block of the exact size. */
static inline void *fuzz_sealed(const uint8_t *data, size_t size, uint8_t magic)
{
    ucp_seal_t *seal = malloc(sizeof(*seal) + size);

    memcpy(seal + 1, data, size);
    ucp_seal(seal, sizeof(*seal) + size, magic);
    return seal;
}

#endif
