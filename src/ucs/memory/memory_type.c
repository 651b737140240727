/*
 * memory_type.c - the names of the kinds of memory, in the order of ucs_memory_type_t.
 */
#include <ucs/memory/memory_type.h>

#include <stddef.h>

const char *ucs_memory_type_names[] = {"host",         "cuda",  "cuda-managed", "rocm",
                                       "rocm-managed", "rdma",  "ze-host",      "ze-device",
                                       "ze-managed",   "gaudi", "unknown",      NULL};

const char *ucs_memory_type_descs[] = {"host memory",
                                       "CUDA device memory",
                                       "CUDA managed memory",
                                       "ROCm device memory",
                                       "ROCm managed memory",
                                       "network adapter memory",
                                       "Level Zero host memory",
                                       "Level Zero device memory",
                                       "Level Zero managed memory",
                                       "Gaudi device memory",
                                       "memory of unknown kind",
                                       NULL};
