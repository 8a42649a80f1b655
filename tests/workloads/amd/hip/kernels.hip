// The only file that needs a GPU compiler.
#include "../device.h"
#include "kernels.h"

#include <hip/hip_runtime_api.h>

#define KERNEL(name)                                                                            \
    extern "C" __attribute__((global)) void name(unsigned long *sum, unsigned long nanoseconds) \
    {                                                                                           \
        KERNEL_BODY(sum, nanoseconds);                                                          \
    }

KERNEL(stress)
KERNEL(queued)
KERNEL(node)
KERNEL(tick)
KERNEL(spin)
KERNEL(together)
KERNEL(meet)

__attribute__((global)) void axpy(float *y, const float *x, float a, int n)
{
    int i = __builtin_amdgcn_workgroup_id_x() * 128 + __builtin_amdgcn_workitem_id_x();
    if (i < n)
        y[i] += a * x[i];
}

template <typename T, int N>
__attribute__((global)) void scaled(unsigned long *sum, unsigned long nanoseconds)
{
    KERNEL_BODY(sum, nanoseconds);
}
template __attribute__((global)) void scaled<float, 3>(unsigned long *, unsigned long);

__attribute__((device)) char table[kernels::TABLE_BYTES];

#ifndef __HIP_DEVICE_COMPILE__
const void *const kernels::stress = (void *)::stress;
const void *const kernels::queued = (void *)::queued;
const void *const kernels::node = (void *)::node;
const void *const kernels::tick = (void *)::tick;
const void *const kernels::spin = (void *)::spin;
const void *const kernels::together = (void *)::together;
const void *const kernels::scaled = (void *)::scaled<float, 3>;
const void *const kernels::meet = (void *)::meet;
const void *const kernels::axpy = (void *)::axpy;
const void *const kernels::table = ::table;
#endif
