/* A library to preload, which lets a program step the wall clock for itself alone. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

_Atomic long clock_step_seconds;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = syscall(SYS_clock_gettime, clock, time);
    if (!result && clock == CLOCK_REALTIME)
        time->tv_sec += clock_step_seconds;
    return result;
}
