/*
 * atomic.h - sequentially consistent operations on words of 8, 16, 32 and 64 bits.
 *
 * For each width N there are ucs_atomic_OPN(word, value), where OP is add, sub, and, or or xor; the
 * same with an f before OP, and ucs_atomic_swapN(), which return the old value; and
 * ucs_atomic_cswapN(word, expected, value), with ucs_atomic_bool_cswapN() to tell if it swapped.
 * They are for other libraries: Weft's own code uses C11's.
 */
#ifndef UCS_ATOMIC_H
#define UCS_ATOMIC_H

#include <stdint.h>

/** @cond */
#define UCS_ATOMIC_ARITHMETIC_(op, word_t, bits)                                     \
    static inline word_t ucs_atomic_f##op##bits(volatile word_t *word, word_t value) \
    {                                                                                \
        return __atomic_fetch_##op(word, value, __ATOMIC_SEQ_CST);                   \
    }                                                                                \
    static inline void ucs_atomic_##op##bits(volatile word_t *word, word_t value)    \
    {                                                                                \
        ucs_atomic_f##op##bits(word, value);                                         \
    }

#define UCS_ATOMIC_WIDTH_(word_t, bits)                                                   \
    UCS_ATOMIC_ARITHMETIC_(add, word_t, bits)                                             \
    UCS_ATOMIC_ARITHMETIC_(sub, word_t, bits)                                             \
    UCS_ATOMIC_ARITHMETIC_(and, word_t, bits)                                             \
    UCS_ATOMIC_ARITHMETIC_(or, word_t, bits)                                              \
    UCS_ATOMIC_ARITHMETIC_(xor, word_t, bits)                                             \
    static inline word_t ucs_atomic_swap##bits(volatile word_t *word, word_t value)       \
    {                                                                                     \
        return __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST);                        \
    }                                                                                     \
    static inline word_t ucs_atomic_cswap##bits(volatile word_t *word, word_t expected,   \
                                                word_t value)                             \
    {                                                                                     \
        __atomic_compare_exchange_n(word, &expected, value, 0, __ATOMIC_SEQ_CST,          \
                                    __ATOMIC_SEQ_CST);                                    \
        return expected;                                                                  \
    }                                                                                     \
    static inline int ucs_atomic_bool_cswap##bits(volatile word_t *word, word_t expected, \
                                                  word_t value)                           \
    {                                                                                     \
        return ucs_atomic_cswap##bits(word, expected, value) == expected;                 \
    }

UCS_ATOMIC_WIDTH_(uint8_t, 8)
UCS_ATOMIC_WIDTH_(uint16_t, 16)
UCS_ATOMIC_WIDTH_(uint32_t, 32)
UCS_ATOMIC_WIDTH_(uint64_t, 64)
/** @endcond */

#endif
