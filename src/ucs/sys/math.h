/*
 * math.h - integer helpers.
 */
#ifndef UCS_MATH_H
#define UCS_MATH_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>

/* UCC expects to get these from here. */
#include <math.h>
#include <stdlib.h>

#define UCS_KBYTE (1ul << 10)
#define UCS_MBYTE (1ul << 20)
#define UCS_GBYTE (1ul << 30)

/* Each argument is evaluated once, and both are compared in their common type. */
#define UCS_PICK(a, op, b)                                                 \
    ({                                                                     \
        __typeof__((a) + (b)) ucs_pair_[2] = {(__typeof__((a) + (b)))(a),  \
                                              (__typeof__((a) + (b)))(b)}; \
        ucs_pair_[0] op ucs_pair_[1] ? ucs_pair_[0] : ucs_pair_[1];        \
    })
#define ucs_min(a, b) UCS_PICK(a, <, b)
#define ucs_max(a, b) UCS_PICK(a, >, b)

/* Constant expressions if their arguments are. The alignment need not be a power of two. */
#define ucs_div_round_up(n, d)       (((n) + (d)-1) / (d))
#define ucs_align_down(n, alignment) ((n) / (alignment) * (alignment))
#define ucs_align_up(n, alignment)   (ucs_div_round_up(n, alignment) * (alignment))
#define ucs_is_pow2(n)               (((n) != 0) && (((n) & ((n)-1)) == 0))

/** The number of the highest set bit of @a n, which must not be 0. */
#define ucs_ilog2(n) (63 - __builtin_clzll(n))

/** The smallest power of two that is at least @a n, which must not exceed 2^63. */
static inline uint64_t ucs_roundup_pow2(uint64_t n)
{
    return (n <= 1) ? 1 : UCS_BIT(64 - __builtin_clzl(n - 1));
}

/** Sets the caller's variable @a index to each set bit of @a map, lowest first. Reads @a map once.
 */
#define ucs_for_each_bit(index, map)                                                               \
    for (uint64_t ucs_bits_ = (map); (ucs_bits_ != 0) && ((index) = __builtin_ctzl(ucs_bits_), 1); \
         ucs_bits_ &= ucs_bits_ - 1)

#endif
