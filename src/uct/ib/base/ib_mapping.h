/*
 * ib_mapping.h - what the kernel has mapped at an address.
 */
#ifndef UCT_IB_MAPPING_H
#define UCT_IB_MAPPING_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uintptr_t start, end;
    bool is_heap; /**< The one that brk() moves. */
} uct_ib_mapping_t;

/**
 * Find the mappings that hold a range. False unless all are anonymous: a file can lose its pages
 * with no word to this process, and System V memory is detached with none. @a found is then
 * the one that is not, or empty.
 */
bool uct_ib_mapping_find(uintptr_t start, uintptr_t end, uct_ib_mapping_t *found);

/** Whether the process has more than half of the mappings that the kernel allows. It is slow. */
bool uct_ib_mapping_is_scarce(void);

#endif
