/*
 * cm.c - see cm.h.
 */
#include <ucp/wireup/cm.h>

#include <ucs/debug/log.h>
#include <ucs/sys/sock.h>

#include <stdlib.h>
#include <strings.h>

static ucs_status_t ucp_cm_open(ucp_worker_t *worker, uct_component_h component, ucp_cm_t *cm)
{
    const ucp_config_t *config = &worker->context->config;
    uct_cm_config_t *cm_config;

    ucs_status_t status = uct_cm_config_read(component, config->env_prefix, NULL, &cm_config);
    if (status != UCS_OK) {
        return status;
    }
    status = ucp_config_apply(config, cm_config);
    if (status == UCS_OK) {
        status = uct_cm_open(component, worker->uct, cm_config, &cm->uct);
    }
    uct_config_release(cm_config);
    cm->component = component;
    return status;
}

static ucs_status_t ucp_cms_open_named(ucp_worker_t *worker, uct_component_h *components,
                                       unsigned count)
{
    ucp_sockaddr_worker_t *self           = worker->wireup.sockaddr;
    const ucs_config_names_array_t *names = &worker->context->config.sockaddr_tls;
    ucs_status_t status                   = UCS_ERR_UNSUPPORTED;
    char choices[128]                     = "";
    uint64_t tried                        = 0;

    for (unsigned n = 0; n < names->count; n++) {
        for (unsigned i = 0; (i < count) && (self->num_cms < UCP_MAX_CMS); i++) {
            uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                                                       UCT_COMPONENT_ATTR_FIELD_FLAGS};

            if ((uct_component_query(components[i], &attr) != UCS_OK) ||
                !(attr.flags & UCT_COMPONENT_FLAG_CM)) {
                continue;
            }
            if (n == 0) {
                ucs_string_appendf(choices, sizeof(choices), " %s", attr.name);
            }
            if (!(tried & UCS_BIT(i)) && ((strcasecmp(names->names[n], attr.name) == 0) ||
                                          (strcmp(names->names[n], "*") == 0))) {
                tried |= UCS_BIT(i);
                status = ucp_cm_open(worker, components[i], &self->cms[self->num_cms]);
                self->num_cms += status == UCS_OK;
            }
        }
    }

    if (self->num_cms > 0) {
        return UCS_OK;
    }
    ucs_error("UCX_SOCKADDR_TLS_PRIORITY names no connection manager that works here; there are:%s",
              choices);
    return status;
}

ucs_status_t ucp_cms_open(ucp_worker_t *worker)
{
    uct_component_h *components;
    unsigned count;

    if (worker->wireup.sockaddr != NULL) {
        return UCS_OK;
    }

    ucp_sockaddr_worker_t *self = calloc(1, sizeof(*self));
    if (self == NULL) {
        ucs_error("cannot open the connection managers: out of memory");
        return UCS_ERR_NO_MEMORY;
    }
    ucs_list_head_init(&self->requests);
    worker->wireup.sockaddr = self;

    ucs_status_t status = uct_query_components(&components, &count);
    if (status == UCS_OK) {
        status = ucp_cms_open_named(worker, components, count);
        uct_release_component_list(components);
    }
    if (status != UCS_OK) {
        ucp_cms_close(worker);
    }
    return status;
}

void ucp_cms_close(ucp_worker_t *worker)
{
    ucp_sockaddr_worker_t *self = worker->wireup.sockaddr;
    ucp_conn_request_h request, next;

    ucs_list_for_each_safe (request, next, &self->requests, link) {
        ucp_conn_request_free(request);
    }
    for (unsigned i = 0; i < self->num_cms; i++) {
        uct_cm_close(self->cms[i].uct);
    }
    free(self);
    worker->wireup.sockaddr = NULL;
}

void ucp_conn_request_free(ucp_conn_request_h request)
{
    UCS_ASYNC_BLOCK(&request->worker->async);
    ucs_list_del(&request->link);
    UCS_ASYNC_UNBLOCK(&request->worker->async);
    free(request);
}

void ucp_conn_request_reject(ucp_conn_request_h request)
{
    ucs_async_context_t *async = &request->worker->async;

    UCS_ASYNC_BLOCK(async);
    if (request->listener != NULL) {
        uct_listener_reject(request->uct_listener, request->uct);
    }
    ucp_conn_request_free(request);
    UCS_ASYNC_UNBLOCK(async);
}

ucs_status_t ucp_cm_copy_sockaddr(const ucs_sock_addr_t *from, struct sockaddr_storage *to)
{
    size_t size;

    if ((from->addr == NULL) || (from->addrlen < sizeof(struct sockaddr_in)) ||
        (ucs_sockaddr_sizeof(from->addr, &size) != UCS_OK) || (from->addrlen < size)) {
        ucs_error("a socket address must be a whole IPv4 or IPv6 one");
        return UCS_ERR_INVALID_PARAM;
    }
    memset(to, 0, sizeof(*to));
    memcpy(to, from->addr, size);
    return UCS_OK;
}

ucs_sock_addr_t ucp_cm_sockaddr(const struct sockaddr_storage *storage)
{
    const struct sockaddr *addr = (const struct sockaddr *)storage;
    size_t size                 = 0;

    ucs_sockaddr_sizeof(addr, &size);
    return (ucs_sock_addr_t){addr, size};
}
