/*
 * uct.c - one active message on a transport itself, with no UCP above it.
 *
 * A component opens a memory domain, the domain opens an interface, and the interface makes an
 * endpoint. This uses POSIX shared memory; ucx_info -d lists the names for other transports.
 */
#include "example.h"

#include <uct/api/uct.h>

#define AM_ID 1

static const char domain[] = "posix", transport[] = "posix", device[] = "memory";

typedef struct {
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_md_h md;
    uct_iface_h iface;
    uct_iface_attr_t attr;
} layers_t;

static uct_md_h open_domain(void)
{
    uct_component_h *components;
    uct_md_config_t *config;
    uct_md_h md = NULL;
    unsigned count;

    CHECK(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count && md == NULL; i++) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};

        CHECK(uct_component_query(components[i], &attr));
        if (strcmp(attr.name, domain) == 0) {
            CHECK(uct_md_config_read(components[i], NULL, NULL, &config));
            CHECK(uct_md_open(components[i], domain, config, &md));
            uct_config_release(config);
        }
    }
    uct_release_component_list(components);
    EXPECT(md != NULL);
    return md;
}

static void open_layers(layers_t *layers)
{
    uct_iface_params_t params = {
        .field_mask  = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode   = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = transport, .dev_name = device},
    };
    uct_iface_config_t *config;

    CHECK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &layers->async));
    CHECK(uct_worker_create(layers->async, UCS_THREAD_MODE_SINGLE, &layers->worker));
    layers->md = open_domain();
    CHECK(uct_md_iface_config_read(layers->md, transport, NULL, NULL, &config));
    CHECK(uct_iface_open(layers->md, layers->worker, &params, config, &layers->iface));
    uct_config_release(config);
    CHECK(uct_iface_query(layers->iface, &layers->attr));
    uct_iface_progress_enable(layers->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

static void close_layers(layers_t *layers)
{
    uct_iface_close(layers->iface);
    uct_md_close(layers->md);
    uct_worker_destroy(layers->worker);
    ucs_async_context_destroy(layers->async);
}

/* A short message arrives as its 64-bit header followed by its payload. */
static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags)
{
    uint64_t *header = arg;

    memcpy(header, data, sizeof(*header));
    printf("received %d and \"%s\"\n", (int)*header, (const char *)data + sizeof(*header));
    return UCS_OK;
}

static void receiver(int socket)
{
    layers_t layers;
    uint64_t header = 0;
    blob_t address;

    open_layers(&layers);
    CHECK(uct_iface_set_am_handler(layers.iface, AM_ID, on_message, &header, 0));
    CHECK(uct_iface_get_device_address(layers.iface, (uct_device_addr_t *)&address));
    tell(socket, &address, layers.attr.device_addr_len);
    CHECK(uct_iface_get_address(layers.iface, (uct_iface_addr_t *)&address));
    tell(socket, &address, layers.attr.iface_addr_len);

    while (header == 0) {
        uct_worker_progress(layers.worker);
    }
    EXPECT(header == 42);
    close_layers(&layers);
}

static void sender(int socket)
{
    layers_t layers;
    blob_t device_address, iface_address;
    ucs_status_t status;
    uct_ep_h ep;

    open_layers(&layers);
    hear(socket, &device_address, sizeof(device_address));
    hear(socket, &iface_address, sizeof(iface_address));

    uct_ep_params_t params = {
        .field_mask =
            UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR,
        .iface      = layers.iface,
        .dev_addr   = (const uct_device_addr_t *)&device_address,
        .iface_addr = (const uct_iface_addr_t *)&iface_address,
    };
    CHECK(uct_ep_create(&params, &ep));

    /* Unlike UCP, a transport does not queue: when it is full, the caller tries again. */
    while ((status = uct_ep_am_short(ep, AM_ID, 42, "hello", 6)) == UCS_ERR_NO_RESOURCE) {
        uct_worker_progress(layers.worker);
    }
    CHECK(status);
    while (uct_iface_flush(layers.iface, 0, NULL) == UCS_INPROGRESS) {
        uct_worker_progress(layers.worker);
    }

    uct_ep_destroy(ep);
    close_layers(&layers);
}

int main(void)
{
    return run_pair(receiver, sender);
}
