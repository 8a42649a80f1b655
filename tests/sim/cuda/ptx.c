/* Stands in for running PTX: every kernel gets a plausible duration, and those of
 * tests/demo/src/kernels.ptx are computed on the CPU so that the demo's result holds. */
#include "driver.h"

#define ARGUMENT(type, index) (*(type *)arguments[index])

uint64_t ptx_duration(const struct sim_record *kernel, void **arguments)
{
    if (!strcmp(kernel->name, "_ZN4demo4spinEy"))
        return 1000 + ARGUMENT(uint64_t, 0);

    uint32_t hash = 0;
    for (const char *c = kernel->name; *c; c++)
        hash = hash * 31 + *c;
    uint64_t blocks = (uint64_t)kernel->grid[0] * kernel->grid[1] * kernel->grid[2];
    uint64_t typical = 20000 + blocks * (2000 + hash % 2000);
    /* Up to 6% of jitter keeps percentiles apart. */
    return typical + sim_now() % (typical / 16);
}

static void clamp(void **arguments)
{
    float *x = ARGUMENT(float *, 0);
    for (unsigned i = 0; i < ARGUMENT(unsigned, 1); i++)
        x[i] = x[i] < 0.5f ? 0.5f : x[i] > 1.5f ? 1.5f : x[i];
}

static void forward(void **arguments)
{
    float *y = ARGUMENT(float *, 0), *w = ARGUMENT(float *, 1), *x = ARGUMENT(float *, 2);
    for (unsigned i = 0; i < ARGUMENT(unsigned, 3); i++)
        y[i] = w[i] * x[i];
}

static void backward(void **arguments)
{
    float *g = ARGUMENT(float *, 0), *y = ARGUMENT(float *, 1), *x = ARGUMENT(float *, 2);
    for (unsigned i = 0; i < ARGUMENT(unsigned, 3); i++)
        g[i] += (y[i] - 3 * x[i]) * x[i];
}

static void update(void **arguments)
{
    float *w = ARGUMENT(float *, 0), *g = ARGUMENT(float *, 1);
    for (unsigned i = 0; i < ARGUMENT(unsigned, 2); i++)
        w[i] -= 0.25f * g[i];
}

void ptx_run(const char *name, void **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void **arguments);
    } kernels[] = {
        {"_ZN4demo5clampEPfj", clamp},
        {"_ZN4demo7forwardEPfPKfS2_j", forward},
        {"_ZN4demo8backwardEPfPKfS2_j", backward},
        {"_ZN4demo6updateEPfPKfj", update},
    };
    for (size_t i = 0; i < LENGTH(kernels); i++)
        if (!strcmp(name, kernels[i].name))
            kernels[i].run(arguments);
}
