/* A code object with one kernel, for loading at run time. The build sets the string NAME. */
#include "device.h"

typedef __attribute__((address_space(1))) unsigned long global_counter;

__attribute__((amdgpu_kernel, visibility("protected"))) void kernel(global_counter *sum,
                                                                    unsigned long nanoseconds) __asm__(NAME);

__attribute__((amdgpu_kernel)) void kernel(global_counter *sum, unsigned long nanoseconds)
{
    KERNEL_BODY(sum, nanoseconds);
}
