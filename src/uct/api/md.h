/* md.h - finding transports and devices, reading their settings, and registering memory. */

#ifndef UCT_API_MD_H
#define UCT_API_MD_H

#include <ucs/datastruct/linear_func.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/cpu_set.h>
#include <uct/api/uct_def.h>

BEGIN_C_DECLS

/** A memory domain that can be opened. */
typedef struct uct_md_resource_desc {
    char md_name[UCT_MD_NAME_MAX]; /**< For uct_md_open() */
} uct_md_resource_desc_t;

/** What uct_component_query() is asked for. */
enum uct_component_attr_field {
    UCT_COMPONENT_ATTR_FIELD_NAME              = UCS_BIT(0), /**< name */
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT = UCS_BIT(1), /**< md_resource_count */
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES      = UCS_BIT(2), /**< md_resources */
    UCT_COMPONENT_ATTR_FIELD_FLAGS             = UCS_BIT(3)  /**< flags */
};

/** What a component can do. */
enum {
    UCT_COMPONENT_FLAG_CM       = UCS_BIT(0), /**< uct_cm_open() */
    UCT_COMPONENT_FLAG_RKEY_PTR = UCS_BIT(1)  /**< uct_rkey_ptr() */
};

/** Facts about a component. */
typedef struct uct_component_attr {
    uint64_t field_mask;                  /**< From uct_component_attr_field */
    char name[UCT_COMPONENT_NAME_MAX];    /**< Such as "tcp" */
    unsigned md_resource_count;           /**< Its memory domains on this host */
    uct_md_resource_desc_t *md_resources; /**< The caller's array, of that many */
    uint64_t flags;                       /**< UCT_COMPONENT_FLAG_* */
} uct_component_attr_t;

/** List the components. On UCS_OK, free the array with uct_release_component_list(). */
ucs_status_t uct_query_components(uct_component_h **components_p, unsigned *num_components_p);

/** Free the array from uct_query_components(). The handles in it stay valid. */
void uct_release_component_list(uct_component_h *components);

/**
 * Fill the fields that the mask names. To list the memory domains, ask for their count first, then
 * again with an array of that size.
 *
 * @return UCS_OK, or the error met while looking for devices.
 */
ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *component_attr);

/**
 * Read the settings of a component's memory domains from the environment. Variables that start
 * with @a env_prefix, unless it is NULL, override the plain ones. Pass NULL for @a filename.
 *
 * @return UCS_OK and settings to free with uct_config_release(), or UCS_ERR_INVALID_PARAM for a
 *         value that does not parse.
 */
ucs_status_t uct_md_config_read(uct_component_h component, const char *env_prefix,
                                const char *filename, uct_md_config_t **config_p);

/** Like uct_md_config_read(), for a transport. UCS_ERR_NO_DEVICE if @a md has no @a tl_name. */
ucs_status_t uct_md_iface_config_read(uct_md_h md, const char *tl_name, const char *env_prefix,
                                      const char *filename, uct_iface_config_t **config_p);

/** Free the settings of a domain, interface or manager. Objects opened with them live on. */
void uct_config_release(void *config);

/** Print a setting into the @a max bytes at @a value. UCS_ERR_NO_ELEM if @a name is unknown. */
ucs_status_t uct_config_get(void *config, const char *name, char *value, size_t max);

/**
 * Change a setting, for objects opened from now on. @a name has no UCX_ in front.
 *
 * @return UCS_OK, UCS_ERR_NO_ELEM for an unknown name, or UCS_ERR_INVALID_PARAM for a bad value.
 */
ucs_status_t uct_config_modify(void *config, const char *name, const char *value);

/**
 * Open a memory domain that uct_component_query() listed.
 *
 * @return UCS_OK and a domain to close with uct_md_close(), or why the device cannot be used.
 */
ucs_status_t uct_md_open(uct_component_h component, const char *md_name,
                         const uct_md_config_t *config, uct_md_h *md_p);

/** Close a domain, once its interfaces and registrations are gone. */
void uct_md_close(uct_md_h md);

/** What a memory domain can do, and what it needs. */
enum {
    UCT_MD_FLAG_ALLOC         = UCS_BIT(0),  /**< Allocates memory */
    UCT_MD_FLAG_REG           = UCS_BIT(1),  /**< Registers the caller's memory */
    UCT_MD_FLAG_NEED_MEMH     = UCS_BIT(2),  /**< Zero-copy buffers must be registered */
    UCT_MD_FLAG_NEED_RKEY     = UCS_BIT(3),  /**< Remote access takes a key */
    UCT_MD_FLAG_ADVISE        = UCS_BIT(4),  /**< Heeds uct_md_mem_advise() */
    UCT_MD_FLAG_FIXED         = UCS_BIT(5),  /**< Allocates at a given address */
    UCT_MD_FLAG_RKEY_PTR      = UCS_BIT(6),  /**< Its keys work with uct_rkey_ptr() */
    UCT_MD_FLAG_SOCKADDR      = UCS_BIT(7),  /**< Sockaddr interfaces; never set */
    UCT_MD_FLAG_INVALIDATE    = UCS_BIT(8),  /**< Revokes keys in use; never set */
    UCT_MD_FLAG_EXPORTED_MKEY = UCS_BIT(9),  /**< Exports registrations; never set */
    UCT_MD_FLAG_REG_DMABUF    = UCS_BIT(10), /**< Registers dma-bufs; never set */
    UCT_MD_FLAG_LAST          = UCS_BIT(11)  /**< First unused bit */
};

/** Facts about a memory domain. Sets of memory types have one bit for each ucs_memory_type_t. */
struct uct_md_attr {
    struct {
        uint64_t max_alloc;        /**< Largest allocation, in bytes */
        size_t max_reg;            /**< Largest registration */
        uint64_t flags;            /**< UCT_MD_FLAG_* */
        uint64_t reg_mem_types;    /**< Types that it registers */
        uint64_t detect_mem_types; /**< Types that it recognises */
        uint64_t alloc_mem_types;  /**< Types that it allocates */
        uint64_t access_mem_types; /**< Types that it reads and writes */
    } cap;                         /**< Limits and abilities */

    ucs_linear_func_t reg_cost;                  /**< Seconds to register, by length */
    char component_name[UCT_COMPONENT_NAME_MAX]; /**< Who opened it */
    size_t rkey_packed_size;                     /**< Bytes that uct_md_mkey_pack() writes */
    ucs_cpu_set_t local_cpus;                    /**< Processors near the device */
};

/** Fill all of @a md_attr. Returns UCS_OK, or the device's error. */
ucs_status_t uct_md_query(uct_md_h md, uct_md_attr_t *md_attr);

/** How far a device reaches. */
typedef enum {
    UCT_DEVICE_TYPE_NET,  /**< Other hosts */
    UCT_DEVICE_TYPE_SHM,  /**< This host */
    UCT_DEVICE_TYPE_ACC,  /**< An accelerator */
    UCT_DEVICE_TYPE_SELF, /**< This process */
    UCT_DEVICE_TYPE_LAST  /**< Number of types */
} uct_device_type_t;

/** A word for each uct_device_type_t. */
extern const char *uct_device_type_names[];

/** A transport and a device on which uct_iface_open() can open it. */
typedef struct uct_tl_resource_desc {
    char tl_name[UCT_TL_NAME_MAX];      /**< Such as "tcp" */
    char dev_name[UCT_DEVICE_NAME_MAX]; /**< Such as "eth0" */
    uct_device_type_t dev_type;         /**< How far it reaches */
    ucs_sys_device_t sys_device;        /**< Its place in the topology, if known */
} uct_tl_resource_desc_t;

/** A printf format for a resource, which gives "tcp/eth0". */
#define UCT_TL_RESOURCE_DESC_FMT "%s/%s"

/** The arguments for that format, from a pointer to the resource. */
#define UCT_TL_RESOURCE_DESC_ARG(resource) (resource)->tl_name, (resource)->dev_name

/** List a domain's resources, if any. On UCS_OK, free with uct_release_tl_resource_list(). */
ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **resources_p,
                                       unsigned *num_resources_p);

/** Free the array from uct_md_query_tl_resources(). */
void uct_release_tl_resource_list(uct_tl_resource_desc_t *resources);

/** How memory is to be allocated or registered, and who may touch it. */
enum uct_md_mem_flags {
    UCT_MD_MEM_FLAG_NONBLOCK        = UCS_BIT(0), /**< Hint: fault pages in later */
    UCT_MD_MEM_FLAG_FIXED           = UCS_BIT(1), /**< Exactly at the given, page-aligned address */
    UCT_MD_MEM_FLAG_LOCK            = UCS_BIT(2), /**< Hint: keep pages resident */
    UCT_MD_MEM_FLAG_HIDE_ERRORS     = UCS_BIT(3), /**< Log a failure only at debug level */
    UCT_MD_MEM_ACCESS_REMOTE_PUT    = UCS_BIT(5), /**< Peers write it */
    UCT_MD_MEM_ACCESS_REMOTE_GET    = UCS_BIT(6), /**< Peers read it */
    UCT_MD_MEM_ACCESS_REMOTE_ATOMIC = UCS_BIT(7), /**< Peers run atomics on it */
    UCT_MD_MEM_ACCESS_LOCAL_READ    = UCS_BIT(8), /**< The device sends from it */
    UCT_MD_MEM_ACCESS_LOCAL_WRITE   = UCS_BIT(9), /**< The device receives into it */
    UCT_MD_MEM_SYMMETRIC_RKEY       = UCS_BIT(10), /**< Hint: equal keys in all processes */
    UCT_MD_MEM_GVA                  = UCS_BIT(11), /**< One key for all memory; unsupported */

    /** Every access but atomics */
    UCT_MD_MEM_ACCESS_RMA = UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_ACCESS_LOCAL_WRITE |
                            UCT_MD_MEM_ACCESS_REMOTE_GET | UCT_MD_MEM_ACCESS_REMOTE_PUT,

    /** Every access */
    UCT_MD_MEM_ACCESS_ALL = UCT_MD_MEM_ACCESS_RMA | UCT_MD_MEM_ACCESS_REMOTE_ATOMIC
};

/**
 * Register a range, which stays the caller's and must stay mapped until uct_md_mem_dereg().
 *
 * @return UCS_OK and a handle; UCS_ERR_UNSUPPORTED without UCT_MD_FLAG_REG; UCS_ERR_INVALID_PARAM
 *         for an empty range; or the device's error.
 */
ucs_status_t uct_md_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p);

/** End a registration that no operation uses any more. Returns UCS_OK, or the device's error. */
ucs_status_t uct_md_mem_dereg(uct_md_h md, uct_mem_h memh);

/** How memory is about to be used. */
typedef enum {
    UCT_MADV_NORMAL,  /**< Nothing is known */
    UCT_MADV_WILLNEED /**< Soon, so fault it in */
} uct_mem_advice_t;

/** Give a hint about part of a registration. A domain may answer UCS_ERR_UNSUPPORTED. */
ucs_status_t uct_md_mem_advise(uct_md_h md, uct_mem_h memh, void *addr, size_t length,
                               uct_mem_advice_t advice);

/** Recognise accelerator memory. Weft has no domain that does, and returns UCS_ERR_UNSUPPORTED. */
ucs_status_t uct_md_detect_memory_type(uct_md_h md, const void *addr, size_t length,
                                       ucs_memory_type_t *mem_type_p);

/** What uct_md_mem_query() is asked for. */
typedef enum uct_md_mem_attr_field {
    UCT_MD_MEM_ATTR_FIELD_MEM_TYPE      = UCS_BIT(0), /**< mem_type */
    UCT_MD_MEM_ATTR_FIELD_SYS_DEV       = UCS_BIT(1), /**< sys_dev */
    UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS  = UCS_BIT(2), /**< base_address */
    UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH  = UCS_BIT(3), /**< alloc_length */
    UCT_MD_MEM_ATTR_FIELD_DMABUF_FD     = UCS_BIT(4), /**< dmabuf_fd */
    UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET = UCS_BIT(5)  /**< dmabuf_offset */
} uct_md_mem_attr_field_t;

/** Facts about a range of memory. */
typedef struct uct_md_mem_attr {
    uint64_t field_mask;        /**< From uct_md_mem_attr_field */
    ucs_memory_type_t mem_type; /**< Its kind */
    ucs_sys_device_t sys_dev;   /**< The device that holds it */
    void *base_address;         /**< Start of the allocation around it */
    size_t alloc_length;        /**< Size of that allocation */
    int dmabuf_fd;              /**< Its dma-buf, or UCT_DMABUF_FD_INVALID */
    size_t dmabuf_offset;       /**< Where it lies in the dma-buf */
} uct_md_mem_attr_t;

/** Describe a range. Like uct_md_detect_memory_type(), it returns UCS_ERR_UNSUPPORTED. */
ucs_status_t uct_md_mem_query(uct_md_h md, const void *address, size_t length,
                              uct_md_mem_attr_t *mem_attr);

/** Where memory comes from. */
typedef enum {
    UCT_ALLOC_METHOD_THP,                            /**< Transparent huge pages */
    UCT_ALLOC_METHOD_MD,                             /**< A memory domain, already registered */
    UCT_ALLOC_METHOD_HEAP,                           /**< The C heap */
    UCT_ALLOC_METHOD_MMAP,                           /**< An anonymous mapping */
    UCT_ALLOC_METHOD_HUGE,                           /**< Reserved huge pages */
    UCT_ALLOC_METHOD_LAST,                           /**< Number of methods */
    UCT_ALLOC_METHOD_DEFAULT = UCT_ALLOC_METHOD_LAST /**< No preference */
} uct_alloc_method_t;

/** A word for each uct_alloc_method_t. */
extern const char *uct_alloc_method_names[];

/** Valid fields of uct_mem_alloc_params_t. */
typedef enum {
    UCT_MEM_ALLOC_PARAM_FIELD_FLAGS      = UCS_BIT(0), /**< flags */
    UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS    = UCS_BIT(1), /**< address */
    UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE   = UCS_BIT(2), /**< mem_type */
    UCT_MEM_ALLOC_PARAM_FIELD_MDS        = UCS_BIT(3), /**< mds */
    UCT_MEM_ALLOC_PARAM_FIELD_NAME       = UCS_BIT(4), /**< name */
    UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE = UCS_BIT(5)  /**< sys_device */
} uct_mem_alloc_params_field_t;

/** Options of uct_mem_alloc(). */
typedef struct {
    uint64_t field_mask;        /**< From uct_mem_alloc_params_field_t */
    unsigned flags;             /**< From uct_md_mem_flags */
    void *address;              /**< A hint, or with UCT_MD_MEM_FLAG_FIXED an order */
    ucs_memory_type_t mem_type; /**< Only host memory is supported */

    struct {
        const uct_md_h *mds; /**< In the order to try */
        unsigned count;      /**< How many */
    } mds;                   /**< Domains for UCT_ALLOC_METHOD_MD */

    const char *name;            /**< What the log calls it */
    ucs_sys_device_t sys_device; /**< Hint: the device to be near */
} uct_mem_alloc_params_t;

/** An allocation. Keep it unchanged, to free it. */
typedef struct uct_allocated_memory {
    void *address;               /**< First byte */
    size_t length;               /**< At least what was asked for */
    uct_alloc_method_t method;   /**< The one that worked */
    ucs_memory_type_t mem_type;  /**< Its kind */
    uct_md_h md;                 /**< The domain that knows it, if any */
    uct_mem_h memh;              /**< Its registration there */
    ucs_sys_device_t sys_device; /**< The device that holds it */
} uct_allocated_memory_t;

/**
 * Allocate with the first of @a methods that works.
 *
 * @return UCS_OK and memory to free with uct_mem_free(), UCS_ERR_INVALID_PARAM, or
 *         UCS_ERR_NO_MEMORY if no method worked.
 */
ucs_status_t uct_mem_alloc(size_t length, const uct_alloc_method_t *methods, unsigned num_methods,
                           const uct_mem_alloc_params_t *params, uct_allocated_memory_t *mem);

/** Free what uct_mem_alloc() gave. Returns UCS_OK, or the system's error. */
ucs_status_t uct_mem_free(const uct_allocated_memory_t *mem);

/** An unpacked remote key. */
typedef struct uct_rkey_bundle {
    uct_rkey_t rkey; /**< What puts, gets and atomics take */
    void *handle;    /**< Private to the component */
    void *type;      /**< Unused */
} uct_rkey_bundle_t;

/** Write the key to @a memh, rkey_packed_size bytes for peers to unpack. UCS_OK or an error. */
ucs_status_t uct_md_mkey_pack(uct_md_h md, uct_mem_h memh, void *rkey_buffer);

/**
 * Make usable a key that a peer packed with the same component. The buffer is not kept.
 *
 * @return UCS_OK and a key to release with uct_rkey_release(), or why the memory is out of reach.
 */
ucs_status_t uct_rkey_unpack(uct_component_h component, const void *rkey_buffer,
                             uct_rkey_bundle_t *rkey_ob);

/**
 * Get a local pointer to a peer's memory, valid until the key is released.
 *
 * @return UCS_OK, UCS_ERR_INVALID_ADDR outside the shared memory that the key names, or
 *         UCS_ERR_UNSUPPORTED without UCT_COMPONENT_FLAG_RKEY_PTR.
 */
ucs_status_t uct_rkey_ptr(uct_component_h component, uct_rkey_bundle_t *rkey_ob,
                          uint64_t remote_addr, void **addr_p);

/** Release a key that no operation uses any more. Returns UCS_OK, or the system's error. */
ucs_status_t uct_rkey_release(uct_component_h component, const uct_rkey_bundle_t *rkey_ob);

/** Which end of a connection a socket address would be. */
typedef enum {
    UCT_SOCKADDR_ACC_LOCAL, /**< To listen on */
    UCT_SOCKADDR_ACC_REMOTE /**< To connect to */
} uct_sockaddr_accessibility_t;

/** Whether a sockaddr interface could use the address. Always 0: use a connection manager. */
int uct_md_is_sockaddr_accessible(uct_md_h md, const ucs_sock_addr_t *sockaddr,
                                  uct_sockaddr_accessibility_t mode);

END_C_DECLS

#endif
