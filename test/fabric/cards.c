/*
 * cards.c - the profiles, and what a program can ask about cards and their ports.
 */
#include "state.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#undef ibv_query_port

/* The first is a limited member, as where a site has partitions. */
const uint16_t fabric_pkeys[FABRIC_NUM_PKEYS] = {0x7fff, 0x8001, 0x8002};

fabric_profile_t fabric_profile(const char *name)
{
    fabric_profile_t profile = {.cards      = 1,
                                .ports      = 1,
                                .max_inline = FABRIC_MAX_INLINE,
                                .max_sge    = FABRIC_MAX_SGE,
                                .max_wr     = FABRIC_MAX_WR,
                                .max_qp     = 131072,
                                .qp_quota   = 131072,
                                .mtu        = 4096,
                                .path_mtu   = 4096};

    if (!strcmp(name, "efa")) {
        profile.is_efa     = true;
        profile.max_inline = 32;
        profile.max_sge    = 2;
        profile.max_wr     = 512;
        profile.no_atomics = ~0U;
        return profile;
    }
    if (!strcmp(name, "broadcom")) {
        profile.hides_errno = true;
        profile.max_inline  = 96;
        profile.max_sge     = 6;
    } else if (strcmp(name, "roce") && strcmp(name, "infiniband")) {
        fprintf(stderr, "fabric: there is no profile named '%s'\n", name);
        exit(EXIT_FAILURE);
    }
    if (strcmp(name, "infiniband") != 0) {
        profile.is_roce = true;
        profile.mtu     = 1024;
    }
    return profile;
}

void fabric_build(const fabric_profile_t *profile)
{
    FABRIC_LOCKED;

    fabric->profile = *profile;
    fabric->loss    = 0;
    for (unsigned card = 0; card < profile->cards; card++) {
        struct ibv_device *device = &fabric->devices[card];

        *device = (struct ibv_device){.node_type = profile->is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA,
                                      .transport_type = profile->is_iwarp ? IBV_TRANSPORT_IWARP
                                                                          : IBV_TRANSPORT_IB};
        if (profile->is_efa) {
            device->node_type      = IBV_NODE_UNSPECIFIED;
            device->transport_type = IBV_TRANSPORT_UNSPECIFIED;
        }
        snprintf(device->name, sizeof(device->name), "sim_%u", card);
        snprintf(device->ibdev_path, sizeof(device->ibdev_path), "%s/sim_%u",
                 (*profile->sysfs != '\0') ? profile->sysfs : "/dev/null", card);

        for (unsigned i = 0; i < profile->ports; i++) {
            uint8_t id          = 1 + (card * FABRIC_MAX_PORTS) + i;
            union ibv_gid local = {{0xfe, 0x80, [15] = id}};
            union ibv_gid ipv4  = {{[10] = 0xff, 0xff, 192, 0, 2, id}};

            /* On RoCE each address comes twice, as v1 and as v2. */
            fabric->ports[card][i] =
                (fabric_port_t){.lid    = (profile->is_roce || profile->is_efa) ? 0 : 0x100 + id,
                                .number = i + 1,
                                .gids   = {local, local, ipv4, ipv4}};
        }
    }
}

void fabric_switch_port(fabric_port_t *port, bool is_up, bool is_told)
{
    struct ibv_async_event event = {.element.port_num = port->number,
                                    .event_type =
                                        is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR};

    port->is_cut  = !is_up;
    port->is_down = !is_up && is_told;
    for (fabric_context_t *each = fabric->contexts; is_told && (each != NULL); each = each->next) {
        if (fabric_port(&each->verbs.context, port->number) == port) {
            fabric_bell_ring(&each->events, &event, sizeof(event));
        }
    }
}

void fabric_set_port(unsigned card, unsigned port, bool is_up, bool is_told)
{
    FABRIC_LOCKED;
    fabric_switch_port(&fabric->ports[card][port - 1], is_up, is_told);
    fabric_run_stalled();
}

void fabric_doom_port(unsigned card, unsigned port, unsigned requests, bool is_told)
{
    FABRIC_LOCKED;
    fabric->ports[card][port - 1].doom       = requests;
    fabric->ports[card][port - 1].tells_doom = is_told;
}

void fabric_set_loss(unsigned one_in)
{
    FABRIC_LOCKED;
    fabric->loss = one_in;
}

struct ibv_device **(ibv_get_device_list)(int *count_p)
{
    struct ibv_device **list = calloc(FABRIC_MAX_CARDS + 1, sizeof(*list));

    for (unsigned card = 0; (list != NULL) && (card < fabric->profile.cards); card++) {
        list[card] = &fabric->devices[card];
    }
    if (count_p != NULL) {
        *count_p = fabric->profile.cards;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

static unsigned fabric_num_gids(void)
{
    return fabric->profile.is_roce ? 4 : 1;
}

static int fabric_query_port(struct ibv_context *context, uint8_t number,
                             struct ibv_port_attr *attr, size_t size)
{
    FABRIC_LOCKED;
    const fabric_port_t *port = fabric_port(context, number);

    if (port == NULL) {
        return EINVAL;
    }

    struct ibv_port_attr all = {.state        = port->is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
                                .max_mtu      = IBV_MTU_4096,
                                .active_mtu   = __builtin_ctz(fabric->profile.mtu / 128),
                                .gid_tbl_len  = 8,
                                .max_msg_sz   = FABRIC_MAX_MESSAGE,
                                .pkey_tbl_len = fabric_num_pkeys(),
                                .lid          = port->lid,
                                .active_width = 2,
                                .active_speed = 32,
                                .link_layer   = fabric->profile.is_roce ? IBV_LINK_LAYER_ETHERNET
                                                                        : IBV_LINK_LAYER_INFINIBAND};
    if (fabric->profile.is_efa) {
        all.link_layer  = IBV_LINK_LAYER_UNSPECIFIED;
        all.gid_tbl_len = 1;
        all.max_msg_sz  = fabric->profile.mtu;
    }
    memcpy(attr, &all, size);
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr)
{
    return fabric_query_port(context, number, (struct ibv_port_attr *)attr,
                             offsetof(struct ibv_port_attr, port_cap_flags2));
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    fabric_bell_t events;

    if (!fabric_bell_open(&events)) {
        return NULL;
    }
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* Yama would keep a child from its parent */

    FABRIC_LOCKED;
    fabric_context_t *context = fabric_alloc(sizeof(*context));

    *context =
        (fabric_context_t){.verbs  = {.query_port = fabric_query_port,
                                      .sz         = sizeof(struct verbs_context),
                                      .context    = {.device           = device,
                                                     .ops              = {.poll_cq       = fabric_poll_cq,
                                                                          .req_notify_cq = fabric_req_notify_cq,
                                                                          .post_srq_recv = fabric_post_srq_recv,
                                                                          .post_send     = fabric_post_send,
                                                                          .post_recv     = fabric_post_recv},
                                                     .async_fd         = events.fd,
                                                     .num_comp_vectors = 1,
                                                     .abi_compat       = __VERBS_ABI_IS_EXTENDED}},
                           .next   = fabric->contexts,
                           .card   = device - fabric->devices,
                           .events = events};
    fabric->contexts = context;
    fabric_own.opens++;
    return &context->verbs.context;
}

int ibv_close_device(struct ibv_context *context)
{
    FABRIC_LOCKED;
    fabric_context_t **link = &fabric->contexts;

    while (*link != fabric_context(context)) {
        link = &(*link)->next;
    }
    *link = (*link)->next;
    close(context->async_fd);
    fabric_free(fabric_context(context), sizeof(fabric_context_t));
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    const fabric_profile_t *profile = &fabric->profile;
    bool has_atomics = !(profile->no_atomics & (1U << fabric_context(context)->card));

    *attr = (struct ibv_device_attr){.max_mr_size         = UINT64_MAX,
                                     .max_qp              = profile->max_qp,
                                     .max_qp_wr           = profile->max_wr,
                                     .max_sge             = profile->max_sge,
                                     .max_sge_rd          = profile->max_sge,
                                     .max_cqe             = FABRIC_MAX_CQE,
                                     .max_qp_rd_atom      = FABRIC_MAX_READS,
                                     .max_qp_init_rd_atom = FABRIC_MAX_READS,
                                     .atomic_cap          = !has_atomics ? IBV_ATOMIC_NONE
                                                            : profile->atomics_agree ? IBV_ATOMIC_GLOB
                                                                                     : IBV_ATOMIC_HCA,
                                     .max_srq             = profile->is_efa ? 0 : FABRIC_TABLE_SIZE,
                                     .max_srq_wr          = FABRIC_MAX_WR,
                                     .max_srq_sge         = 1,
                                     .phys_port_cnt       = profile->ports};
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
    if ((fabric_port(context, number) == NULL) || ((unsigned)index >= fabric_num_pkeys())) {
        return -1;
    }
    *pkey = htobe16(fabric_pkey(index));
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid)
{
    if ((fabric_port(context, number) == NULL) || ((unsigned)index >= 8)) {
        return -1;
    }
    *gid = ((unsigned)index < fabric_num_gids()) ? fabric_port(context, number)->gids[index]
                                                 : (union ibv_gid){{0}};
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    if (fabric->profile.is_old) {
        return EOPNOTSUPP;
    }
    if ((fabric_port(context, number) == NULL) || (index >= fabric_num_gids())) {
        return ENODATA;
    }
    *entry = (struct ibv_gid_entry){
        fabric_port(context, number)->gids[index], index, number,
        fabric->profile.is_roce ? IBV_GID_TYPE_ROCE_V1 + (index % 2) : IBV_GID_TYPE_IB, 0};
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t room, uint32_t flags, size_t size)
{
    size_t count = fabric->profile.ports * fabric_num_gids();
    int err      = (room < count) ? EINVAL : 0;

    for (size_t i = 0; (i < count) && (err == 0); i++) {
        err = _ibv_query_gid_ex(context, 1 + (i / fabric_num_gids()), i % fabric_num_gids(),
                                &entries[i], flags, size);
    }
    return (err != 0) ? -err : (ssize_t)count;
}

bool fabric_path_is_valid(struct ibv_context *context, const struct ibv_ah_attr *path)
{
    if (path->is_global) {
        fabric_own.traffic_class = path->grh.traffic_class;
    }
    return (fabric_port(context, path->port_num) != NULL) && (path->sl < 16) &&
           (path->is_global ? (path->grh.sgid_index < fabric_num_gids())
                            : (!fabric->profile.is_roce && !fabric->profile.is_efa));
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    return (read(context->async_fd, event, sizeof(*event)) == sizeof(*event)) ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
    return (event == IBV_EVENT_PORT_ERR) ? "port error" : "port active";
}

/* Constants, as a real library's are: Weft keeps the pointer, and another thread reads it. */
const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return "out of retries";
    case IBV_WC_WR_FLUSH_ERR:
        return "flushed";
    default:
        return "a request was refused";
    }
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return !fabric->profile.is_old      ? IBV_FORK_UNNEEDED
           : fabric_counts().fork_inits ? IBV_FORK_ENABLED
                                        : IBV_FORK_DISABLED;
}

int ibv_fork_init(void)
{
    FABRIC_LOCKED;

    /* Intel's provider makes it too late as it opens a card; the others, at a registration. */
    if ((fabric_own.fork_inits == 0) && (fabric_own.opens != 0)) {
        return EINVAL;
    }
    fabric_own.fork_inits++;
    return 0;
}
