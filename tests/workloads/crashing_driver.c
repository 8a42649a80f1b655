/* A libcuda that crashes whatever loads it. */
#include <signal.h>

__attribute__((constructor)) static void crash(void)
{
    raise(SIGKILL);
}
