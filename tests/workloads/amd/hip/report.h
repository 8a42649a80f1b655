// One JSON line for each call of the `variants` case: the truth that a test compares rows with.
#pragma once

#include "program.h"

#include <dlfcn.h>
#include <string>

class Report {
public:
    explicit Report(const char *api) : api(api) {}

    Report &on(hipStream_t handle) { return set(stream, std::to_string(uintptr_t(handle))); }
    Report &of(size_t count) { return set(bytes, std::to_string(count)); }
    Report &at(const void *pointer) { return set(address, std::to_string(uintptr_t(pointer))); }
    Report &shaped(dim3 blocks, dim3 threads) { return set(grid, list(blocks)).set(block, list(threads)); }

    void returned(hipError_t result, hipError_t expected = hipSuccess) const
    {
        printf("{\"api\":\"%s\",\"stream_handle\":%s,\"bytes\":%s,\"address\":%s,\"result\":%d,"
               "\"grid\":%s,\"block\":%s}\n",
               api, stream.c_str(), bytes.c_str(), address.c_str(), result, grid.c_str(), block.c_str());
        expect(result == expected, api);
    }

private:
    Report &set(std::string &field, std::string value)
    {
        field = value;
        return *this;
    }

    static std::string list(dim3 size)
    {
        return "[" + std::to_string(size.x) + "," + std::to_string(size.y) + "," + std::to_string(size.z) +
               "]";
    }

    const char *api;
    std::string stream = "null", bytes = "null", address = "null", grid = "null", block = "null";
};

// The export called `name`, or null if this release lacks it. The headers are older than the library.
template <typename Function> Function *exported(const char *name)
{
    return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
}

void launch_variants(hipStream_t stream, Tally &tally); // variant_launches.cpp
