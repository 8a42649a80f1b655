/* Modules, libraries and functions. A module has whatever function it is asked for. */
#include "driver.h"

#include <unistd.h>

enum { DEFAULT_DURATION = 1000, LOAD_TIME = 5000 };

/* A CUlibrary is a module and a CUkernel a function. */
struct CUmod_st {
    bool is_ptx;
    CUfunction functions;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult load(CUmodule *out, const char *image)
{
    if (!out || !image)
        return CUDA_ERROR_INVALID_VALUE;
    CUmodule module = NEW(struct CUmod_st);
    module->is_ptx = strstr(image, ".entry");

    struct sim_record record = {.kind = SIM_MODULE_LOAD, .start = sim_now()};
    record.end = record.start + LOAD_TIME;
    sim_sleep_until(record.end);
    report_record(&record);
    return ANSWER(out, module);
}

static CUresult load_file(CUmodule *out, const char *path)
{
    return path && access(path, R_OK) == 0 ? load(out, "") : CUDA_ERROR_FILE_NOT_FOUND;
}

static CUresult unload(CUmodule module)
{
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    /* The names stay: undelivered records point at them. */
    for (CUfunction function = module->functions, next; function; function = next) {
        next = function->next;
        free(function);
    }
    free(module);
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *out, CUmodule module, const char *name)
{
    if (!out || !module || !name)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    CUfunction function = module->functions;
    while (function && !(function->name && !strcmp(function->name, name)))
        function = function->next;
    if (!function) {
        function = NEW(struct CUfunc_st);
        *function = (struct CUfunc_st){.name = allocated(strdup(name)),
                                       .duration = env_number("SIM_KERNEL_NS", DEFAULT_DURATION),
                                       .from_ptx = module->is_ptx,
                                       .next = module->functions};
        module->functions = function;
    }
    pthread_mutex_unlock(&lock);
    return ANSWER(out, function);
}

void simSetDuration(CUfunction function, uint64_t nanoseconds)
{
    function->duration = nanoseconds;
    function->from_ptx = false;
}

void simSetDurationRule(CUfunction function, uint64_t (*rule)(void **arguments))
{
    function->duration_rule = rule;
}

void simSetName(CUfunction function, const char *name)
{
    function->name = name;
    function->from_ptx = false;
}

void simSetBody(CUfunction function, void (*body)(void **arguments), const size_t *sizes, size_t count)
{
    function->body = body;
    function->parameter_sizes = sizes;
    function->parameter_count = count;
}

#if CUDA_VERSION >= 12040
static CUresult get_parameter(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    if (index >= function->parameter_count)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = *size = 0;
    for (size_t i = 0; i <= index; i++) {
        size_t end = *offset + *size;
        *size = function->parameter_sizes[i];
        *offset = (end + *size - 1) / *size * *size;
    }
    return CUDA_SUCCESS;
}

API(cuFuncGetParamInfo, (CUfunction function, size_t index, size_t *offset, size_t *size),
    (function, index, offset, size), get_parameter(function, index, offset, size))
API(cuKernelGetParamInfo, (CUkernel kernel, size_t index, size_t *offset, size_t *size),
    (kernel, index, offset, size), get_parameter((CUfunction)kernel, index, offset, size))
#endif

static int function_attribute(CUfunction_attribute attribute)
{
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return 1024;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return 80;
    default:
        return 0;
    }
}

#define WITH_FUNCTION(body) (function ? (body) : CUDA_ERROR_INVALID_HANDLE)

API(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function),
    (value, attribute, function), WITH_FUNCTION(ANSWER(value, function_attribute(attribute))))
/* No kernel runs, so these settings change nothing. */
API(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value),
    (function, attribute, value), WITH_FUNCTION(CUDA_SUCCESS))
API(cuFuncSetCacheConfig, (CUfunction function, CUfunc_cache config), (function, config),
    WITH_FUNCTION(CUDA_SUCCESS))
API(cuOccupancyMaxActiveBlocksPerMultiprocessor,
    (int *blocks, CUfunction function, int block_size, size_t shared_bytes),
    (blocks, function, block_size, shared_bytes), WITH_FUNCTION(ANSWER(blocks, 2)))

API(cuModuleLoad, (CUmodule *module, const char *path), (module, path), load_file(module, path))
API(cuModuleLoadData, (CUmodule *module, const void *image), (module, image), load(module, image))
API(cuModuleLoadDataEx,
    (CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values),
    (module, image, count, options, values), load(module, image))
API(cuModuleLoadFatBinary, (CUmodule *module, const void *image), (module, image),
    load(module, image))
API(cuModuleUnload, (CUmodule module), (module), unload(module))
API(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name),
    (function, module, name), get_function(function, module, name))

#define LIBRARY_LOADER(api, source_type, loader)                                                \
    DEVICE_API(api,                                                                             \
               (CUlibrary *library, source_type source, CUjit_option * jit_options,            \
                void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values, \
                unsigned count),                                                                \
               (library, source, jit_options, jit_values, jit_count, options, values, count),   \
               loader((CUmodule *)library, source))

LIBRARY_LOADER(cuLibraryLoadData, const void *, load)
LIBRARY_LOADER(cuLibraryLoadFromFile, const char *, load_file)
DEVICE_API(cuLibraryUnload, (CUlibrary library), (library), unload((CUmodule)library))
DEVICE_API(cuLibraryGetKernel, (CUkernel *kernel, CUlibrary library, const char *name),
           (kernel, library, name), get_function((CUfunction *)kernel, (CUmodule)library, name))
API(cuKernelGetFunction, (CUfunction *function, CUkernel kernel), (function, kernel),
    ANSWER(function, (CUfunction)kernel))
