/* Rules that hold for every CUPTI function, fault injection, and the functions without state. */
#include "tool.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdarg.h>
#include <unistd.h>

__thread enum callback inside;
const struct sim_driver *driver;

static _Atomic enum interface chosen = EITHER;
static bool forked;
static uint64_t process_seed;
static char failing_function[128];
static unsigned failure = CUPTI_ERROR_UNKNOWN;

static void note_fork(void)
{
    forked = true;
}

__attribute__((constructor)) static void read_environment(void)
{
    pthread_atfork(NULL, NULL, note_fork);
    process_seed = env_number("SIM_SEED", sim_now() ^ getpid());
    const char *fail = getenv("SIM_FAIL");
    if (fail)
        sscanf(fail, "%127[^:]:%u", failing_function, &failure);
}

void breach(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "sim: breach: %s (SIM_SEED=%lu)\n", message, process_seed);
    abort();
}

/* Kineto, PyTorch's profiler, sets its clock and an attribute late, forces flushes and finalises.
 * NVIDIA's library lets it, so those rules bind every caller but libtorch. */
bool called_by_kineto(void)
{
    void *frames[16];
    int depth = backtrace(frames, LENGTH(frames));
    Dl_info own, caller;
    if (!dladdr(&process_seed, &own))
        return false;
    for (int i = 0; i < depth; i++) {
        if (!dladdr(frames[i], &caller))
            return false;
        if (caller.dli_fbase != own.dli_fbase)
            return strstr(caller.dli_fname, "libtorch_cpu.so") != NULL;
    }
    return false;
}

uint64_t seed(void)
{
    return process_seed;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

void forbid_under_v2(const char *function)
{
    if (chosen == V2)
        breach("%s belongs to the classic interface, but this process uses v2", function);
}

bool uses_v2(void)
{
    return chosen == V2;
}

CUptiResult admit(const char *function, enum interface interface)
{
    if (forked)
        breach("%s called in a forked child", function);
    if (*failing_function && !strcmp(function, failing_function))
        return failure;
    if (interface == EITHER)
        return CUPTI_SUCCESS;

    if (interface == CLASSIC)
        forbid_under_v2(function);
    else if (chosen == CLASSIC && !has_restarted)
        breach("%s belongs to v2, but this process uses the classic interface", function);
    if (chosen != interface)
        chosen = interface;
    return connect_driver();
}

static void find_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    driver = library ? dlsym(library, "simDriver") : NULL;
    if (driver)
        driver->attach(&tool);
}

CUptiResult connect_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver);
    return driver ? CUPTI_SUCCESS : CUPTI_ERROR_NOT_INITIALIZED;
}

CUptiResult cuptiFinalize(void)
{
    if (!called_by_kineto() && !env_number("SIM_MAY_FINALIZE", 0))
        breach("cuptiFinalize races other threads and leaves CUPTI unusable; unsubscribe instead");
    end_session(true);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
    BEGIN(EITHER);
    if (!version)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *version = env_number("SIM_VERSION", CUPTI_API_VERSION);
    return CUPTI_SUCCESS;
}
