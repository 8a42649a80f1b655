/* A library to preload. While the file that FAILING_THREAD names holds a thread's name, the clock
 * fails on that thread. Rust's standard library answers that with a panic. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int must_fail(void)
{
    const char *path = getenv("FAILING_THREAD");
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return 0;
    char wanted[17] = "", own[17] = "";
    ssize_t length = read(file, wanted, sizeof wanted - 1);
    close(file);
    prctl(PR_GET_NAME, own);
    return length > 0 && !strcmp(wanted, own);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (must_fail()) {
        errno = EINVAL;
        return -1;
    }
    return syscall(SYS_clock_gettime, clock, time);
}
