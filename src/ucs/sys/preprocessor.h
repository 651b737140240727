/*
 * preprocessor.h - quoting, pasting and loops for macros. A list has at most 12 items.
 */
#ifndef UCS_PREPROCESSOR_H
#define UCS_PREPROCESSOR_H

/** @a text as a string, as it is written. */
#define UCS_PP_QUOTE(text) #text

/** @a text as a string, after its macros are expanded. */
#define UCS_PP_MAKE_STRING(text) UCS_PP_QUOTE(text)

/** One token from two, after their macros are expanded. */
#define UCS_PP_TOKENPASTE(left, right) UCS_PP_JOIN_(left, right)

/** The items of a list that is in parentheses, when written before it. */
#define UCS_PP_TUPLE_BREAK(...) __VA_ARGS__

/** How many arguments there are. */
#define UCS_PP_NUM_ARGS(...) \
    UCS_PP_PICK_(~, ##__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)

/** 0, 1, and so on below @a count. */
#define UCS_PP_SEQ(count) UCS_PP_TOKENPASTE(UCS_PP_BELOW_, count)

/** macro(arg, item) for each of the further arguments, with nothing between. */
#define UCS_PP_FOREACH(macro, arg, ...) \
    UCS_PP_TOKENPASTE(UCS_PP_EACH_, UCS_PP_NUM_ARGS(__VA_ARGS__))(macro, arg, __VA_ARGS__)

/** "(a, x), (b, y)" from "(a, b), (x, y)". */
#define UCS_PP_ZIP(firsts, seconds) \
    UCS_PP_TOKENPASTE(UCS_PP_PAIR_, UCS_PP_NUM_ARGS firsts)(firsts, seconds)

/** @cond */
/* clang-format off */
#define UCS_PP_JOIN_(left, right) left##right
#define UCS_PP_PICK_(x0, x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, chosen, ...) chosen
#define UCS_PP_HEAD_(first, ...) first
#define UCS_PP_TAIL_(first, ...) (__VA_ARGS__)

#define UCS_PP_BELOW_0
#define UCS_PP_BELOW_1 0
#define UCS_PP_BELOW_2 UCS_PP_BELOW_1, 1
#define UCS_PP_BELOW_3 UCS_PP_BELOW_2, 2
#define UCS_PP_BELOW_4 UCS_PP_BELOW_3, 3
#define UCS_PP_BELOW_5 UCS_PP_BELOW_4, 4
#define UCS_PP_BELOW_6 UCS_PP_BELOW_5, 5
#define UCS_PP_BELOW_7 UCS_PP_BELOW_6, 6
#define UCS_PP_BELOW_8 UCS_PP_BELOW_7, 7
#define UCS_PP_BELOW_9 UCS_PP_BELOW_8, 8
#define UCS_PP_BELOW_10 UCS_PP_BELOW_9, 9
#define UCS_PP_BELOW_11 UCS_PP_BELOW_10, 10
#define UCS_PP_BELOW_12 UCS_PP_BELOW_11, 11

#define UCS_PP_EACH_0(f, arg, ...)
#define UCS_PP_EACH_1(f, arg, x) f(arg, x)
#define UCS_PP_EACH_2(f, arg, x, ...) f(arg, x) UCS_PP_EACH_1(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_3(f, arg, x, ...) f(arg, x) UCS_PP_EACH_2(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_4(f, arg, x, ...) f(arg, x) UCS_PP_EACH_3(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_5(f, arg, x, ...) f(arg, x) UCS_PP_EACH_4(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_6(f, arg, x, ...) f(arg, x) UCS_PP_EACH_5(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_7(f, arg, x, ...) f(arg, x) UCS_PP_EACH_6(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_8(f, arg, x, ...) f(arg, x) UCS_PP_EACH_7(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_9(f, arg, x, ...) f(arg, x) UCS_PP_EACH_8(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_10(f, arg, x, ...) f(arg, x) UCS_PP_EACH_9(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_11(f, arg, x, ...) f(arg, x) UCS_PP_EACH_10(f, arg, __VA_ARGS__)
#define UCS_PP_EACH_12(f, arg, x, ...) f(arg, x) UCS_PP_EACH_11(f, arg, __VA_ARGS__)

#define UCS_PP_PAIR_0(a, b)
#define UCS_PP_PAIR_1(a, b) (UCS_PP_TUPLE_BREAK a, UCS_PP_TUPLE_BREAK b)
#define UCS_PP_PAIR_2(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_1(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_3(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_2(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_4(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_3(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_5(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_4(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_6(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_5(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_7(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_6(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_8(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_7(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_9(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_8(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_10(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_9(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_11(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_10(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
#define UCS_PP_PAIR_12(a, b) (UCS_PP_HEAD_ a, UCS_PP_HEAD_ b), UCS_PP_PAIR_11(UCS_PP_TAIL_ a, UCS_PP_TAIL_ b)
/* clang-format on */
/** @endcond */

#endif
