/*
 * compiler.h - what the sources need beyond compiler_def.h: facts of the processor.
 */
#ifndef UCS_COMPILER_H
#define UCS_COMPILER_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UCS_CACHE_LINE 64

/** For a hot path through many small functions: inlines all that it calls, but UCS_F_NOINLINE. */
#define UCS_F_FLATTEN __attribute__((flatten))

/** Call once per turn of a spin loop. */
static inline void ucs_cpu_relax(void)
{
#if defined(__x86_64__)
    __asm__ volatile("pause" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("yield" ::: "memory");
#else
    __asm__ volatile("" ::: "memory");
#endif
}

/** Takes a line from other cores. For plain x86-64, the compiler's builtin would only share it. */
static inline void ucs_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
