/*
 * context.h - a context: its settings, and the transports that they select.
 */
#ifndef UCP_CONTEXT_H
#define UCP_CONTEXT_H

#include <ucp/base/mem.h>
#include <ucs/config/parser.h>

#define UCP_MAX_MDS   64  /* sets of them are bit maps */
#define UCP_NAMES_MAX 512 /* bytes for a list of names in a message */

typedef enum {
    UCP_RNDV_SCHEME_AUTO,
    UCP_RNDV_SCHEME_GET_ZCOPY,
    UCP_RNDV_SCHEME_PUT_ZCOPY,
    UCP_RNDV_SCHEME_AM,
    UCP_RNDV_SCHEME_LAST /* from here on, UCX's other schemes, which a context takes as auto */
} ucp_rndv_scheme_t;

typedef enum {
    UCP_ATOMIC_MODE_CPU,
    UCP_ATOMIC_MODE_DEVICE,
    UCP_ATOMIC_MODE_GUESS
} ucp_atomic_mode_t;

/* A setting from ucp_config_modify() that is a transport's, or is ignored and only printed. */
typedef struct {
    char *name;
    char *value;
} ucp_config_override_t;

struct ucp_config {
    ucs_config_allow_list_t tls;
    ucs_config_allow_list_t devices[UCT_DEVICE_TYPE_LAST];
    ucs_config_names_array_t sockaddr_tls;
    ucs_config_thresh_t rndv_thresh;
    unsigned rndv_scheme; /* ucp_rndv_scheme_t */
    size_t zcopy_thresh;
    unsigned long max_rndv_rails;
    unsigned long max_rma_rails;
    size_t seg_size; /* only printed */
    unsigned long num_eps;
    unsigned long num_ppn;
    unsigned long max_queue_pairs;
    unsigned atomic_mode; /* ucp_atomic_mode_t */
    size_t unexpected_limit;
    ucs_time_t keepalive_interval;
    char *proto_info;
    int warn_invalid_config;
    int yield;
    int helper;
    ucs_ternary_auto_value_t keyless_rma;

    char *env_prefix; /* as the user gave it, or NULL */
    ucp_config_override_t *overrides;
    unsigned num_overrides;
};

typedef struct {
    uct_component_h component;
    uint16_t component_id;
    char name[UCT_MD_NAME_MAX];
    uct_md_h md;
    uct_md_attr_t attr;
    unsigned traits; /* UCT_MD_TRAIT_* */
    bool has_rdma;   /* one of its resources reads and writes registered memory */
} ucp_md_t;

/* One transport on one device. */
typedef struct {
    uct_tl_resource_desc_t desc;
    uint8_t md_index;
} ucp_resource_t;

struct ucp_context {
    uint64_t features;
    ucp_config_t config;
    char name[UCP_ENTITY_NAME_MAX];
    bool mt_workers_shared;
    bool allows_keyless;             /* see rma/rkey.c */
    ucp_card_atomics_t card_atomics; /* on the memory that it maps */
    size_t num_eps;                  /* as estimated */
    size_t num_ppn;
    size_t local_rank; /* among the processes of this host, or else any number of its own */
    struct {
        size_t size;
        ucp_request_init_callback_t init;
        ucp_request_cleanup_callback_t cleanup;
    } request;

    ucp_md_t *mds;
    unsigned num_mds;
    ucp_resource_t *resources;
    unsigned num_resources;
    char left_out[UCP_NAMES_MAX]; /* which setting excludes what, for when no transport reaches */
    ucp_region_table_t regions;
};

/* Copies source, or reads the settings if it is NULL. */
ucs_status_t ucp_config_init(ucp_config_t *config, const ucp_config_t *source);
void ucp_config_cleanup(ucp_config_t *config);

/* Applies to a configuration from UCT what ucp_config_modify() kept for the transports. */
ucs_status_t ucp_config_apply(const ucp_config_t *config, void *uct_config);

ucs_status_t ucp_resources_open(ucp_context_t *context);
void ucp_resources_close(ucp_context_t *context);

/* What stands for a transport's or component's name on the wire. */
uint16_t ucp_name_id(const char *name);

/* Whether peers reach memory through this domain only once it is registered. */
static inline bool ucp_md_needs_registration(const ucp_md_t *md)
{
    return (md->attr.cap.flags & UCT_MD_FLAG_REG) && (md->attr.cap.flags & UCT_MD_FLAG_NEED_MEMH);
}

/* Logs that a call needs a feature which the context lacks, and returns the status for that. */
ucs_status_t ucp_feature_missing(const char *feature);

#define UCP_CHECK_FEATURE(_features, _name) \
    (ucs_likely((_features) & (_name)) ? UCS_OK : ucp_feature_missing(#_name))

#endif
