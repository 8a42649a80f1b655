/* The kernels that nvcc's generated code registers and launches. Each is known by the address of
 * its host stub, and becomes a CUfunction of the same name at its first use. */
#include "runtime.h"

#define UNUSED __attribute__((unused))

enum {
    BUCKETS = 1 << 13,
    MAX_NESTED_LAUNCHES = 8,
    /* Leaves a client of CUPTI the time to take in a name of several kilobytes at each launch. */
    PAUSE_BETWEEN_NAMES = 200000,
};

/* The device code of one source file. It is loaded when one of its kernels is first used. */
struct binary {
    CUlibrary library;
};

struct kernel {
    struct binary *binary;
    const void *stub;
    const char *name;
    CUfunction _Atomic function;
    struct kernel *next;
};

/* What stands between <<< and >>>. */
struct configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

/* Entries are only ever added, so readers need no lock. */
static struct kernel *_Atomic buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A stack, because a launch's arguments may launch kernels themselves. */
static __thread struct configuration configurations[MAX_NESTED_LAUNCHES];
static __thread size_t depth;

static size_t bucket_of(const void *stub)
{
    return (uintptr_t)stub / 16 % BUCKETS;
}

/* The kernel of torch.cuda._sleep() takes a number of cycles. */
static uint64_t spin_duration(void **arguments)
{
    int64_t cycles = *(int64_t *)arguments[0];
    uint64_t asked = cycles > 0 ? cycles * 1e6 / SIM_CLOCK_KHZ : 0;
    return env_number("SIM_SPIN_NS", asked);
}

/* Null if the driver cannot be used. */
static CUfunction load(struct binary *binary, const char *name)
{
    if (!binary->library)
        cuLibraryLoadData(&binary->library, "", NULL, NULL, 0, NULL, NULL, 0);
    CUkernel kernel;
    if (cuLibraryGetKernel(&kernel, binary->library, name) != CUDA_SUCCESS)
        return NULL;
    CUfunction function = (CUfunction)kernel;
    simSetDuration(function, framework_kernel_ns());
    if (strstr(name, "11spin_kernelEl"))
        simSetDurationRule(function, spin_duration);
    return function;
}

CUfunction function_of(const void *stub)
{
    struct kernel *kernel = stub ? buckets[bucket_of(stub)] : NULL;
    while (kernel && kernel->stub != stub)
        kernel = kernel->next;
    if (!kernel)
        return (CUfunction)stub;
    if (!kernel->function) {
        pthread_mutex_lock(&lock);
        if (!kernel->function)
            kernel->function = load(kernel->binary, kernel->name);
        pthread_mutex_unlock(&lock);
    }
    return kernel->function;
}

void simLaunchEveryKernel(void)
{
    const dim3 one = {1, 1, 1};
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        for (struct kernel *kernel = buckets[bucket]; kernel; kernel = kernel->next) {
            cudaLaunchKernel(kernel->stub, one, one, NULL, 0, NULL);
            sim_sleep_until(sim_now() + PAUSE_BETWEEN_NAMES);
        }
}

/* The rest is what the toolkit's crt/host_runtime.h and crt/device_functions.h declare. */

void __cudaRegisterFunction(void **binary, const char *stub, UNUSED char *device_function,
                            const char *name)
{
    struct kernel *kernel = NEW(struct kernel);
    kernel->binary = (struct binary *)binary;
    kernel->stub = stub;
    kernel->name = name;
    pthread_mutex_lock(&lock);
    kernel->next = buckets[bucket_of(stub)];
    buckets[bucket_of(stub)] = kernel;
    pthread_mutex_unlock(&lock);
}

void **__cudaRegisterFatBinary(UNUSED void *image)
{
    return (void **)NEW(struct binary);
}

/* Binaries stay for good, and their variables are never used. */
void __cudaRegisterFatBinaryEnd(UNUSED void **binary)
{
}

void __cudaUnregisterFatBinary(UNUSED void **binary)
{
}

void __cudaRegisterVar(UNUSED void **binary)
{
}

char __cudaInitModule(UNUSED void **binary)
{
    return true;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
{
    if (depth == MAX_NESTED_LAUNCHES)
        return remember(cudaErrorInvalidConfiguration);
    configurations[depth++] = (struct configuration){grid, block, shared_bytes, stream};
    return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       cudaStream_t *stream)
{
    if (depth == 0)
        return remember(cudaErrorMissingConfiguration);
    const struct configuration *top = &configurations[--depth];
    *grid = top->grid;
    *block = top->block;
    *shared_bytes = top->shared_bytes;
    *stream = top->stream;
    return cudaSuccess;
}

/* The stub serves as the kernel's handle. */
cudaError_t __cudaGetKernel(const void **handle, const void *stub)
{
    *handle = stub;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *handle, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}
