// Every spelling of a launch, each with a grid and a block of its own.
#include "report.h"

namespace {

using Launch = hipError_t(const void *, dim3, dim3, void **, size_t, hipStream_t);
using ModuleLaunch = hipError_t(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                unsigned, hipStream_t, void **);
// The Hcc forms lack the last parameter and ignore it.
using WorkItemLaunch = hipError_t(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                  size_t, hipStream_t, void **, void **, hipEvent_t, hipEvent_t, unsigned);

// hipLaunchConfig_t and HIP_LAUNCH_CONFIG of HIP 7, which differ in the width of one field.
template <typename Size> struct LaunchConfig {
    dim3 grid, block;
    Size shared_bytes;
    hipStream_t stream;
    void *attributes;
    unsigned attribute_count;
};

class Launcher {
public:
    Launcher(hipStream_t stream, Tally &tally) : stream(stream), tally(tally) {}

    void by_host_address()
    {
        next();
        report("hipLaunchKernel", hipLaunchKernel(kernels::scaled, grid, block, arguments, 0, stream));
        next();
        report("hipLaunchKernel_spt",
               exported<Launch>("hipLaunchKernel_spt")(kernels::tick, grid, block, arguments, 0, stream));
        next();
        report("hipExtLaunchKernel", hipExtLaunchKernel(kernels::tick, grid, block, arguments, 0, stream,
                                                        new_event(), new_event(), 0));
        next();
        CHECK(hipConfigureCall(grid, block, 0, stream));
        CHECK(hipSetupArgument(&tally.values, sizeof tally.values, 0));
        report("hipLaunchByPtr", hipLaunchByPtr(kernels::tick));
    }

    void by_function()
    {
        next();
        report("hipModuleLaunchKernel",
               hipModuleLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream,
                                     arguments, nullptr));
        for (const char *api : {
                 "hipExtModuleLaunchKernel",
                 "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_"
                 "tS6_j",
                 "hipHccModuleLaunchKernel",
                 "_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_"
                 "tS6_",
             }) {
            if (auto launch = exported<WorkItemLaunch>(api)) {
                next();
                report(api, launch(function, grid.x * block.x, grid.y * block.y, grid.z * block.z, block.x,
                                   block.y, block.z, 0, stream, arguments, nullptr, nullptr, nullptr, 0));
            }
        }
    }

    void by_configuration()
    {
        using Runtime = hipError_t(const LaunchConfig<size_t> *, const void *, void **);
        if (auto launch = exported<Runtime>("hipLaunchKernelExC")) {
            next();
            LaunchConfig<size_t> config = {grid, block, 0, stream, nullptr, 0};
            report("hipLaunchKernelExC", launch(&config, kernels::tick, arguments));
        }
        using Driver = hipError_t(const LaunchConfig<unsigned> *, hipFunction_t, void **, void **);
        if (auto launch = exported<Driver>("hipDrvLaunchKernelEx")) {
            next();
            LaunchConfig<unsigned> config = {grid, block, 0, stream, nullptr, 0};
            report("hipDrvLaunchKernelEx", launch(&config, function, arguments, nullptr));
        }
    }

    void in_graphs()
    {
        for (const char *api : {"hipGraphLaunch", "hipGraphLaunch_spt"}) {
            next();
            hipKernelNodeParams kernel = {block, nullptr,   const_cast<void *>(kernels::node),
                                          grid,  arguments, 0};
            hipGraph_t graph;
            hipGraphNode_t node;
            hipGraphExec_t executable;
            CHECK(hipGraphCreate(&graph, 0));
            CHECK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
            CHECK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
            Report(api).on(stream).returned(exported<decltype(hipGraphLaunch)>(api)(executable, stream));
        }
    }

    // All blocks of a cooperative launch must fit on the GPU at once, so these grids are small.
    void cooperatively()
    {
        shape(dim3(2, 3), 5);
        report("hipLaunchCooperativeKernel",
               hipLaunchCooperativeKernel(kernels::together, grid, block, arguments, 0, stream));
        shape(dim3(3, 2), 7);
        const char *api = "hipLaunchCooperativeKernel_spt";
        report(api, exported<Launch>(api)(kernels::together, grid, block, arguments, 0, stream));
        shape(dim3(5, 2), 11);
        api = "hipModuleLaunchCooperativeKernel";
        report(api, exported<ModuleLaunch>(api)(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                                0, stream, arguments));
    }

private:
    void shape(dim3 blocks, dim3 threads)
    {
        grid = blocks;
        block = threads;
        arguments = tally.arguments(grid, block);
    }

    void next()
    {
        static const unsigned PRIMES[] = {11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61};
        EXPECT(launches + 1 < LENGTH(PRIMES));
        shape(dim3(PRIMES[launches + 1], 7, 5), dim3(PRIMES[launches], 3, 2));
        launches++;
    }

    void report(const char *api, hipError_t result)
    {
        Report(api).on(stream).shaped(grid, block).returned(result);
    }

    hipStream_t stream;
    Tally &tally;
    hipFunction_t function = load_function(CODE_OBJECTS "/loaded.hsaco", "loaded");
    unsigned launches = 0;
    dim3 grid, block;
    void **arguments = nullptr;
};

} // namespace

void launch_variants(hipStream_t stream, Tally &tally)
{
    Launcher launcher(stream, tally);
    launcher.by_host_address();
    launcher.by_function();
    launcher.by_configuration();
    launcher.in_graphs();
    launcher.cooperatively();
}
