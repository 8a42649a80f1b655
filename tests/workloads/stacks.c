/* stacks
 *
 * Launches from known chains of calls and exits at once. Build it with frame pointers and without
 * inlining. Each kernel is named after the function that launches it. */
#include "common.h"

static CUmodule module;
static CUstream stream;

#define LAUNCH() \
    CHECK(cuLaunchKernel(function_in(module, __func__), 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL))

static void matmul(void) __asm__("_ZN5model6matmulEv");
static void matmul(void)
{
    LAUNCH();
}

static void forward(void)
{
    for (int i = 0; i < 3; i++)
        matmul();
}

static void backward(void)
{
    matmul();
}

static void clear(CUdeviceptr memory)
{
    CHECK(cuMemsetD8Async(memory, 0, 64, stream));
}

static void recursive(int depth)
{
    if (depth)
        recursive(depth - 1);
    else
        LAUNCH();
}

static void beneath(void)
{
    LAUNCH();
}

/* Calls its argument with other data in the frame pointer's register, as optimised code does. */
void frameless(void (*)(void));
__asm__(".pushsection .text\n"
        ".type frameless, @function\n"
        "frameless: push %rbp; mov $7, %ebp; call *%rdi; pop %rbp; ret\n"
        ".size frameless, . - frameless\n"
        ".popsection");

int main(void)
{
    use_device(0);
    module = load_module();
    stream = new_stream();
    CUdeviceptr memory;
    CHECK(cuMemAlloc_v2(&memory, 64));
    forward();
    backward();
    clear(memory);
    recursive(200);
    frameless(beneath);
    CHECK(cuStreamSynchronize(stream));
}
