/*
 * uct_md.h - the base of every memory domain.
 */
#ifndef UCT_MD_H
#define UCT_MD_H

#include <uct/api/uct_ext.h>
#include <uct/base/uct_component.h>

BEGIN_C_DECLS

/** close and query are required. A call whose slot is NULL returns UCS_ERR_UNSUPPORTED. */
struct uct_md_ops {
    void (*close)(uct_md_h md);
    /** @a attr arrives as for a domain that can only access host memory, from any CPU. */
    ucs_status_t (*query)(uct_md_h md, uct_md_attr_t *attr);
    /** May round the length up. The address is a hint, or a demand with UCT_MD_MEM_FLAG_FIXED. */
    ucs_status_t (*mem_alloc)(uct_md_h md, size_t *length_p, void **address_p, unsigned flags,
                              const char *name, uct_mem_h *memh_p);
    ucs_status_t (*mem_free)(uct_md_h md, uct_mem_h memh);
    ucs_status_t (*mem_advise)(uct_md_h md, uct_mem_h memh, void *address, size_t length,
                               uct_mem_advice_t advice);
    ucs_status_t (*mem_reg)(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p);
    ucs_status_t (*mem_dereg)(uct_md_h md, uct_mem_h memh);
    /** May be NULL if no key outlives its registration. */
    void (*mem_retire)(uct_md_h md, uct_mem_h memh, unsigned flags);
    void (*mem_share)(uct_md_h md, uct_mem_h memh);
    unsigned (*traits)(uct_md_h md);
    /** Writes rkey_packed_size bytes. May be NULL if that is 0. */
    ucs_status_t (*mkey_pack)(uct_md_h md, uct_mem_h memh, void *buffer);
    /** May be NULL if peers can map nothing. */
    bool (*find_shared)(uct_md_h md, const void *address, size_t length, uct_shared_range_t *range,
                        void *key);
};

/** A component's md_open fills both members. */
struct uct_md {
    const uct_md_ops_t *ops;
    uct_component_h component;
};

/** An md_open for transports that reach any memory with no key: registering does nothing. */
ucs_status_t uct_keyless_md_open(uct_component_h component, const char *md_name,
                                 const uct_md_config_t *config, uct_md_h *md_p);

END_C_DECLS

#endif
