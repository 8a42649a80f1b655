/* lab CASE NUMBER
 *
 *   axpy VARIANT   the kernel of axpy.h, in each way to launch one, after a kernel called tick
 *   types SEED     a kernel with an array of random bits for each type; a seed other than 0 changes some
 *   streams COUNT  that many kernels of 20 ms over four streams
 *   hang SECONDS   axpy, and then a sleep */
#include "axpy.h"
#include "common.h"

enum { TYPES = 12, ARRAY_BYTES = 1 << 16 };

static CUmodule module;

static void axpy_body(void **arguments)
{
    axpy_run(*(float **)arguments[0], *(float **)arguments[1], *(float *)arguments[2], *(int *)arguments[3]);
}

static void axpy(uint64_t variant)
{
    static float pool[AXPY_POOL];
    axpy_prepare(pool, variant);
    CUdeviceptr device;
    CHECK(cuMemAlloc_v2(&device, sizeof pool));
    CHECK(cuMemcpyHtoD_v2(device, pool, sizeof pool));
    float *y = (float *)device + AXPY_Y, *x = y + AXPY_LENGTH, a = AXPY_FACTOR;
    int n = AXPY_LENGTH;
    void *arguments[] = {&y, &x, &a, &n};
    CUfunction kernel = function_in(module, getenv("KERNEL") ?: "_Z4axpyPfPKffi");
    simSetBody(kernel, axpy_body, (const size_t[]){8, 8, 4, 4}, 4);
    simSetDuration(kernel, (variant == AXPY_FASTER ? 20 : 40) * MILLISECOND);
    CUstream stream = new_stream();
    launch(function_in(module, "tick"), 1, 1, stream);
    CHECK(cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, stream, arguments, NULL));
    CHECK(cuLaunchKernelEx(&(CUlaunchConfig){8, 1, 1, 128, 1, 1, 0, stream, NULL, 0}, kernel, arguments, NULL));
    CHECK(cuLaunchCooperativeKernel_ptsz(kernel, 8, 1, 1, 128, 1, 1, 0, NULL, arguments));
}

static uint64_t seed;

static void types_body(void **arguments)
{
    unsigned bits = 1, changes = seed;
    for (int type = 0; type < TYPES; type++) {
        unsigned char *array = *(unsigned char **)arguments[type];
        for (int i = 0; i < ARRAY_BYTES; i++)
            array[i] = rand_r(&bits) ^ (seed && rand_r(&changes) % 16 == 0 ? 1 << rand_r(&changes) % 8 : 0);
        /* An infinity in f16 and in bf16, which a seed turns around. */
        ((uint16_t *)array)[0] = 0x7c00 | (seed ? 0x8000 : 0);
        ((uint16_t *)array)[1] = 0x7f80;
    }
}

static void types(void)
{
    static size_t sizes[TYPES];
    CUdeviceptr arrays[TYPES];
    void *arguments[TYPES];
    for (int type = 0; type < TYPES; type++) {
        CHECK(cuMemAlloc_v2(arguments[type] = &arrays[type], ARRAY_BYTES));
        sizes[type] = sizeof(CUdeviceptr);
    }
    CUfunction kernel = function_in(module, "_Z5typesPdPfP6__halfP13__nv_bfloat16PaPsPiPlPhPtPjPm");
    simSetBody(kernel, types_body, sizes, TYPES);
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
}

static void streams(uint64_t count)
{
    CUstream all[] = {new_stream(), new_stream(), new_stream(), new_stream()};
    CUfunction kernel = function_in(module, "spin");
    simSetDuration(kernel, 20 * MILLISECOND);
    for (uint64_t i = 0; i < count; i++)
        launch(kernel, 1, 1, all[i % 4]);
}

int main(int argc, char **argv)
{
    const char *name = argc == 3 ? argv[1] : "";
    use_device(0);
    module = load_module();
    if (!strcmp(name, "axpy")) {
        axpy(number(argv[2]));
    } else if (!strcmp(name, "types")) {
        seed = number(argv[2]);
        types();
    } else if (!strcmp(name, "streams")) {
        streams(number(argv[2]));
    } else if (!strcmp(name, "hang")) {
        axpy(AXPY_REFERENCE);
        sleep(number(argv[2]));
    } else {
        usage("lab axpy|types|streams|hang NUMBER");
    }
    CHECK(cuCtxSynchronize());
}
