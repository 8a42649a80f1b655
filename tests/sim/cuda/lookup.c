/* Names: of entry points and of errors. */
#include "driver.h"

#include <dlfcn.h>

/* A _v2 with other arguments than the original goes only to callers that are new enough. */
static const struct {
    const char *name;
    int since;
} late_revisions[] = {
    {"cuGetProcAddress", 12000},
    {"cuCtxSynchronize", 13000},
    {"cuLaunchHostFunc", 13020},
};

static bool knows_v2(const char *name, int version)
{
    for (size_t i = 0; i < LENGTH(late_revisions); i++)
        if (!strcmp(name, late_revisions[i].name))
            return version >= late_revisions[i].since;
    return true;
}

static void *find_export(const char *name, int version, bool per_thread)
{
    static const char *const suffixes[] = {"_v2_ptsz", "_v2_ptds", "_v2", "_ptsz", "_ptds", ""};
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *address = NULL;
    for (size_t i = 0; i < LENGTH(suffixes) && !address; i++) {
        if ((strstr(suffixes[i], "_pt") && !per_thread) ||
            (strstr(suffixes[i], "_v2") && !knows_v2(name, version)))
            continue;
        char symbol[128];
        snprintf(symbol, sizeof symbol, "%s%s", name, suffixes[i]);
        address = dlsym(self, symbol);
    }
    dlclose(self);
    return address;
}

static CUresult resolve(const char *name, void **address, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *found)
{
    if (!name || !address)
        return CUDA_ERROR_INVALID_VALUE;
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *address = strncmp(name, "cu", 2) ? NULL : find_export(name, version, per_thread);
    if (found)
        *found = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

EARLY_API(cuGetProcAddress, (const char *name, void **address, int version, cuuint64_t flags),
          (name, address, version, flags), resolve(name, address, version, flags, NULL))
EARLY_API(cuGetProcAddress_v2,
          (const char *name, void **address, int version, cuuint64_t flags,
           CUdriverProcAddressQueryResult *found),
          (name, address, version, flags, found), resolve(name, address, version, flags, found))

static CUresult name_error(CUresult error, const char **text)
{
    switch ((int)error) {
#define NAME(suffix)    \
    case CUDA_##suffix: \
        return ANSWER(text, "CUDA_" #suffix);
        NAME(SUCCESS)
        NAME(ERROR_INVALID_VALUE)
        NAME(ERROR_OUT_OF_MEMORY)
        NAME(ERROR_NOT_INITIALIZED)
        NAME(ERROR_NO_DEVICE)
        NAME(ERROR_INVALID_DEVICE)
        NAME(ERROR_INVALID_CONTEXT)
        NAME(ERROR_FILE_NOT_FOUND)
        NAME(ERROR_INVALID_HANDLE)
        NAME(ERROR_ILLEGAL_STATE)
        NAME(ERROR_NOT_FOUND)
        NAME(ERROR_NOT_READY)
        NAME(ERROR_NOT_SUPPORTED)
        NAME(ERROR_STREAM_CAPTURE_UNSUPPORTED)
    }
    if (text)
        *text = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

EARLY_API(cuGetErrorName, (CUresult error, const char **text), (error, text),
          name_error(error, text))
EARLY_API(cuGetErrorString, (CUresult error, const char **text), (error, text),
          name_error(error, text))
