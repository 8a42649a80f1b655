/* The body of every kernel. It is compiled for the GPU but never run: see count_work_items. */
#pragma once

#define KERNEL_BODY(sum, nanoseconds)                                                  \
    do {                                                                               \
        unsigned long end = __builtin_amdgcn_s_memrealtime() + (nanoseconds) / 10;     \
        __atomic_fetch_add(sum, 1, __ATOMIC_RELAXED);                                  \
        while (__builtin_amdgcn_s_memrealtime() < end)                                 \
            continue;                                                                  \
    } while (0)
