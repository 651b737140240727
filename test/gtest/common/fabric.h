/*
 * fabric.h - the simulated fabric, as a test program reaches it. WEFT_TEST_FABRIC loads it.
 */
#ifndef TEST_COMMON_FABRIC_H
#define TEST_COMMON_FABRIC_H

#include "../../fabric/fabric.h"

#include <dlfcn.h>

/* A function of the fabric's, or null: SIMULATED(fabric_counts)(). */
#define SIMULATED(name) reinterpret_cast<decltype(name) *>(dlsym(RTLD_DEFAULT, #name))

inline bool on_fabric()
{
    return SIMULATED(fabric_lock) != nullptr;
}

#endif
