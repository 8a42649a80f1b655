// Work within ROCTx ranges. The library must be preloaded.
#include "program.h"

#include <dlfcn.h>

template <class Function> static Function *roctx(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    EXPECT(function != nullptr);
    return reinterpret_cast<Function *>(function);
}

// grid_x tells the launches apart.
void ranges(const uint64_t *)
{
    auto push = roctx<int(const char *)>("roctxRangePushA");
    auto pop = roctx<int()>("roctxRangePop");
    Tally tally;
    hipStream_t stream = new_stream();
    char *memory = device_memory(4096);

    tally.launch(kernels::node, 1, 1, stream);
    EXPECT(push("step") == 0);
    tally.launch(kernels::node, 2, 1, stream);
    EXPECT(push("layer") == 1);
    tally.launch(kernels::node, 3, 1, stream);
    CHECK(hipMemsetAsync(memory, 0, 4096, stream));
    pop();
    tally.launch(kernels::node, 4, 1, stream);
    pop();
    uint64_t id = roctx<uint64_t(const char *)>("roctxRangeStartA")("started");
    tally.launch(kernels::node, 5, 1, stream);
    roctx<void(uint64_t)>("roctxRangeStop")(id);
    tally.launch(kernels::node, 6, 1, stream);
    CHECK(hipStreamSynchronize(stream));
    tally.verify();
}
