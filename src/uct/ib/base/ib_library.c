/*
 * ib_library.c - stand-ins with the names of rdma-core's functions, which call the loaded ones.
 *
 * Posting and polling are inline in verbs.h, and do not come this way. The linker names a function
 * that is missing here, and the compiler checks each type against the header.
 */
#include "ib_library.h"

#include <ucs/debug/log.h>

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

/* clang-format off */
#define UCT_IB_PARAMS_0() void
#define UCT_IB_PARAMS_1(_type) _type p1
#define UCT_IB_PARAMS_2(_type, ...) _type p2, UCT_IB_PARAMS_1(__VA_ARGS__)
#define UCT_IB_PARAMS_3(_type, ...) _type p3, UCT_IB_PARAMS_2(__VA_ARGS__)
#define UCT_IB_PARAMS_4(_type, ...) _type p4, UCT_IB_PARAMS_3(__VA_ARGS__)
#define UCT_IB_PARAMS_5(_type, ...) _type p5, UCT_IB_PARAMS_4(__VA_ARGS__)
#define UCT_IB_ARGS_0
#define UCT_IB_ARGS_1 p1
#define UCT_IB_ARGS_2 p2, UCT_IB_ARGS_1
#define UCT_IB_ARGS_3 p3, UCT_IB_ARGS_2
#define UCT_IB_ARGS_4 p4, UCT_IB_ARGS_3
#define UCT_IB_ARGS_5 p5, UCT_IB_ARGS_4

/* The result, the name, the number of parameters, and their types. */
#define UCT_IB_VERBS(_f) \
    _f(void, ibv_ack_async_event, 1, struct ibv_async_event *) \
    _f(void, ibv_ack_cq_events, 2, struct ibv_cq *, unsigned int) \
    _f(struct ibv_pd *, ibv_alloc_pd, 1, struct ibv_context *) \
    _f(int, ibv_close_device, 1, struct ibv_context *) \
    _f(struct ibv_ah *, ibv_create_ah, 2, struct ibv_pd *, struct ibv_ah_attr *) \
    _f(struct ibv_comp_channel *, ibv_create_comp_channel, 1, struct ibv_context *) \
    _f(struct ibv_cq *, ibv_create_cq, 5, struct ibv_context *, int, void *, struct ibv_comp_channel *, int) \
    _f(struct ibv_qp *, ibv_create_qp, 2, struct ibv_pd *, struct ibv_qp_init_attr *) \
    _f(struct ibv_srq *, ibv_create_srq, 2, struct ibv_pd *, struct ibv_srq_init_attr *) \
    _f(int, ibv_dealloc_pd, 1, struct ibv_pd *) \
    _f(int, ibv_dereg_mr, 1, struct ibv_mr *) \
    _f(int, ibv_destroy_ah, 1, struct ibv_ah *) \
    _f(int, ibv_destroy_comp_channel, 1, struct ibv_comp_channel *) \
    _f(int, ibv_destroy_cq, 1, struct ibv_cq *) \
    _f(int, ibv_destroy_qp, 1, struct ibv_qp *) \
    _f(int, ibv_destroy_srq, 1, struct ibv_srq *) \
    _f(const char *, ibv_event_type_str, 1, enum ibv_event_type) \
    _f(int, ibv_fork_init, 0) \
    _f(void, ibv_free_device_list, 1, struct ibv_device **) \
    _f(int, ibv_get_async_event, 2, struct ibv_context *, struct ibv_async_event *) \
    _f(int, ibv_get_cq_event, 3, struct ibv_comp_channel *, struct ibv_cq **, void **) \
    _f(struct ibv_device **, ibv_get_device_list, 1, int *) \
    _f(int, ibv_modify_qp, 3, struct ibv_qp *, struct ibv_qp_attr *, int) \
    _f(struct ibv_context *, ibv_open_device, 1, struct ibv_device *) \
    _f(int, ibv_query_device, 2, struct ibv_context *, struct ibv_device_attr *) \
    _f(int, ibv_query_gid, 4, struct ibv_context *, uint8_t, int, union ibv_gid *) \
    _f(int, ibv_query_pkey, 4, struct ibv_context *, uint8_t, int, __be16 *) \
    _f(int, ibv_query_port, 3, struct ibv_context *, uint8_t, struct _compat_ibv_port_attr *) \
    _f(struct ibv_mr *, ibv_reg_mr, 4, struct ibv_pd *, void *, size_t, int) \
    _f(const char *, ibv_wc_status_str, 1, enum ibv_wc_status)

#define UCT_IB_RDMACM(_f) \
    _f(int, rdma_accept, 2, struct rdma_cm_id *, struct rdma_conn_param *) \
    _f(int, rdma_ack_cm_event, 1, struct rdma_cm_event *) \
    _f(int, rdma_bind_addr, 2, struct rdma_cm_id *, struct sockaddr *) \
    _f(int, rdma_connect, 2, struct rdma_cm_id *, struct rdma_conn_param *) \
    _f(struct rdma_event_channel *, rdma_create_event_channel, 0) \
    _f(int, rdma_create_id, 4, struct rdma_event_channel *, struct rdma_cm_id **, void *, enum rdma_port_space) \
    _f(int, rdma_create_qp, 3, struct rdma_cm_id *, struct ibv_pd *, struct ibv_qp_init_attr *) \
    _f(void, rdma_destroy_event_channel, 1, struct rdma_event_channel *) \
    _f(int, rdma_destroy_id, 1, struct rdma_cm_id *) \
    _f(void, rdma_destroy_qp, 1, struct rdma_cm_id *) \
    _f(int, rdma_disconnect, 1, struct rdma_cm_id *) \
    _f(const char *, rdma_event_str, 1, enum rdma_cm_event_type) \
    _f(int, rdma_get_cm_event, 2, struct rdma_event_channel *, struct rdma_cm_event **) \
    _f(int, rdma_listen, 2, struct rdma_cm_id *, int) \
    _f(int, rdma_migrate_id, 2, struct rdma_cm_id *, struct rdma_event_channel *) \
    _f(int, rdma_reject, 3, struct rdma_cm_id *, const void *, uint8_t) \
    _f(int, rdma_resolve_addr, 4, struct rdma_cm_id *, struct sockaddr *, struct sockaddr *, int) \
    _f(int, rdma_resolve_route, 2, struct rdma_cm_id *, int) \
    _f(int, rdma_set_option, 5, struct rdma_cm_id *, int, int, void *, size_t)
/* clang-format on */

/* The parentheses keep verbs.h's macros of the same names out of it. */
#define UCT_IB_DEFINE(_result, _name, _count, ...)                                            \
    static __typeof__(_name) *uct_loaded_##_name;                                             \
    __attribute__((visibility("hidden"))) _result(_name)(UCT_IB_PARAMS_##_count(__VA_ARGS__)) \
    {                                                                                         \
        return uct_loaded_##_name(UCT_IB_ARGS_##_count);                                      \
    }

#define UCT_IB_RESOLVE(_result, _name, ...) \
    &&((uct_loaded_##_name = dlsym(RTLD_DEFAULT, #_name)) != NULL)

static bool uct_ib_open_library(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_GLOBAL) != NULL;
}

UCT_IB_VERBS(UCT_IB_DEFINE)

static bool uct_ib_has_verbs;
struct uct_ib_newer uct_ib_newer;

static bool uct_ib_is_in_process(void)
{
    return dlsym(RTLD_DEFAULT, "ibv_get_device_list") != NULL;
}

static void uct_ib_open_verbs(void)
{
    uct_ib_has_verbs = (uct_ib_is_in_process() || uct_ib_open_library("libibverbs.so.1"))
        UCT_IB_VERBS(UCT_IB_RESOLVE);
    if (!uct_ib_has_verbs) {
        ucs_warn("cannot use this host's RDMA devices without rdma-core: %s", dlerror());
    }
    uct_ib_newer = (struct uct_ib_newer){dlsym(RTLD_DEFAULT, "_ibv_query_gid_table"),
                                         dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2"),
                                         dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized")};
}

bool uct_ib_load_verbs(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (((access("/sys/class/infiniband_verbs", F_OK) != 0) ||
         (access("/dev/infiniband", F_OK) != 0)) &&
        !uct_ib_is_in_process()) {
        return false;
    }
    pthread_once(&once, uct_ib_open_verbs);
    return uct_ib_has_verbs;
}

#ifdef HAVE_RDMACM
#include <rdma/rdma_cma.h>

UCT_IB_RDMACM(UCT_IB_DEFINE)

static bool uct_ib_has_rdmacm;

static void uct_ib_open_rdmacm(void)
{
    uct_ib_has_rdmacm = uct_ib_open_library("librdmacm.so.1") UCT_IB_RDMACM(UCT_IB_RESOLVE);
    if (!uct_ib_has_rdmacm) {
        ucs_diag("cannot use rdmacm: %s", dlerror());
    }
}

bool uct_ib_load_rdmacm(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!uct_ib_load_verbs() || (access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0)) {
        return false;
    }
    pthread_once(&once, uct_ib_open_rdmacm);
    return uct_ib_has_rdmacm;
}
#endif
