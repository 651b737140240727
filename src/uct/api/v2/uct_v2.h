/* uct_v2.h - the one call of UCT's second interface that MPI libraries import. */

#ifndef UCT_API_V2_UCT_V2_H
#define UCT_API_V2_UCT_V2_H

#include <uct/api/uct.h>

BEGIN_C_DECLS

/** Valid fields of uct_md_mkey_pack_params_t. */
typedef enum {
    UCT_MD_MKEY_PACK_FIELD_FLAGS = UCS_BIT(0) /**< flags */
} uct_md_mkey_pack_field_mask_t;

/** Options of uct_md_mkey_pack_v2(). */
typedef struct uct_md_mkey_pack_params {
    uint64_t field_mask; /**< From uct_md_mkey_pack_field_mask_t */
    unsigned flags;      /**< Must be 0: Weft neither revokes nor exports keys */
} uct_md_mkey_pack_params_t;

/** Like uct_md_mkey_pack(), for a key that need only cover the given part of @a memh. */
ucs_status_t uct_md_mkey_pack_v2(uct_md_h md, uct_mem_h memh, void *address, size_t length,
                                 const uct_md_mkey_pack_params_t *params, void *mkey_buffer);

END_C_DECLS

#endif
