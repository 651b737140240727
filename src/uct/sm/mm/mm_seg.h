/*
 * mm_seg.h - shared segments, and the mappers that make them.
 *
 * A segment has no name in any file system, so it ends with the last process that maps it. It is
 * sparse and cannot shrink. A process maps each one once, however many endpoints and keys use it.
 * Every call here is thread-safe.
 */
#ifndef UCT_MM_SEG_H
#define UCT_MM_SEG_H

#include "mm_agent.h"

#include <ucs/config/parser.h>

/** All that a peer needs in order to attach. */
typedef struct uct_mm_seg_id {
    uct_mm_process_t process;
    int32_t handle; /**< The owner's descriptor, or the System V id. */
    uint32_t stamp; /**< Tells the segment from others that had the same handle. */
} uct_mm_seg_id_t;

/** Endpoints that come and go take the same few rings, so that many views outlast their users. */
#define UCT_MM_SPARE_VIEWS 3

typedef struct uct_mm_view {
    void *address; /**< NULL for none. */
    size_t offset;
    size_t size;
} uct_mm_view_t;

typedef struct uct_mm_seg {
    uct_mm_seg_id_t id;
    void *base;
    size_t size;
    size_t mapped; /**< From the base on. Less than the size only after uct_mm_seg_narrow(). */
    void *wide;    /**< See uct_mm_seg_widen(); or NULL. */
    size_t wide_size;
    uct_mm_view_t spare_views[UCT_MM_SPARE_VIEWS];
    _Atomic size_t shut; /**< Bytes at the end that may be inaccessible; see uct_mm_seg_shut(). */
    bool is_sparse;      /**< Neither a core file nor mlockall() is to take it in. */
    bool is_own;
    bool was_asked_for;  /**< It came from the owner's agent, as /proc did not lead to it. */
    uct_mm_offer_t file; /**< The owner's, if it has a file to itself. */
    const struct uct_mm_mapper *mapper;
    bool fixed; /**< The user chose the address, and may want it back after freeing. */
    unsigned refs;
    size_t offset;              /**< Of a part in its store; 0 for a segment that stands alone. */
    struct uct_mm_store *store; /**< The owner's, for a part. */
    uint64_t serial;            /**< Not 0 while mm_share.c lists it. */
    bool was_found;             /**< There, so that peers may map it with no remote key. */
} uct_mm_seg_t;

/** In place of an offset: the first @a _size bytes of a shared heap. No part starts at an odd one.
 */
#define UCT_MM_HEAP_FRONT(_size) ((_size) | 1)

static inline bool uct_mm_seg_is_heap(const uct_mm_seg_t *seg)
{
    return seg->offset & 1;
}

typedef struct uct_mm_mapper {
    bool has_descriptors;     /**< A handle is one. */
    bool needs_ipc_namespace; /**< Peers must share it. */
    /**
     * Given id.process, size, and base if fixed: makes and maps the segment, and fills in the rest
     * of the id and the base. On failure it returns the call that failed, with errno set.
     */
    const char *(*create)(uct_mm_seg_t *seg, bool huge);
    /** Given the id, and a part's place, fills in base and size. It is silent about
     * UCS_ERR_UNREACHABLE. */
    ucs_status_t (*attach)(uct_mm_seg_t *seg);
    void (*unmap)(uct_mm_seg_t *seg);
    /** Ends what peers attach by. NULL if unmapping does that. */
    void (*withdraw)(uct_mm_seg_t *seg);
    /** The most bytes that a segment may have now, or NULL for no such limit. */
    size_t (*max_size)(void);
} uct_mm_mapper_t;

typedef struct uct_mm_seg_params {
    size_t size;     /**< Rounded up to whole pages. */
    void *address;   /**< If not NULL, the segment replaces whatever is mapped there. */
    const char *dir; /**< For the agent. */
    ucs_ternary_auto_value_t hugetlb;
    bool is_inbox; /**< It holds no memory of the program's, and may take the last descriptors. */
    bool quiet;    /**< Log a failure at the diag level. */
} uct_mm_seg_params_t;

ucs_status_t uct_mm_seg_create(const uct_mm_mapper_t *mapper, const uct_mm_seg_params_t *params,
                               uct_mm_seg_t **seg_p);

/** From now on attaching fails. Existing mappings stay valid, but may lose their contents. */
void uct_mm_seg_destroy(uct_mm_seg_t *seg);

/** UCS_ERR_UNREACHABLE, logged at the diag level, if the segment is gone or out of reach. */
ucs_status_t uct_mm_seg_attach(const uct_mm_mapper_t *mapper, const uct_mm_seg_id_t *id,
                               uct_mm_seg_t **seg_p);

/** The same for @a size bytes at @a offset in a store, or for a whole segment if that is 0. */
ucs_status_t uct_mm_seg_attach_part(const uct_mm_mapper_t *mapper, const uct_mm_seg_id_t *id,
                                    size_t offset, size_t size, uct_mm_seg_t **seg_p);

/** Keeps the first @a size bytes of a peer's segment, at a new base, if views can give the rest. */
void uct_mm_seg_narrow(uct_mm_seg_t *seg, size_t size);

/** A second mapping of the first @a size bytes, which lasts as long as the segment; or NULL. */
void *uct_mm_seg_widen(uct_mm_seg_t *seg, size_t size);

/** Makes an own segment inaccessible from @a offset on, so that a later mlockall() skips that. */
void uct_mm_seg_shut(uct_mm_seg_t *seg, size_t offset);

/** The address of @a size mapped bytes at @a offset, which are accessible from now on. */
void *uct_mm_seg_reach(uct_mm_seg_t *seg, size_t offset, size_t size);

/** The address of @a size bytes at @a offset, mapped now if need be; NULL and errno if that fails.
 */
void *uct_mm_seg_view(uct_mm_seg_t *seg, size_t offset, size_t size, bool *is_new_p);

/** Gives back a view that was new. */
void uct_mm_seg_unview(uct_mm_seg_t *seg, uct_mm_view_t view);

/** For mappers: maps @a seg->size bytes of a file, at the base if that is fixed. */
bool uct_mm_seg_map_file(uct_mm_seg_t *seg, int fd);

void uct_mm_seg_detach(uct_mm_seg_t *seg);

/** Whether @a seg, a result of uct_mm_seg_create(), was made by a process that forked this one. */
bool uct_mm_seg_is_inherited(const uct_mm_seg_t *seg);

#endif
