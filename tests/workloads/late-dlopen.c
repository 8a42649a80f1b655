/* late-dlopen N [probed]
 *
 * Does not link libcuda. Opens it after 200 ms, waits for a probe if told to and 1 s more, then
 * goes through cuGetProcAddress pointers for one allocation of 4096 bytes, N launches of the kernel "late"
 * (grid_x from 1) and one cuCtxSynchronize. Prints nothing. */
#include "common.h"

#include <dlfcn.h>

static typeof(cuGetProcAddress_v2) *get_address;

static void *resolve(const char *name)
{
    void *address;
    CHECK(get_address(name, &address, 12000, CU_GET_PROC_ADDRESS_DEFAULT, NULL));
    return address;
}

#define RESOLVED(name, revision) ((typeof(name##revision) *)resolve(#name))

int main(int argc, char **argv)
{
    if (argc < 2)
        usage("late-dlopen N [probed]");
    uint64_t launches = number(argv[1]);

    sleep_for(200 * MILLISECOND);
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    /* How soon that is, is the benchmark's business. A probe is an int3. */
    const volatile unsigned char *entry = dlsym(library, "cuLaunchKernel");
    for (int waited = 0; argc > 2 && waited < 6000 && *entry != 0xcc; waited++)
        sleep_for(10 * MILLISECOND);
    sleep_for(SECOND);
    get_address = dlsym(library, "cuGetProcAddress_v2");

    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr memory;
    CHECK(RESOLVED(cuInit, )(0));
    CHECK(RESOLVED(cuDevicePrimaryCtxRetain, )(&context, 0));
    CHECK(RESOLVED(cuCtxSetCurrent, )(context));
    CHECK(RESOLVED(cuModuleLoadData, )(&module, "simulated image"));
    CHECK(RESOLVED(cuModuleGetFunction, )(&kernel, module, "late"));
    CHECK(RESOLVED(cuMemAlloc, _v2)(&memory, 4096));

    typeof(cuLaunchKernel) *launch_kernel = RESOLVED(cuLaunchKernel, );
    for (uint64_t i = 1; i <= launches; i++)
        CHECK(launch_kernel(kernel, i, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL));
    CHECK(RESOLVED(cuCtxSynchronize, )());
}
