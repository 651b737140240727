/*
 * copy.c - long copies. Debian 12's glibc makes them with "rep movsb" on AMD's processors too.
 * Up to Zen 4 that is slower than a vector loop, and twenty times so if the destination's offset in
 * its page is just past the source's, as it is from a page to a large block from malloc. From Zen 5
 * on it is the faster, most of all into lines that another core holds.
 */
#include "copy.h"

#ifdef __x86_64__
#include <ucs/sys/math.h>

#include <cpuid.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <x86intrin.h>

/* The library may take longer copies past the caches. */
#define UCS_COPY_MAX_OWN (16 * UCS_MBYTE)

/* A lone "rep movsb" needs so many bytes to make up for its slow start. */
#define UCS_COPY_MIN_STRING (8 * UCS_KBYTE)

#define UCS_COPY_STEP (4 * sizeof(__m256i))

#define UCS_COPY_ZEN5_FAMILY 0x1a

static bool ucs_copy_uses_vectors, ucs_copy_uses_strings, ucs_copy_can_evict;

static unsigned ucs_copy_cpu_family(void)
{
    unsigned a, b, c, d;

    __cpuid(1, a, b, c, d);
    return ((a >> 8) & 0xf) + ((a >> 20) & 0xff);
}

__attribute__((constructor)) static void ucs_copy_init(void)
{
    unsigned a, b, c, d;

    __builtin_cpu_init();
    ucs_copy_can_evict = __builtin_cpu_supports("avx2") &&
                         __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_CLFLUSHOPT);
    ucs_copy_uses_vectors = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
    ucs_copy_uses_strings =
        ucs_copy_uses_vectors && (ucs_copy_cpu_family() >= UCS_COPY_ZEN5_FAMILY);
}

static UCS_F_ALWAYS_INLINE void ucs_copy_string(void *to, const void *from, size_t length)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    memcpy(to, from, length); /* A sanitizer would not see the instruction's accesses. */
#else
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
#endif
}

__attribute__((target("avx2"))) static UCS_F_ALWAYS_INLINE void ucs_copy_step(char *to,
                                                                              const char *from)
{
    const __m256i_u *in = (const __m256i_u *)from;
    __m256i_u *out      = (__m256i_u *)to;
    __m256i a = in[0], b = in[1], c = in[2], d = in[3];

    out[0] = a;
    out[1] = b;
    out[2] = c;
    atomic_signal_fence(memory_order_release); /* for a program that polls a put's last bytes */
    out[3] = d;
}

/* The first and the last step overlap the others, so that those store whole lines. */
__attribute__((target("avx2"))) static void ucs_copy_vectors(char *to, const char *from,
                                                             size_t length)
{
    size_t last = length - UCS_COPY_STEP;

    ucs_copy_step(to, from);
    for (size_t at = UCS_COPY_STEP - ((uintptr_t)to % UCS_CACHE_LINE); at < last;
         at += UCS_COPY_STEP) {
        ucs_copy_step(to + at, from + at);
    }
    ucs_copy_step(to + last, from + last);
}

/* Its steps read whole lines, so that none is fetched again after it has been evicted. */
__attribute__((target("avx2,clflushopt"))) static void
ucs_copy_vectors_evicting(char *to, const char *from, size_t length)
{
    size_t last = length - UCS_COPY_STEP;

    ucs_copy_step(to, from);
    ucs_copy_step(to + last, from + last);
    for (size_t at = -(uintptr_t)from % UCS_CACHE_LINE; at <= last; at += UCS_COPY_STEP) {
        ucs_copy_step(to + at, from + at);
        _mm_clflushopt((void *)(from + at));
        _mm_clflushopt((void *)(from + at + UCS_CACHE_LINE));
    }
}

/* The part of a line at each end is stored plainly, since it would have to be merged in memory. */
__attribute__((target("avx2"))) static void ucs_copy_vectors_to_memory(char *to, const char *from,
                                                                       size_t length)
{
    size_t at  = -(uintptr_t)to % UCS_CACHE_LINE;
    size_t end = length - ((uintptr_t)to + length) % UCS_CACHE_LINE;

    memcpy(to, from, at);
    for (; at < end; at += UCS_CACHE_LINE) {
        const __m256i_u *in = (const __m256i_u *)(from + at);
        __m256i a = in[0], b = in[1];

        _mm256_stream_si256((__m256i *)(to + at), a);
        _mm256_stream_si256((__m256i *)(to + at) + 1, b);
    }
    _mm_sfence();
    memcpy(to + end, from + end, length - end);
}
#endif

void ucs_copy_to_memory(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    if (ucs_copy_uses_vectors && (length >= UCS_COPY_LONG)) {
        ucs_copy_vectors_to_memory(to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}

void ucs_copy_evicting(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    if (ucs_copy_can_evict && (length >= UCS_COPY_STEP)) {
        ucs_copy_vectors_evicting(to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}

void ucs_copy_in_burst(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    if (ucs_copy_uses_strings && (length >= UCS_COPY_LONG)) {
        ucs_copy_string(to, from, length);
        return;
    }
#endif
    ucs_copy(to, from, length);
}

void ucs_copy_long(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    if (ucs_copy_uses_strings && (length >= UCS_COPY_MIN_STRING) && (length <= UCS_COPY_MAX_OWN)) {
        /* Its stores appear in any order, and programs poll the last bytes of a put. */
        size_t last = length - UCS_CACHE_LINE;

        ucs_copy_string(to, from, last);
        memcpy((char *)to + last, (const char *)from + last, UCS_CACHE_LINE);
        return;
    }
    if (ucs_copy_uses_vectors && (length <= UCS_COPY_MAX_OWN)) {
        ucs_copy_vectors(to, from, length);
        return;
    }
#endif
    memcpy(to, from, length);
}
