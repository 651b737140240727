/*
 * ib_md.c - the "ib" component: finds verbs devices, opens them and reports their events.
 */
#include "ib_md.h"
#include "ib_library.h"

#include <ucs/async/async.h>
#include <ucs/debug/log.h>
#include <ucs/sys/sys.h>
#include <ucs/time/time.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct uct_ib_ah {
    struct uct_ib_ah *next; /* with the same hash */
    struct ibv_ah_attr attr;
    struct ibv_ah *ah;
} uct_ib_ah_t;

static ucs_config_field_t uct_ib_md_config_table[] = {
    {"RCACHE_MAX_REGIONS", "1024",
     "How many memory registrations each device keeps for reuse. 0 turns the cache off.",
     offsetof(uct_ib_md_config_t, max_cached), UCS_CONFIG_TYPE_UINT},
    {"FORK_INIT", "try",
     "Call ibv_fork_init() where the kernel would let a fork take registered pages from the\n"
     "parent, as before Linux 5.12. With yes, a device is not used if that fails.",
     offsetof(uct_ib_md_config_t, fork_init), UCS_CONFIG_TYPE_TERNARY},
    {"PCI_RELAXED_ORDERING", "auto",
     "Let the device write the buffer of a transfer in any order. Only no forbids it, and memory\n"
     "from ucp_mem_map() always keeps its order.",
     offsetof(uct_ib_md_config_t, relaxed_ordering), UCS_CONFIG_TYPE_TERNARY_AUTO},
    {0}};

ucs_status_t uct_ib_md_failure(const uct_ib_md_t *md, ucs_log_level_t level, const char *what,
                               int err)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct rlimit limit;

    /* With a limit of 0 the kernel says EPERM. */
    if (((err == ENOMEM) || (err == EPERM)) && (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) &&
        (limit.rlim_cur != RLIM_INFINITY)) {
        level = atomic_flag_test_and_set(&warned) ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_WARN;
        ucs_log(level,
                "%s: cannot %s: locked memory is limited to %lu KiB, so Weft falls back to "
                "copying or to another transport; raise the limit with `ulimit -l unlimited`",
                uct_ib_md_name(md), what, (unsigned long)limit.rlim_cur / 1024);
        return UCS_ERR_NO_MEMORY;
    }

    ucs_log(level, "%s: cannot %s: %s%s", uct_ib_md_name(md), what, strerror(err),
            ucs_errno_hint(err));
    return ucs_errno_status(err);
}

static uct_ib_ah_t *uct_ib_md_add_ah(uct_ib_md_t *md, uint64_t key, struct ibv_ah_attr *attr)
{
    uct_ib_ah_t *entry = malloc(sizeof(*entry));
    if (entry == NULL) {
        return NULL;
    }

    memcpy(&entry->attr, attr, sizeof(*attr));
    entry->next = ucs_hash_get(&md->ahs, key);
    entry->ah   = ibv_create_ah(md->pd, attr);
    if (entry->ah == NULL) {
        uct_ib_md_failure(md, UCS_LOG_LEVEL_DIAG, "find a path to a peer", errno);
    } else if (ucs_hash_put(&md->ahs, key, entry) == UCS_OK) {
        return entry;
    } else {
        ibv_destroy_ah(entry->ah);
    }
    free(entry);
    return NULL;
}

struct ibv_ah *uct_ib_md_get_ah(uct_ib_md_t *md, struct ibv_ah_attr *attr)
{
    uint64_t key = attr->grh.dgid.global.interface_id ^ attr->dlid;

    pthread_mutex_lock(&md->ah_lock);
    uct_ib_ah_t *entry = ucs_hash_get(&md->ahs, key);
    while ((entry != NULL) && (memcmp(&entry->attr, attr, sizeof(*attr)) != 0)) {
        entry = entry->next;
    }
    if (entry == NULL) {
        entry = uct_ib_md_add_ah(md, key, attr);
    }
    pthread_mutex_unlock(&md->ah_lock);
    return (entry != NULL) ? entry->ah : NULL;
}

static void uct_ib_md_destroy_ahs(uct_ib_md_t *md)
{
    ucs_hash_slot_t *slot;

    for (size_t iter = 0; (slot = ucs_hash_next(&md->ahs, &iter)) != NULL;) {
        for (uct_ib_ah_t *entry = slot->value, *next; entry != NULL; entry = next) {
            next = entry->next;
            ibv_destroy_ah(entry->ah);
            free(entry);
        }
    }
    ucs_hash_cleanup(&md->ahs);
}

void uct_ib_md_listen(uct_ib_md_t *md, uct_ib_listener_t *listener, ucs_async_timer_t *timer)
{
    listener->timer = timer;
    pthread_mutex_lock(&md->listeners_lock);
    ucs_list_add_tail(&md->listeners, &listener->link);
    pthread_mutex_unlock(&md->listeners_lock);
}

void uct_ib_md_unlisten(uct_ib_md_t *md, uct_ib_listener_t *listener)
{
    pthread_mutex_lock(&md->listeners_lock);
    ucs_list_del(&listener->link);
    pthread_mutex_unlock(&md->listeners_lock);
}

static void uct_ib_md_set_down_ports(uct_ib_md_t *md, uint64_t ports)
{
    uct_ib_listener_t *listener;

    md->down_ports = ports;
    pthread_mutex_lock(&md->listeners_lock);
    ucs_list_for_each (listener, &md->listeners, link) {
        ucs_async_timer_set(listener->timer, ucs_get_time());
    }
    pthread_mutex_unlock(&md->listeners_lock);
}

/* What an event breaks also shows up as failed completions or as silence, only later. */
static void uct_ib_md_handle_events(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_ib_md_t *md = arg;
    struct ibv_async_event event;

    while (ibv_get_async_event(md->context, &event) == 0) {
        const char *text = ibv_event_type_str(event.event_type);

        if (event.event_type == IBV_EVENT_PORT_ERR) {
            uct_ib_md_set_down_ports(md, md->down_ports | UCS_BIT(event.element.port_num % 64));
        } else if (event.event_type == IBV_EVENT_PORT_ACTIVE) {
            uct_ib_md_set_down_ports(md, md->down_ports & ~UCS_BIT(event.element.port_num % 64));
        } else if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
            uct_ib_md_set_down_ports(md, UINT64_MAX);
        }

        switch (event.event_type) {
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_LID_CHANGE:
            ucs_warn("%s:%d: %s; connections through this port may fail", uct_ib_md_name(md),
                     event.element.port_num, text);
            break;
        case IBV_EVENT_DEVICE_FATAL:
        case IBV_EVENT_CQ_ERR:
        case IBV_EVENT_SRQ_ERR:
            ucs_error("%s: %s", uct_ib_md_name(md), text);
            break;
        default:
            ucs_debug("%s: %s", uct_ib_md_name(md), text);
            break;
        }
        ibv_ack_async_event(&event);
    }

    if ((errno != EAGAIN) && (errno != EINTR)) {
        ucs_async_modify_handler(fd, 0); /* the device was removed */
    }
}

static void uct_ib_md_close(uct_md_h uct_md)
{
    uct_ib_md_t *md = uct_ib_md(uct_md);

    ucs_async_remove_handler(md->context->async_fd, 1);
    uct_ib_md_destroy_ahs(md);
    uct_ib_regions_cleanup(md);
    pthread_mutex_destroy(&md->ah_lock);
    pthread_mutex_destroy(&md->listeners_lock);
    ibv_dealloc_pd(md->pd);
    ibv_close_device(md->context);
    free(md);
}

static ucs_status_t uct_ib_md_query(uct_md_h md, uct_md_attr_t *attr)
{
    attr->cap.flags         = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY;
    attr->cap.max_reg       = uct_ib_md(md)->limits.max_mr_size;
    attr->cap.reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    attr->reg_cost          = (ucs_linear_func_t){.c = 16e-6, .m = 0.06e-9};
    attr->rkey_packed_size  = sizeof(uint32_t);
    attr->local_cpus        = uct_ib_md(md)->local_cpus;
    return UCS_OK;
}

static unsigned uct_ib_md_traits(uct_md_h uct_md)
{
    const uct_ib_md_t *md = uct_ib_md(uct_md);

    return ((md->regions.max_cached == 0) ? UCT_MD_TRAIT_NO_CACHE : 0) |
           ((md->limits.atomic_cap != IBV_ATOMIC_NONE) ? UCT_MD_TRAIT_ATOMICS : 0) |
           ((md->limits.atomic_cap == IBV_ATOMIC_GLOB) ? UCT_MD_TRAIT_ATOMICS_AGREE : 0);
}

/* All of them, unless the kernel lists some, as in "0-15,32-47". */
static void uct_ib_md_find_local_cpus(uct_ib_md_t *md)
{
    char text[4096], *at = text;

    if (ucs_read_file_str(text, sizeof(text), "%s/device/local_cpulist",
                          md->context->device->ibdev_path) <= 0) {
        *text = '\0';
    }
    while ((*at >= '0') && (*at <= '9')) {
        unsigned long first = strtoul(at, &at, 10);
        unsigned long last  = (*at == '-') ? strtoul(at + 1, &at, 10) : first;

        for (; (first <= last) && (first < UCS_CPU_SETSIZE); ++first) {
            UCS_CPU_SET(first, &md->local_cpus);
        }
        at += *at == ',';
    }
    if (ucs_cpu_set_is_empty(&md->local_cpus)) {
        memset(&md->local_cpus, 0xff, sizeof(md->local_cpus));
    }
}

bool uct_ib_md_is_far(const uct_ib_md_t *md)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
        return false;
    }
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed) && ucs_cpu_is_set(cpu, &md->local_cpus)) {
            return false;
        }
    }
    return true;
}

/* Whether a fork leaves registered pages with the parent. On some cards, opening one is too late.
 */
static bool uct_ib_make_fork_safe(ucs_ternary_auto_value_t setting)
{
    return ((uct_ib_newer.is_fork_initialized != NULL) &&
            (uct_ib_newer.is_fork_initialized() != UCT_IB_FORK_DISABLED)) ||
           ((setting != UCS_NO) && (ibv_fork_init() == 0));
}

static ucs_status_t uct_ib_mkey_pack(uct_md_h md, uct_mem_h memh, void *buffer)
{
    memcpy(buffer, &((uct_ib_region_t *)memh)->rkey, sizeof(uint32_t));
    return UCS_OK;
}

static ucs_status_t uct_ib_rkey_unpack(uct_component_h component, const void *buffer,
                                       uct_rkey_bundle_t *bundle)
{
    uint32_t rkey;

    memcpy(&rkey, buffer, sizeof(rkey));
    bundle->rkey   = rkey;
    bundle->handle = NULL;
    return UCS_OK;
}

/* No other driver of Linux's leaves its transport unspecified. */
static bool uct_ib_device_is_efa(const struct ibv_device *device)
{
    return (int)device->transport_type == UCT_IB_TRANSPORT_UNSPECIFIED;
}

static bool uct_ib_device_is_usable(const struct ibv_device *device)
{
    char path[sizeof("/dev/infiniband/") + sizeof(device->dev_name)];

    if ((device->transport_type != IBV_TRANSPORT_IB) && !uct_ib_device_is_efa(device)) {
        ucs_diag("%s is left to TCP: it is iWARP or the like, and not InfiniBand, RoCE or EFA",
                 device->name);
        return false;
    }

    snprintf(path, sizeof(path), "/dev/infiniband/%s", device->dev_name);
    return (strlen(device->name) < UCT_MD_NAME_MAX) &&
           ((*device->dev_name == '\0') || (access(path, R_OK | W_OK) == 0));
}

/* A job that lacks a device for want of resources would otherwise just be slower. */
static void uct_ib_report_loss(const char *what, int err)
{
    bool is_shortage = (err == EMFILE) || (err == ENFILE) || (err == ENOMEM);

    ucs_log(is_shortage ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG, "cannot open %s: %s%s", what,
            strerror(err), ucs_errno_hint(err));
}

/* NULL or empty if there is none. */
static struct ibv_device **uct_ib_list_devices(void)
{
    if (!uct_ib_load_verbs()) {
        return NULL;
    }

    errno                       = 0;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (((devices == NULL) || (devices[0] == NULL)) && (errno != 0)) {
        uct_ib_report_loss("the list of verbs devices", errno);
    }
    return devices;
}

static ucs_status_t uct_ib_query_mds(uct_component_h component, uct_md_list_t *list)
{
    struct ibv_device **devices = uct_ib_list_devices();
    ucs_status_t status         = UCS_OK;

    if (devices == NULL) {
        return UCS_OK;
    }

    for (size_t i = 0; (devices[i] != NULL) && (status == UCS_OK); ++i) {
        if (uct_ib_device_is_usable(devices[i])) {
            status = uct_md_list_add(list, devices[i]->name);
        }
    }
    ibv_free_device_list(devices);
    return status;
}

static struct ibv_context *uct_ib_open_device(const char *name)
{
    struct ibv_device **devices = uct_ib_list_devices();
    struct ibv_context *context = NULL;
    int err                     = ENODEV;

    for (size_t i = 0; (devices != NULL) && (devices[i] != NULL); ++i) {
        if (strcmp(devices[i]->name, name) == 0) {
            context = ibv_open_device(devices[i]);
            err     = errno;
            break;
        }
    }
    if (devices != NULL) {
        ibv_free_device_list(devices);
    }
    if (context == NULL) {
        uct_ib_report_loss(name, err);
    }
    return context;
}

static ucs_status_t uct_ib_md_open(uct_component_h component, const char *md_name,
                                   const uct_md_config_t *md_config, uct_md_h *md_p)
{
    static const uct_md_ops_t ops    = {.close      = uct_ib_md_close,
                                        .query      = uct_ib_md_query,
                                        .mem_reg    = uct_ib_mem_reg,
                                        .mem_dereg  = uct_ib_mem_dereg,
                                        .mem_retire = uct_ib_mem_retire,
                                        .mem_share  = uct_ib_mem_share,
                                        .traits     = uct_ib_md_traits,
                                        .mkey_pack  = uct_ib_mkey_pack};
    const uct_ib_md_config_t *config = (const uct_ib_md_config_t *)md_config;
    ucs_status_t status;

    uct_ib_md_t *md = calloc(1, sizeof(*md));
    if (md == NULL) {
        uct_ib_report_loss(md_name, ENOMEM);
        return UCS_ERR_NO_MEMORY;
    }

    bool is_fork_safe = uct_ib_load_verbs() && uct_ib_make_fork_safe(config->fork_init);

    md->super   = (uct_md_t){.ops = &ops, .component = component};
    md->context = uct_ib_open_device(md_name);
    if (md->context == NULL) {
        status = UCS_ERR_NO_DEVICE;
        goto err_free;
    }

    if (!is_fork_safe && (config->fork_init == UCS_YES)) {
        ucs_error("%s: UCX_IB_FORK_INIT=yes, but ibv_fork_init() has failed", md_name);
        status = UCS_ERR_IO_ERROR;
        goto err_close;
    }

    int err = ibv_query_device(md->context, &md->limits);
    if ((err != 0) || ((md->pd = ibv_alloc_pd(md->context)) == NULL)) {
        status = uct_ib_md_failure(md, UCS_LOG_LEVEL_ERROR, "set up the device", err ?: errno);
        goto err_close;
    }

    md->is_efa = uct_ib_device_is_efa(md->context->device);
    pthread_mutex_init(&md->listeners_lock, NULL);
    ucs_list_head_init(&md->listeners);
    fcntl(md->context->async_fd, F_SETFL, O_NONBLOCK);
    status = ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, md->context->async_fd,
                                         UCS_EVENT_SET_EVREAD, uct_ib_md_handle_events, md, NULL);
    if (status != UCS_OK) {
        goto err_dealloc;
    }

    pthread_mutex_init(&md->ah_lock, NULL);
    uct_ib_md_find_local_cpus(md);
    uct_ib_regions_init(md, config, is_fork_safe);
    *md_p = &md->super;
    return UCS_OK;

err_dealloc:
    ibv_dealloc_pd(md->pd);
err_close:
    ibv_close_device(md->context);
err_free:
    free(md);
    return status;
}

uct_component_t uct_ib_component = {.name      = "ib",
                                    .tls       = (uct_tl_t *const[]){&uct_rc_tl, &uct_ud_tl, NULL},
                                    .query_mds = uct_ib_query_mds,
                                    .md_open   = uct_ib_md_open,
                                    .md_config = UCT_CONFIG_ENTRY("InfiniBand and RoCE devices",
                                                                  "IB_", uct_ib_md_config_table,
                                                                  uct_ib_md_config_t),
                                    .rkey_unpack = uct_ib_rkey_unpack};
