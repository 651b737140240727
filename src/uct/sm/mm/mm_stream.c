/*
 * mm_stream.c - non-temporal stores. Only whole lines are written, since a part of one would have
 * to be merged in memory.
 */
#include "mm_stream.h"

#include "mm_inbox.h"

#include <ucs/sys/copy.h>
#include <ucs/time/time.h>
#include <uct/base/uct_iov.h>

#ifdef __SSE2__
#include <emmintrin.h>

/* Streaming also makes the reader fetch from memory, so it has to win by a margin. Trials scatter
 * by a quarter, so a smaller lead keeps it. */
#define UCT_MM_STREAM_LEAD_TO_START 2.0F
#define UCT_MM_STREAM_LEAD_TO_GO_ON 1.5F

static void uct_mm_stream_lines(char *to, const char *from, size_t length)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < length; i += sizeof(__m128i)) {
        _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
    }
}

void uct_mm_stream_gather(void *to, const uct_iov_t *iov, size_t iovcnt)
{
    char staged[UCT_MM_LINE] = {0};
    size_t filled            = (uintptr_t)to % UCT_MM_LINE;
    char *line               = (char *)to - filled;

    for (size_t i = 0; i < iovcnt; ++i) {
        const char *from = iov[i].buffer;

        for (size_t left = uct_iov_length(&iov[i]), step; left > 0; left -= step, from += step) {
            if ((filled == 0) && (left >= UCT_MM_LINE)) {
                step = ucs_align_down(left, UCT_MM_LINE);
                uct_mm_stream_lines(line, from, step);
                line += step;
                continue;
            }

            step = ucs_min(left, UCT_MM_LINE - filled);
            memcpy(staged + filled, from, step);
            filled = (filled + step) % UCT_MM_LINE;
            if (filled == 0) {
                uct_mm_stream_lines(line, staged, UCT_MM_LINE);
                line += UCT_MM_LINE;
            }
        }
    }
    if (filled > 0) {
        uct_mm_stream_lines(line, staged, UCT_MM_LINE);
    }

    /* A release store does not order these by itself. */
    _mm_sfence();
}

static ucs_time_t uct_mm_time_when_stored(void)
{
    _mm_mfence();
    return ucs_get_time();
}

bool uct_mm_stream_is_faster(void *room, bool is_streaming)
{
    char zeros[UCT_MM_BLOCK_ALIGN] = {0};
    size_t at                      = 0;

    ucs_time_t start = uct_mm_time_when_stored();
    for (; at < UCT_MM_STREAM_TRIAL / 2; at += sizeof(zeros)) {
        ucs_copy((char *)room + at, zeros, sizeof(zeros));
    }
    ucs_time_t middle = uct_mm_time_when_stored();
    for (; at < UCT_MM_STREAM_TRIAL; at += sizeof(zeros)) {
        uct_mm_stream_lines((char *)room + at, zeros, sizeof(zeros));
    }

    float lead = (float)(middle - start) / (float)(uct_mm_time_when_stored() - middle + 1);
    return lead > (is_streaming ? UCT_MM_STREAM_LEAD_TO_GO_ON : UCT_MM_STREAM_LEAD_TO_START);
}

#else

void uct_mm_stream_gather(void *to, const uct_iov_t *iov, size_t iovcnt)
{
    uct_iov_gather(to, iov, iovcnt);
}

bool uct_mm_stream_is_faster(void *room, bool is_streaming)
{
    return false;
}

#endif
