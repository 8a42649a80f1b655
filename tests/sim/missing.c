/* Defines each function that PyTorch's wheel may import. The definitions are weak, so they remain
 * only for those that are not simulated. The rig writes the list and defines UNSUPPORTED. */
#include <stdio.h>

static int fail(const char *name)
{
    fprintf(stderr, "sim: %s is not simulated\n", name);
    return UNSUPPORTED;
}

#define MISSING(name)                    \
    __attribute__((weak)) int name(void) \
    {                                    \
        return fail(#name);              \
    }

#include "expected.inc"
