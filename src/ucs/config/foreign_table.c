/*
 * foreign_table.c - the class of each setting that UCX 1.22 has and Weft has no field for.
 *
 * Weft's own tables are searched first, so a name needs no removing here when it gains a field.
 */
#include <ucs/config/foreign.h>

/* Where several of these are set, the earlier one wins. UCX_TLS maps the transports likewise. */
#define RC "RC_VERBS_ RC_MLX5_ DC_MLX5_ DC_"
#define UD "UD_VERBS_ UD_MLX5_"

#define VERBS  "IB_ RC_ UD_ " RC " " UD
#define MM     "MM_ POSIX_ SYSV_"
#define COPY   "CMA_ SCOPY_"
#define CM     "CM_ TCP_CM_ RDMA_CM_"
#define IFACES "SELF_ TCP_ SM_ " MM " " COPY " " VERBS

#define WORKS(prefixes, names, usual, target)                         \
    {                                                                 \
        UCS_FOREIGN_WORKS, prefixes, names, usual, target, NULL, NULL \
    }
#define MATTERS(prefixes, names, usual, effect)                         \
    {                                                                   \
        UCS_FOREIGN_MATTERS, prefixes, names, usual, NULL, NULL, effect \
    }
#define HARMLESS(prefixes, names)                                     \
    {                                                                 \
        UCS_FOREIGN_HARMLESS, prefixes, names, NULL, NULL, NULL, NULL \
    }

const ucs_foreign_row_t ucs_foreign_rows[] = {
    WORKS(RC, "SL TRAFFIC_CLASS PKEY", "auto", "RC_"),
    WORKS(RC, "PATH_MTU", "default", "RC_"),
    WORKS(UD, "SL TRAFFIC_CLASS PKEY", "auto", "UD_"),
    WORKS(UD, "PATH_MTU", "default", "UD_"),
    WORKS(RC, "TIMEOUT", "1000000.00us", "RC_"),
    WORKS(UD, "TIMEOUT", "30000000.00us", "UD_"),
    WORKS(RC, "RETRY_COUNT", "7", "RC_"),
    WORKS(RC, "RX_QUEUE_LEN", "4095", "RC_"),
    WORKS(UD, "RX_QUEUE_LEN", "4096", "UD_"),
    WORKS(RC, "TX_MIN_INLINE", "64", "RC_"),
    WORKS(UD, "TX_MIN_INLINE", "64", "UD_"),
    WORKS(RC, "ALLOC", "thp,mmap,heap", "RC_"),
    WORKS(UD, "ALLOC", "thp,mmap,heap", "UD_"),
    WORKS("MAX_RNDV_", "LANES", NULL, "MAX_RNDV_RAILS"),
    WORKS("RDMA_CM_", "REUSEADDR", "n", "RDMA_CM_CM_"),
    WORKS("RCACHE_", "MAX_REGIONS", "inf", "IB_RCACHE_"),
    {UCS_FOREIGN_WORKS, "RCACHE_", "ENABLE", "try y yes on true 1", "IB_RCACHE_MAX_REGIONS", "0",
     NULL},

    MATTERS(VERBS, "REVERSE_SL", "auto", "both directions use UCX_IB_SL"),
    MATTERS(VERBS, "LID_PATH_BITS", "0", "the port's base LID is used"),
    MATTERS(VERBS, "COUNTER_SET_ID", "auto", "traffic goes to the device's default counters"),
    MATTERS(VERBS, "ROCE_SUBNETS", "all", "choose the address with UCX_IB_GID_INDEX"),
    MATTERS("IB_", "SUBNET_PREFIX", NULL, "choose the ports with UCX_NET_DEVICES"),
    MATTERS("RDMA_CM_", "SOURCE_ADDRESS", NULL, "the routing table chooses the source"),
    MATTERS("TCP_ TCP_CM_", "USER_TIMEOUT", "auto",
            "UCX_KEEPALIVE_INTERVAL says how long a peer may be silent"),
    MATTERS("RCACHE_ IB_RCACHE_", "MAX_SIZE", "inf",
            "only UCX_IB_RCACHE_MAX_REGIONS limits the cache"),
    MATTERS(NULL, "MEMTRACK_LIMIT", "inf", "memory is not limited"),
    MATTERS(NULL, "MEMTRACK_DEST", NULL, "UCX_STATS_DEST reports memory by pool"),
    MATTERS(NULL, "PROTO_INFO_DIR", NULL, "UCX_PROTO_INFO=y logs the protocols"),
    MATTERS(NULL, "ERROR_MAIL_TO", NULL, "no mail is sent"),
    MATTERS(NULL, "PLUGIN_PATH", NULL, "no plug-in is loaded"),

    /* Hardware and kernel modules that Weft has no transport for. */
    HARMLESS("CUDA_ GDR_COPY_ ROCM_ ZE_ GAUDI_ SRD_ GGA_ UGNI_ KNEM_ XPMEM_ DC_ RC_GDA_ IB_GDA_ "
             "IB_MLX5_ RC_MLX5_ UD_MLX5_ TM_ RC_TM_",
             "*"),
    HARMLESS(NULL, "MEMTYPE_* RNDV_FRAG_* RNDV_PIPELINE_* RNDV_MEMTYPE_DIRECT_SIZE RMA_PPLN_ENABLE "
                   "MAX_HCA_PER_GPU SELECT_DISTANCE_MD REG_NONBLOCK_* GVA_*"),

    /* The process: memory hooks, modules, debugging aids and the topology. */
    HARMLESS(NULL, "MEM_* MEMTRACK_* MODULES MODULE_* VFS_* ASYNC_SIGNO ASYNC_MAX_EVENTS "
                   "DEBUG_SIGNO GDB_COMMAND ERROR_MAIL_FOOTER LOG_BUFFER LOG_DATA_SIZE "
                   "LOG_PRINT_ENABLE MPOOL_FIFO STATS_TRIGGER STATS_FILTER STATS_FORMAT TOPO_PRIO "
                   "DISTANCE_BW DISTANCE_LAT BUILTIN_MEMCPY_* NT_BUFFER_TRANSFER_MIN"),
    HARMLESS("RCACHE_ IB_RCACHE_", "ADDR_ALIGN CHECK_PFN MAX_REGIONS MAX_UNRELEASED MEM_PRIO "
                                   "OVERHEAD PURGE_ON_FORK STAT_MIN STAT_MAX"),

    /* The choice of lanes and protocols, and the formats on UCX's wire. */
    HARMLESS("PROTO_", "ENABLE EMULATION_ENABLE INDIRECT_ID OVERHEAD REQUEST_RESET"),
    HARMLESS("RNDV_", "ALIGN_THRESH PERF_DIFF PUT_FORCE_FLUSH SEND_NBR_THRESH THRESH_FALLBACK"),
    HARMLESS("MAX_", "EAGER_RAILS *_LANES COMPONENT_MDS NUM_EPS PRIORITY_EPS WORKER_ADDRESS_NAME "
                     "WORKER_NAME"),
    HARMLESS(NULL,
             "ADAPTIVE_PROGRESS ADDRESS_DEBUG_INFO ADDRESS_VERSION ALLOC_PRIO ATOMIC_MODE BCOPY_BW "
             "BCOPY_THRESH CM_USE_ALL_DEVICES CONNECT_ALL_TO_ALL DYNAMIC_TL_* EXTRA_OP_ATTR_FLAGS "
             "FAILURE FENCE_MODE FLUSH_WORKER_EPS KEEPALIVE_NUM_EPS LISTENER_BACKLOG "
             "MIN_RMA_CHUNK_SIZE MIN_RNDV_CHUNK_SIZE MULTI_LANE_MAX_RATIO MULTI_PATH_RATIO "
             "NODE_LOCAL_ID NUM_EPS NUM_PPN PREFER_OFFLOAD PRINT_TRANSPORT_TABLES PROTOS "
             "RECOVERY_RETRIES RESOLVE_REMOTE_EP_ID RKEY_MPOOL_MAX_MD RKEY_PTR_SEG_SIZE "
             "RMA_ZCOPY_MAX_SEG_SIZE RX_MPOOL_SIZES SA_DATA_VERSION SEG_SIZE SINGLE_NET_DEVICE "
             "SOCKADDR_AUX_TLS SOCKADDR_CM_ENABLE UNIFIED_MODE USE_MT_MUTEX "
             "WIREUP_VIA_AM_LANE"),

    /* The transports' buffers, batches and cost models. */
    HARMLESS(IFACES, "ALLOC FAILURE MAX_NUM_EPS [RT]X_BUFS_GROW [RT]X_GROW_FACTOR [RT]X_MAX_BUFS "
                     "[RT]X_MAX_CHUNK_SIZE"),
    HARMLESS("SELF_", "NUM_DEVICES"),
    HARMLESS("SM_ " MM " " COPY, "BW"),
    HARMLESS(MM, "ERROR_HANDLING FIFO_HUGETLB FIFO_MAX_POLL RECV_OVERHEAD SEND_OVERHEAD "
                 "SHM_MIN_SIZE USE_PROC_LINK"),
    HARMLESS(COPY, "MAX_IOV MEMORY_INVALIDATE TX_QUOTA"),
    HARMLESS("TCP_", "BRIDGE_ENABLE CONN_NB EP_BIND_SRC_ADDR MAX_BW MAX_CONN_RETRIES MAX_IOV "
                     "MAX_POLL NODELAY PREFER_DEFAULT PUT_ENABLE [RT]X_SEG_SIZE SENDV_THRESH "
                     "SYN_CNT"),
    HARMLESS(CM, "FAILURE PRIV_DATA_LEN RCVBUF RESERVED_QPN SNDBUF SYN_CNT"),
    HARMLESS("RDMA_CM_", "TIMEOUT"),
    HARMLESS("IB_", "ASYNC_EVENTS DEVICE_SPECS DIRECT_NIC ETH_PAUSE_ON GPU_DIRECT_RDMA "
                    "INDIRECT_ATOMIC MAX_IDLE_RKEY_COUNT MEM_REG_* ODP_* PCI_BW "
                    "PCI_RELAXED_ORDERING PREFER_NEAREST_DEVICE REG_METHODS REG_MT_* "
                    "REG_RETRY_CNT SMKEY_BLOCK_SIZE XGVMI_UMR_ENABLE"),
    HARMLESS(VERBS, "ADDR_TYPE AR_ENABLE DM_COUNT DM_SIZE FLID_ROUTE HOP_LIMIT IS_GLOBAL MMIO_MODE "
                    "NUM_PATHS ROCE_LOCAL_SUBNET ROCE_PATH_FACTOR ROCE_REACHABILITY_MODE "
                    "ROCE_SUBNET_PREFIX_LEN RX_INLINE [RT]X_CQE_ZIP_ENABLE [RT]X_MAX_BATCH "
                    "[RT]X_MAX_POLL SEG_SIZE SEND_OVERHEAD TX_INLINE_RESP TX_MIN_SGE TX_QUEUE_LEN"),
    HARMLESS("RC_ RC_VERBS_",
             "DDP_ENABLE ECE EXP_BACKOFF FC_* FENCE FLUSH_MODE LOG_ACK_REQ_FREQ MAX_AM_HDR "
             "MAX_GET_ZCOPY MAX_RD_ATOMIC RNR_RETRY_COUNT RNR_TIMEOUT SRQ_TOPO TX_CQ_LEN "
             "TX_CQ_MODERATION TX_MAX_BB TX_MAX_WR TX_NUM_GET_BYTES TX_POLL_ALWAYS"),
    HARMLESS("UD_ UD_VERBS_",
             "ASYNC_TIMER_TICK COMPACT_AV ETH_DGID_CHECK LINGER_TIMEOUT MAX_WINDOW MIN_POKE_TIME "
             "RX_ASYNC_MAX_POLL RX_QUEUE_LEN_INIT TIMER_BACKOFF TIMER_TICK"),

#ifndef HAVE_VERBS
    HARMLESS("IB_ RC_ UD_", "GID_INDEX PATH_MTU PKEY RX_QUEUE_LEN SL TRAFFIC_CLASS TX_MIN_INLINE"),
    HARMLESS(NULL, "IB_FORK_INIT RC_RETRY_COUNT RC_TIMEOUT UD_TIMEOUT"),
#endif

    /* Not settings: where to find files, and what environment modules export. */
    HARMLESS(NULL, "CONFIG_DIR HOME DIR ROOT PREFIX VERSION"),
    {0}};

/* UCX reads a number with sscanf(), which stops at stray text and wraps a negative one round. */
#define NUMBER "[0-9]* -[0-9]*"

const ucs_foreign_slip_t ucs_foreign_slips[] = {
    {"TCP_AF_PRIO", "*"},
    {"TLS *_DEVICES", "^all"},
    {"MAX_*_RAILS *_FIFO_SIZE *_FIFO_ELEM_SIZE *_RELEASE_FACTOR *_QUEUE_LEN *_RETRY_COUNT "
     "*_MAX_REGIONS *_GID_INDEX *_SL *_TRAFFIC_CLASS TCP_KEEPCNT",
     NUMBER},
    {"KEEPALIVE_INTERVAL TCP_KEEPIDLE TCP_KEEPINTVL RC_TIMEOUT UD_TIMEOUT", "-[0-9]*"},
    {"RNDV_THRESH ZCOPY_THRESH *SEG_SIZE TCP_SNDBUF TCP_RCVBUF *_TX_MIN_INLINE",
     "-[0-9]* [0-9]*[kmgt]b?*"},
    {"RNDV_THRESH", "[0-9]*,[0-9]*"},
    {0}};
