/*
 * config.c - UCP's settings.
 */
#include <ucp/base/context.h>

#include <ucs/debug/log.h>

#include <stdlib.h>
#include <strings.h>

static const char *ucp_rndv_scheme_names[] = {[UCP_RNDV_SCHEME_AUTO]      = "auto",
                                              [UCP_RNDV_SCHEME_GET_ZCOPY] = "get_zcopy",
                                              [UCP_RNDV_SCHEME_PUT_ZCOPY] = "put_zcopy",
                                              [UCP_RNDV_SCHEME_AM]        = "am",
                                              [UCP_RNDV_SCHEME_LAST]      = "get_ppln",
                                              "put_ppln",
                                              "rkey_ptr",
                                              NULL};

static const char *ucp_atomic_mode_names[] = {"cpu", "device", "guess", NULL};

static ucs_config_field_t ucp_config_table[] = {
    {"TLS", "all",
     "Transports to use: all, a list, or ^ and a list to leave out. Aliases: sm and shm (posix,\n"
     "sysv, cma), mm (posix, sysv), ib, rc and rc_v (rc_verbs, ud_verbs), ud and ud_v (ud_verbs).\n"
     "rc_x, rc_mlx5, dc, dc_x and dc_mlx5 select what rc does, and ud_x and ud_mlx5 what ud does;\n"
     "leaving these out changes nothing. A name after a backslash is not an alias. sysv is used\n"
     "only if named, or if posix is not, or cannot be.",
     offsetof(ucp_config_t, tls), UCS_CONFIG_TYPE_ALLOW_LIST},
    {"NET_DEVICES", "all", "Network devices to use, such as eth0 or mlx5_0:1.",
     offsetof(ucp_config_t, devices[UCT_DEVICE_TYPE_NET]), UCS_CONFIG_TYPE_ALLOW_LIST},
    {"SHM_DEVICES", "all", "Shared-memory devices to use.",
     offsetof(ucp_config_t, devices[UCT_DEVICE_TYPE_SHM]), UCS_CONFIG_TYPE_ALLOW_LIST},
    {"ACC_DEVICES", "all", "Accelerator devices to use. Weft has none.",
     offsetof(ucp_config_t, devices[UCT_DEVICE_TYPE_ACC]), UCS_CONFIG_TYPE_ALLOW_LIST},
    {"SELF_DEVICES", "all", "Devices by which a worker may reach itself.",
     offsetof(ucp_config_t, devices[UCT_DEVICE_TYPE_SELF]), UCS_CONFIG_TYPE_ALLOW_LIST},
    {"SOCKADDR_TLS_PRIORITY", "rdmacm,tcp",
     "Connection managers for listeners and their clients, in the order to try them.",
     offsetof(ucp_config_t, sockaddr_tls), UCS_CONFIG_TYPE_STRING_ARRAY},
    {"RNDV_THRESH", "auto",
     "The size from which a message waits at its sender until it is received (rendezvous).",
     offsetof(ucp_config_t, rndv_thresh), UCS_CONFIG_TYPE_THRESH},
    {"RNDV_SCHEME", "auto",
     "How a rendezvous moves its data: am copies it through the transport, get_zcopy has the\n"
     "receiver read it, put_zcopy has each side move half, and auto times them as it goes. The\n"
     "rest are UCX's, and mean auto.",
     offsetof(ucp_config_t, rndv_scheme), UCS_CONFIG_TYPE_ENUM(ucp_rndv_scheme_names)},
    {"ZCOPY_THRESH", "auto",
     "The size from which data moves without a bounce buffer, where the transport can do that.",
     offsetof(ucp_config_t, zcopy_thresh), UCS_CONFIG_TYPE_MEMUNITS},
    {"MAX_RNDV_RAILS", "auto",
     "The most network links that one large message or stream is spread over. auto takes all that\n"
     "help, up to 8; over verbs it takes 2, and 4 is the most.",
     offsetof(ucp_config_t, max_rndv_rails), UCS_CONFIG_TYPE_ULUNITS},
    {"MAX_RMA_RAILS", "auto", "The same for a large put, and for the answer to a large get.",
     offsetof(ucp_config_t, max_rma_rails), UCS_CONFIG_TYPE_ULUNITS},
    {"SEG_SIZE", "8k",
     "Has no effect, as each transport has its own. It is checked and printed, for programs that\n"
     "read it back.",
     offsetof(ucp_config_t, seg_size), UCS_CONFIG_TYPE_MEMUNITS},
    {"NUM_EPS", "auto", "How many endpoints a worker will have. auto is the program's estimate.",
     offsetof(ucp_config_t, num_eps), UCS_CONFIG_TYPE_ULUNITS},
    {"NUM_PPN", "auto", "How many processes share this host. auto is the program's estimate.",
     offsetof(ucp_config_t, num_ppn), UCS_CONFIG_TYPE_ULUNITS},
    {"MAX_QUEUE_PAIRS", "auto",
     "How many RC queue pairs a worker may take on each port, where UD could do instead. auto is\n"
     "8192, or half of the card's if that is less, divided by NUM_PPN, and at most 256.",
     offsetof(ucp_config_t, max_queue_pairs), UCS_CONFIG_TYPE_ULUNITS},
    {"ATOMIC_MODE", "guess",
     "Who carries out 64-bit atomics. guess uses the cards if their atomics agree with the CPU's.\n"
     "device uses a card even if they do not, and then sends everything through that one port.",
     offsetof(ucp_config_t, atomic_mode), UCS_CONFIG_TYPE_ENUM(ucp_atomic_mode_names)},
    {"UNEXPECTED_LIMIT", "auto",
     "A worker's memory for tagged messages that arrive before their receive. Past it, senders\n"
     "keep their payloads, and it doubles whenever one has waited in vain for a second. auto is\n"
     "64m, and doubles after 20 ms.",
     offsetof(ucp_config_t, unexpected_limit), UCS_CONFIG_TYPE_MEMUNITS},
    {"KEEPALIVE_INTERVAL", "auto",
     "How often a network transport checks on a silent peer, and a sleeping worker that has\n"
     "endpoints is woken.",
     offsetof(ucp_config_t, keepalive_interval), UCS_CONFIG_TYPE_TIME_UNITS},
    {"PROTO_INFO", "n",
     "y prints the transports and protocols chosen, once for each kind of endpoint. auto does so\n"
     "from log level debug on, and a pattern such as *tag* if it matches an operation on host\n"
     "memory. used prints how often each protocol was used, when a worker is destroyed.",
     offsetof(ucp_config_t, proto_info), UCS_CONFIG_TYPE_STRING},
    {"WARN_INVALID_CONFIG", "y",
     "Warn of transports and devices that are asked for and missing, and of falling back from\n"
     "RDMA to TCP.",
     offsetof(ucp_config_t, warn_invalid_config), UCS_CONFIG_TYPE_BOOL},
    {"YIELD", "y", "Let a worker that polls in vain offer its CPU to other processes.",
     offsetof(ucp_config_t, yield), UCS_CONFIG_TYPE_BOOL},
    {"HELPER", "y",
     "Give each worker a thread that serves its peers while the program makes no call.",
     offsetof(ucp_config_t, helper), UCS_CONFIG_TYPE_BOOL},
    {"KEYLESS_RMA", "auto",
     "Take stray bytes as a remote key, and let peers reach any mapped region by its address.\n"
     "auto does so only for Open MPI's one-sided component, whose dynamic windows need it.",
     offsetof(ucp_config_t, keyless_rma), UCS_CONFIG_TYPE_TERNARY_AUTO},
    {0}};

UCS_CONFIG_REGISTER_TABLE(ucp_config_table, "UCP context", "", ucp_config_t,
                          &ucs_config_global_list)

#define UCP_PREFIX_MAX 128

/* "MPI" stands for variables that start with MPI_UCX_. */
static const char *ucp_config_full_prefix(const char *env_prefix, char *buffer)
{
    if ((env_prefix == NULL) || (*env_prefix == '\0')) {
        return UCS_DEFAULT_ENV_PREFIX;
    }
    snprintf(buffer, UCP_PREFIX_MAX, "%s_%s", env_prefix, UCS_DEFAULT_ENV_PREFIX);
    return buffer;
}

static ucs_status_t ucp_config_no_memory(void)
{
    ucs_error("cannot keep the settings: out of memory");
    return UCS_ERR_NO_MEMORY;
}

static ucs_status_t ucp_config_set_prefix(ucp_config_t *config, const char *env_prefix)
{
    if ((env_prefix != NULL) && ((config->env_prefix = strdup(env_prefix)) == NULL)) {
        ucp_config_cleanup(config);
        return ucp_config_no_memory();
    }
    return UCS_OK;
}

static ucs_status_t ucp_config_fill(ucp_config_t *config, const char *env_prefix)
{
    char buffer[UCP_PREFIX_MAX];
    const char *prefix = ucp_config_full_prefix(env_prefix, buffer);

    *config = (ucp_config_t){0};
    ucs_status_t status =
        ucs_config_parser_fill_opts(config, UCS_CONFIG_GET_TABLE(ucp_config_table), prefix, 0);
    if (status != UCS_OK) {
        return status;
    }
    ucs_config_warn_unused_env_vars(prefix);
    return ucp_config_set_prefix(config, env_prefix);
}

static ucs_status_t ucp_config_add_override(ucp_config_t *config, const char *name,
                                            const char *value)
{
    ucp_config_override_t added = {strdup(name), strdup(value)};
    ucp_config_override_t *all  = NULL;

    if ((added.name != NULL) && (added.value != NULL)) {
        all = realloc(config->overrides, (config->num_overrides + 1) * sizeof(*all));
    }
    if (all == NULL) {
        free(added.name);
        free(added.value);
        return ucp_config_no_memory();
    }
    all[config->num_overrides++] = added;
    config->overrides            = all;
    return UCS_OK;
}

ucs_status_t ucp_config_init(ucp_config_t *config, const ucp_config_t *source)
{
    if (source == NULL) {
        return ucp_config_fill(config, NULL);
    }

    *config             = (ucp_config_t){0};
    ucs_status_t status = ucs_config_parser_clone_opts(source, config, ucp_config_table);
    if (status != UCS_OK) {
        return status;
    }
    for (unsigned i = 0; i < source->num_overrides; i++) {
        status =
            ucp_config_add_override(config, source->overrides[i].name, source->overrides[i].value);
        if (status != UCS_OK) {
            ucp_config_cleanup(config);
            return status;
        }
    }
    return ucp_config_set_prefix(config, source->env_prefix);
}

void ucp_config_cleanup(ucp_config_t *config)
{
    for (unsigned i = 0; i < config->num_overrides; i++) {
        free(config->overrides[i].name);
        free(config->overrides[i].value);
    }
    free(config->overrides);
    free(config->env_prefix);
    ucs_config_parser_release_opts(config, ucp_config_table);
}

ucs_status_t ucp_config_apply(const ucp_config_t *config, void *uct_config)
{
    for (unsigned i = 0; i < config->num_overrides; i++) {
        /* A transport may have a field of the same name, with another meaning. */
        if (ucs_config_is_ignored(config->overrides[i].name)) {
            continue;
        }

        ucs_status_t status =
            uct_config_modify(uct_config, config->overrides[i].name, config->overrides[i].value);

        if ((status != UCS_OK) && (status != UCS_ERR_NO_ELEM)) {
            return status;
        }
    }
    return UCS_OK;
}

ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p)
{
    /* As in UCX, the file name is reserved: settings come from ucx.conf in its usual places. */
    ucp_config_t *config = malloc(sizeof(*config));

    if (config == NULL) {
        return ucp_config_no_memory();
    }

    ucs_status_t status = ucp_config_fill(config, env_prefix);
    if (status != UCS_OK) {
        free(config);
        return status;
    }
    *config_p = config;
    return UCS_OK;
}

void ucp_config_release(ucp_config_t *config)
{
    ucp_config_cleanup(config);
    free(config);
}

ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
{
    ucs_status_t status = ucs_config_parser_set_value(config, ucp_config_table, NULL, name, value);

    if (status == UCS_ERR_NO_ELEM) {
        status = ucs_global_opts_set_value(name, value);
    }
    if (status != UCS_ERR_NO_ELEM) {
        return status;
    }
    if (!ucs_config_global_list_has_field(name) && !ucs_config_is_ignored(name)) {
        ucs_debug("%s is not a setting", name); /* programs try names to learn the version */
        return UCS_ERR_INVALID_PARAM;
    }
    ucs_config_warn_if_it_matters(name, value, NULL);
    return ucp_config_add_override(config, name, value);
}

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags)
{
    ucs_config_parser_print_opts(stream, title, config, ucp_config_table, NULL,
                                 UCS_DEFAULT_ENV_PREFIX, print_flags, NULL);
    for (unsigned i = 0; (print_flags & UCS_CONFIG_PRINT_CONFIG) && (i < config->num_overrides);
         i++) {
        fprintf(stream, "%s%s=%s\n", UCS_DEFAULT_ENV_PREFIX, config->overrides[i].name,
                config->overrides[i].value);
    }
}
