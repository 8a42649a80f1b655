/* ranks title|late|plain RANKS [stay]
 *
 * A launcher that starts the driver's library and does no work, and its workers, of which the third is slow.
 *
 *   plain   each worker is started with its RANK
 *   title   the same, but it then writes a title over its arguments and variables, as setproctitle does
 *   late    each inherits RANK=0, and sets its own once it has started its GPU
 *
 * With `stay`, each worker prints its pid and works on until stdin closes. */
#include "common.h"

#include <poll.h>
#include <sys/wait.h>

extern char **environ;

static void set_number(const char *name, unsigned value)
{
    char text[16];
    snprintf(text, sizeof text, "%u", value);
    CHECK(setenv(name, text, 1));
}

static void set_title(char **argv, unsigned rank)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char *end = strchr(environ[count - 1], 0);
    for (size_t i = 0; i < count; i++)
        environ[i] = strdup(environ[i]);
    memset(argv[0], 0, end - argv[0]);
    snprintf(argv[0], end - argv[0], "engine::worker_%u of a server with a title longer than its arguments", rank);
}

static void work(unsigned rank, bool stays)
{
    CUmodule module = load_module();
    CUstream stream = new_stream();
    CUfunction compute = function_in(module, "compute");
    CUfunction reduce = function_in(module, "ncclDevKernel_AllReduce_Sum_f32_RING_LL");
    simSetDuration(compute, (rank == 2 ? 9 : 5) * MILLISECOND);
    simSetDuration(reduce, (rank == 2 ? 1 : 5) * MILLISECOND);
    if (stays) {
        printf("%d\n", getpid());
        fflush(stdout);
    }
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    for (int step = 0; step < 40 || (stays && !poll(&input, 1, 0)); step++) {
        launch(compute, 1, 1, stream);
        launch(reduce, 1, 1, stream);
        CHECK(cuStreamSynchronize(stream));
    }
}

static void be_worker(char **argv, unsigned rank, bool stays)
{
    bool is_late = !strcmp(argv[1], "late");
    if (!strcmp(argv[1], "title"))
        set_title(argv, rank);
    use_device(rank);
    if (is_late)
        set_number("RANK", rank);
    work(rank, stays);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        usage("ranks title|late|plain RANKS [stay]");
    if (getenv("WORKER")) {
        be_worker(argv, number(getenv("WORKER")), argc > 3);
        return 0;
    }
    unsigned ranks = number(argv[2]);
    CHECK(cuInit(0));
    for (unsigned rank = 0; rank < ranks; rank++) {
        if (fork())
            continue;
        set_number("WORKER", rank);
        set_number("WORLD_SIZE", ranks);
        set_number("RANK", strcmp(argv[1], "late") ? rank : 0);
        execv("/proc/self/exe", argv);
        _exit(1);
    }
    int status, failed = 0;
    while (wait(&status) > 0)
        failed |= status;
    return failed != 0;
}
