/* A profiler plugin of the user's, for version 5 of NCCL's interface. It prints how many collectives
 * it was told of. */
#include <stdint.h>
#include <stdio.h>

enum { COLLECTIVE = 2 };

static unsigned collectives;

static int init(void **context, uint64_t hash, int *mask)
{
    *context = hash == 0xabc ? &collectives : NULL;
    *mask = COLLECTIVE;
    return 0;
}

static int start(unsigned *count, void **handle, const uint64_t *kind)
{
    *handle = count;
    if (count && *kind == COLLECTIVE)
        ++*count;
    return 0;
}

static int ignore(void)
{
    return 0;
}

static int finalize(const unsigned *count)
{
    return printf("the user's plugin saw %u\n", *count) < 0;
}

const void *const ncclProfiler_v5[] = {"other", init, start, ignore, ignore, finalize};
