/* signals
 *
 * Prints "ready", then the number of each SIGHUP, SIGINT, SIGUSR1 or SIGTERM that it gets. Exits
 * with 3 after SIGTERM. Needs no NVIDIA header. */
#include <signal.h>
#include <stdio.h>

int main(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGHUP);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (int signal = 0; signal != SIGTERM && !sigwait(&set, &signal);)
        printf("%d\n", signal);
    return 3;
}
