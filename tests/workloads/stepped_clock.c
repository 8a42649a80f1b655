/* A library to preload, which lets a program step the wall clock for itself alone.
 * CLOCK_STEP gives the seconds to start with. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

_Atomic long clock_step_seconds;

__attribute__((constructor)) static void first_step(void)
{
    if (getenv("CLOCK_STEP"))
        clock_step_seconds = atol(getenv("CLOCK_STEP"));
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = syscall(SYS_clock_gettime, clock, time);
    if (!result && clock == CLOCK_REALTIME)
        time->tv_sec += clock_step_seconds;
    return result;
}
