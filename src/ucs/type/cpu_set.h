/*
 * cpu_set.h - a set of processors that needs no _GNU_SOURCE.
 */
#ifndef UCS_CPU_SET_H
#define UCS_CPU_SET_H

#include <stddef.h>
#include <string.h>

/** Processors are numbered below this; the macros ignore any other number. */
#define UCS_CPU_SETSIZE 1024

/** One word of a set. */
typedef unsigned long ucs_cpu_mask_t;

/** How many processors one word holds. */
#define UCS_NCPUBITS (8 * sizeof(ucs_cpu_mask_t))

/** A set of processors. */
typedef struct {
    ucs_cpu_mask_t ucs_bits[UCS_CPU_SETSIZE / UCS_NCPUBITS]; /**< Lowest numbers first. */
} ucs_cpu_set_t;

/** Does the work of UCS_CPU_SET() and UCS_CPU_CLR(). */
static inline void ucs_cpu_set_assign(size_t cpu, ucs_cpu_set_t *set, ucs_cpu_mask_t member)
{
    if (cpu < UCS_CPU_SETSIZE) {
        ucs_cpu_mask_t *word = &set->ucs_bits[cpu / UCS_NCPUBITS];

        *word = (*word & ~(1ul << (cpu % UCS_NCPUBITS))) | (member << (cpu % UCS_NCPUBITS));
    }
}

/** Empties the set. */
#define UCS_CPU_ZERO(cpusetp) ((void)memset(cpusetp, 0, sizeof(ucs_cpu_set_t)))

/** Puts @a cpu in the set. */
#define UCS_CPU_SET(cpu, cpusetp) ucs_cpu_set_assign(cpu, cpusetp, 1)

/** Takes @a cpu out of the set. */
#define UCS_CPU_CLR(cpu, cpusetp) ucs_cpu_set_assign(cpu, cpusetp, 0)

/** 1 if @a cpu is in the set, else 0. */
static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *cpusetp)
{
    return ((size_t)cpu < UCS_CPU_SETSIZE) &&
           ((cpusetp->ucs_bits[cpu / UCS_NCPUBITS] >> (cpu % UCS_NCPUBITS)) & 1);
}

/** The lowest processor in the set; 0 if it is empty. */
static inline int ucs_cpu_set_find_lcs(const ucs_cpu_set_t *cpu_mask)
{
    int cpu = 0;

    while ((cpu < UCS_CPU_SETSIZE) && !ucs_cpu_is_set(cpu, cpu_mask)) {
        ++cpu;
    }
    return cpu % UCS_CPU_SETSIZE;
}

/** 1 if the set has no processor, else 0. */
static inline int ucs_cpu_set_is_empty(const ucs_cpu_set_t *cpusetp)
{
    return !ucs_cpu_is_set(ucs_cpu_set_find_lcs(cpusetp), cpusetp);
}

#endif
