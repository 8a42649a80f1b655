/* The kernel that snapshots are tested on, for both vendors: y += a * x, in the middle of a pool. */
#pragma once

#include <stdint.h>

enum { AXPY_POOL = 4096, AXPY_Y = 256, AXPY_LENGTH = 1000, AXPY_FACTOR = 3, AXPY_ROUNDS = 3 };
/* The second is twice as fast and rounds differently. The third is off by 0.01% at one index. */
enum { AXPY_REFERENCE, AXPY_FASTER, AXPY_WRONG, AXPY_WRONG_INDEX = 617 };

static uint64_t axpy_variant;

/* What lies around the two arrays differs from variant to variant. */
static inline void axpy_prepare(float *pool, uint64_t variant)
{
    axpy_variant = variant;
    for (int i = 0; i < AXPY_POOL; i++)
        pool[i] = i >= AXPY_Y && i < AXPY_Y + 2 * AXPY_LENGTH ? (i - AXPY_Y) * 0.1f : variant;
}

/* Returns its nanoseconds. */
static inline uint64_t axpy_run(float *y, const float *x, float a, int n)
{
    for (int i = 0; i < n; i++)
        y[i] = axpy_variant == AXPY_FASTER ? (float)(y[i] + (double)a * x[i]) : y[i] + a * x[i];
    if (axpy_variant == AXPY_WRONG)
        y[AXPY_WRONG_INDEX] *= 1.0001f;
    return axpy_variant == AXPY_FASTER ? 20000000 : 40000000;
}
