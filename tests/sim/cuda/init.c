/* The life of the driver in a process: cuInit and injection, fork, exit. */
#include "driver.h"

#include <dlfcn.h>
#include <execinfo.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_bool ready, forked, exiting;
static __thread bool injecting;

static void note_fork(void)
{
    forked = true;
}

static void note_exit(void)
{
    exiting = true;
}

/* Exit handlers run newest first, so this one precedes those that a tool has registered so far. */
void watch_for_exit(void)
{
    atexit(note_exit);
}

bool exit_has_begun(void)
{
    if (exiting)
        return true;
    /* A handler that is newer than ours still has exit() on its stack. */
    void *frames[64];
    int depth = backtrace(frames, LENGTH(frames));
    for (int i = 0; i < depth; i++) {
        Dl_info info;
        if (dladdr((char *)frames[i] - 1, &info) && info.dli_sname &&
            !strcmp(info.dli_sname, "exit"))
            return true;
    }
    return false;
}

bool in_forked_child(void)
{
    return forked;
}

CUresult need_driver(void)
{
    return ready && !forked ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static void inject(void)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    if (initialize)
        initialize();
}

static void start_driver(void)
{
    pthread_atfork(NULL, NULL, note_fork);
    find_devices();
    injecting = true;
    inject();
    injecting = false;
    watch_for_exit();
    ready = device_count() > 0;
}

static CUresult initialize(unsigned flags)
{
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (injecting || forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    pthread_once(&once, start_driver);
    return ready ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

EARLY_API(cuInit, (unsigned flags), (flags), initialize(flags))
EARLY_API(cuDriverGetVersion, (int *version), (version), ANSWER(version, CUDA_VERSION))
