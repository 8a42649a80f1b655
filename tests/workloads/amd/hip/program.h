// What the cases of the HIP program share.
#pragma once

#include "../common.h"
#include "kernels.h"

#include <hip/hip_runtime_api.h>

using Case = void(const uint64_t *numbers);
Case stress, queued, graph, steady, forever, cooperative, hang, launch_loop; // launches.cpp
Case peer, events;                                                           // copies.cpp
Case axpy, streams, rendezvous;                                              // lab.cpp
Case ranges;                                                                 // ranges.cpp
Case variants;                                                               // variants.cpp

inline hipStream_t new_stream()
{
    hipStream_t stream;
    CHECK(hipStreamCreate(&stream));
    return stream;
}

inline hipEvent_t new_event()
{
    hipEvent_t event;
    CHECK(hipEventCreate(&event));
    return event;
}

inline char *device_memory(size_t bytes)
{
    void *memory;
    CHECK(hipMalloc(&memory, bytes));
    return static_cast<char *>(memory);
}

inline char *pinned_memory(size_t bytes)
{
    void *memory;
    CHECK(hipHostMalloc(&memory, bytes, 0));
    memset(memory, 0, bytes);
    return static_cast<char *>(memory);
}

inline hipFunction_t load_function(const char *path, const char *name)
{
    hipModule_t module;
    hipFunction_t function;
    CHECK(hipModuleLoad(&module, path));
    CHECK(hipModuleGetFunction(&function, module, name));
    return function;
}

// Checks that every work-item ran once. The sum is in pinned memory, so it takes no copy to read.
class Tally {
public:
    explicit Tally(void *zeroed = pinned_memory(sizeof(uint64_t)))
        : values{static_cast<uint64_t *>(zeroed), 0}
    {
    }
    Tally(const Tally &) = delete;

    // The arguments for one launch, whose work-items are now expected.
    void **arguments(dim3 grid, dim3 block, uint64_t nanoseconds = 0)
    {
        expected += uint64_t{grid.x} * grid.y * grid.z * block.x * block.y * block.z;
        values.nanoseconds = nanoseconds;
        return pointers;
    }

    void launch(const void *kernel, dim3 grid, dim3 block, hipStream_t stream, uint64_t nanoseconds = 0)
    {
        CHECK(hipLaunchKernel(kernel, grid, block, arguments(grid, block, nanoseconds), 0, stream));
    }

    uint64_t verify(uint64_t repeats = 1) const
    {
        EXPECT(*values.sum == expected * repeats);
        return *values.sum;
    }

    kernel_arguments values;

private:
    void *pointers[2] = {&values.sum, &values.nanoseconds};
    uint64_t expected = 0;
};
