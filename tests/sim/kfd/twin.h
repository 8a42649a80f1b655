/* What a program needs to know about the simulated AMD GPU. It does not execute machine code: a
 * dispatch of the kernel NAME calls its twin, a host function exported as `sim_kernel_NAME`. */
#pragma once

#include <stdint.h>

struct sim_dispatch {
    const void *arguments;
    uint64_t work_items;
    /* Pinned host memory has a GPU address that differs from the host's. */
    void *(*host_pointer)(uint64_t gpu_address);
};

/* Returns the nanoseconds for which the kernel occupies its queue. */
typedef uint64_t sim_twin(const struct sim_dispatch *dispatch);

/* The type of `sim_link_bytes`, which gives the bytes copied from one GPU to another so far. */
typedef uint64_t sim_link_counter(unsigned from, unsigned to);
