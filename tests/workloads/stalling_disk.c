/* A library to preload. While the file that DISK_STALL names exists, a sync does not return. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file)
{
    while (!access(getenv("DISK_STALL"), F_OK))
        usleep(10000);
    return syscall(SYS_fdatasync, file);
}
