/* scenario NAME [ARGUMENT]
 *
 * Small cases, each described above its function. Unless it says otherwise, a case prints nothing
 * and its kernels are named "scenario", with grid_x counting from 1. */
#include "common.h"

#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

static CUcontext context;
static CUmodule module;
static CUfunction kernel;
static CUstream stream;

static void start(void)
{
    context = use_device(0);
    module = load_module();
    kernel = function_in(module, "scenario");
    stream = new_stream();
}

static void launch_ten(CUfunction function)
{
    for (unsigned i = 1; i <= 10; i++)
        launch(function, i, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

static atomic_bool stop;
static unsigned busy_launches;

/* Launches about 5,000 kernels a second on a stream of its own until told to stop. */
static void *keep_busy(__attribute__((unused)) void *unused)
{
    CHECK(cuCtxSetCurrent(context));
    CUstream own = new_stream();
    while (!stop) {
        launch(kernel, ++busy_launches, 1, own);
        usleep(150);
    }
    CHECK(cuStreamSynchronize(own));
    return NULL;
}

static void stop_busy(pthread_t thread)
{
    stop = true;
    pthread_join(thread, NULL);
    printf("%u\n", busy_launches);
}

/* Waits in cuStreamSynchronize for the kernel "long", of MS milliseconds, while another thread
 * keeps a second stream busy. Prints the number of short kernels. */
static void long_kernel(const char *milliseconds)
{
    start();
    CUfunction slow = function_in(module, "long");
    simSetDuration(slow, number(milliseconds) * MILLISECOND);
    pthread_t busy = spawn(keep_busy, NULL);
    launch(slow, 1, 1, stream);
    CHECK(cuStreamSynchronize(stream));
    stop_busy(busy);
}

/* Allocates 1 MiB, runs 10 kernels, prints "ready", and waits for a line on stdin. Then it waits in
 * cuStreamSynchronize for the kernel "hung", of MS milliseconds, with nothing else going on. */
static void hang(const char *milliseconds)
{
    start();
    CUdeviceptr memory;
    CHECK(cuMemAlloc_v2(&memory, 1 << 20));
    launch_ten(kernel);
    CUfunction hung = function_in(module, "hung");
    simSetDuration(hung, number(milliseconds) * 1000000);
    puts("ready");
    fflush(stdout);
    getchar();
    /* CUPTI would hold the finished kernels back together with the hung one. */
    sleep_for(300000000);
    launch(hung, 1, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

/* Forks N children, which call exit(), while another thread launches. Fails unless every child
 * exits with 0. Prints the number of launches. */
static void forks(const char *count)
{
    start();
    pthread_t busy = spawn(keep_busy, NULL);
    for (uint64_t left = number(count); left; left--) {
        pid_t child = fork();
        if (child == 0)
            exit(0);
        int status;
        CHECK(child < 0 || waitpid(child, &status, 0) != child);
        check(status, "a forked child");
    }
    stop_busy(busy);
}

/* Runs 10 kernels "before_exec", sleeps 300 ms, then execs itself to run 10 "after_exec". */
static void exec(const char *stage)
{
    start();
    launch_ten(function_in(module, stage ? "after_exec" : "before_exec"));
    if (stage)
        return;
    sleep_for(300 * MILLISECOND);
    char path[4096] = "";
    CHECK(readlink("/proc/self/exe", path, sizeof path - 1) < 0);
    CHECK(execl(path, path, "exec", "again", NULL));
}

static void *exit_with_7(__attribute__((unused)) void *unused)
{
    exit(7);
}

/* Runs 10 kernels, starts the 10 s kernel "in_flight", then ends by HOW: `return` (status 0),
 * `exit` from another thread (7), `_exit` (9) or `sigkill`. */
static void leave(const char *how)
{
    start();
    launch_ten(kernel);
    CUfunction slow = function_in(module, "in_flight");
    simSetDuration(slow, 10ull * SECOND);
    launch(slow, 1, 1, stream);

    if (how && !strcmp(how, "return"))
        return;
    if (how && !strcmp(how, "exit"))
        pthread_join(spawn(exit_with_7, NULL), NULL);
    if (how && !strcmp(how, "_exit"))
        _exit(9);
    if (how && !strcasecmp(how, "sigkill"))
        raise(SIGKILL);
    usage("scenario exit return|exit|_exit|sigkill");
}

static void *launch_once(void *grid_x)
{
    CHECK(cuCtxSetCurrent(context));
    launch(kernel, (uintptr_t)grid_x, 1, stream);
    return NULL;
}

/* Starts N threads one after another, each for one launch. */
static void threads(const char *count)
{
    start();
    for (uint64_t i = 1, last = number(count); i <= last; i++)
        pthread_join(spawn(launch_once, (void *)i), NULL);
    CHECK(cuStreamSynchronize(stream));
}

static void launch_named(CUmodule owner, const char *name, unsigned grid_x)
{
    CUfunction function = function_in(owner, "unnamed");
    simSetName(function, name);
    launch(function, grid_x, 1, stream);
}

/* By grid_x: 1 a null name, 2 100,000 times "x", 3 invalid UTF-8, 4 terminal escape codes,
 * 5 a mangled C++ name, 6 "before_unload", 7 "after_unload" at the same address. With an
 * argument, it then waits for stdin. */
static void names(const char *stay)
{
    static char huge[100001], reused[32];
    start();
    launch_named(module, NULL, 1);
    launch_named(module, memset(huge, 'x', sizeof huge - 1), 2);
    launch_named(module,
                 "bad\xff\xfe"
                 "name",
                 3);
    launch_named(module, "\033[2J\033[31mred\n\a", 4);
    launch_named(module, "_ZN4demo6reduceIfLi256EEEvPT_j", 5);

    CUmodule passing = load_module();
    launch_named(passing, strcpy(reused, "before_unload"), 6);
    CHECK(cuStreamSynchronize(stream));
    /* A client can read a name only when it is handed the record, so leave time for a flush. */
    sleep_for(SECOND);
    CHECK(cuModuleUnload(passing));
    launch_named(load_module(), strcpy(reused, "after_unload"), 7);
    CHECK(cuStreamSynchronize(stream));
    if (stay)
        getchar();
}

/* By grid_x: 1 both times zero, 2 the end 1 us before the start, 3 an end of 2^63, 4 both times
 * from 2^63 up, 5 a sound kernel of 1 us. */
static void bad_times(__attribute__((unused)) const char *unused)
{
    start();
    uint64_t now = sim_now(), huge = 1ull << 63;
    const struct {
        enum sim_timing timing;
        uint64_t start, end;
    } cases[] = {{SIM_VERBATIM, 0, 0},
                 {SIM_FINISHED, now + 1000, now},
                 {SIM_VERBATIM, now, huge},
                 {SIM_VERBATIM, huge, huge + 1000}};

    simSetStreamId(stream, 13);
    for (unsigned i = 0; i < LENGTH(cases); i++) {
        struct sim_record record = {.kind = SIM_KERNEL,
                                    .timing = cases[i].timing,
                                    .start = cases[i].start,
                                    .end = cases[i].end,
                                    .context = 1,
                                    .stream = 13,
                                    .name = "scenario",
                                    .grid = {i + 1, 1, 1},
                                    .block = {128, 1, 1}};
        simDictate(&record, 1, 0);
        launch(kernel, i + 1, 1, stream);
    }
    launch(kernel, LENGTH(cases) + 1, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

/* Takes CUPTI's one subscription before cuInit, as a profiler would, then runs 10 kernels. */
static void subscriber_first(__attribute__((unused)) const char *unused)
{
    void *cupti = dlopen(CUDA_VERSION >= 13000 ? "libcupti.so.13" : "libcupti.so.12", RTLD_NOW);
    CHECK(cupti == NULL);
    typeof(cuptiSubscribe) *subscribe = dlsym(cupti, "cuptiSubscribe");
    CUpti_SubscriberHandle subscriber;
    CHECK(subscribe(&subscriber, NULL, NULL));
    start();
    launch_ten(kernel);
}

/* Prints "ready", launches about 1,000 kernels a second until stdin closes, and prints how many. */
static void forever(__attribute__((unused)) const char *unused)
{
    start();
    puts("ready");
    fflush(stdout);
    unsigned count = 0;
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    char ignored[256];
    do
        launch(kernel, ++count, 1, stream);
    while (poll(&input, 1, 1) <= 0 || read(STDIN_FILENO, ignored, sizeof ignored) > 0);
    CHECK(cuStreamSynchronize(stream));
    printf("%u\n", count);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(const char *argument);
    } scenarios[] = {
        {"long-kernel", long_kernel},
        {"hang", hang},
        {"fork", forks},
        {"exec", exec},
        {"exit", leave},
        {"threads", threads},
        {"names", names},
        {"bad-times", bad_times},
        {"subscriber-first", subscriber_first},
        {"forever", forever},
    };
    for (size_t i = 0; argc > 1 && i < LENGTH(scenarios); i++)
        if (!strcmp(argv[1], scenarios[i].name)) {
            scenarios[i].run(argv[2]);
            return 0;
        }
    usage("scenario long-kernel MS | hang MS | fork N | exec | exit HOW | threads N | names | bad-times | "
          "subscriber-first | forever");
}
