/* unruly NAME [ARGUMENT]
 *
 * Programs that are hard on an injected library, each described above its function. Kernels have
 * grid_x counting from 1, and a case that ends normally prints how many it launched. */
#include "common.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

static CUcontext context;
static CUfunction kernel, slow;
static CUstream stream;
static atomic_uint launches;

static void start(void)
{
    context = use_device(0);
    CUmodule module = load_module();
    kernel = function_in(module, "unruly");
    slow = function_in(module, "slow");
    simSetDuration(slow, 100ull * SECOND);
    stream = new_stream();
}

static void launch_ten(void)
{
    for (int i = 0; i < 10; i++)
        launch(kernel, ++launches, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

static void launch_for(unsigned tenths_of_a_second)
{
    while (tenths_of_a_second--) {
        launch_ten();
        sleep_for(100 * MILLISECOND);
    }
}

static void *from_cupti(const char *name)
{
    void *cupti = dlopen(CUDA_VERSION >= 13000 ? "libcupti.so.13" : "libcupti.so.12", RTLD_NOW);
    CHECK(cupti == NULL);
    return dlsym(cupti, name);
}

/* Runs 10 kernels and dies of SIGTERM. */
static void terminate(__attribute__((unused)) const char *unused)
{
    start();
    launch_ten();
    kill(getpid(), SIGTERM);
    sleep_for(10ull * SECOND);
}

/* Loads a library, and leaves the driver to it. */
static void load(const char *library)
{
    CHECK(dlopen(library, RTLD_NOW) == NULL);
}

static void *outlive(void *main_thread)
{
    CHECK(pthread_join((pthread_t)main_thread, NULL));
    CHECK(cuCtxSetCurrent(context));
    launch_for(10);
    printf("%u\n", launches);
    exit(0);
}

/* The main thread leaves, and another launches for a second. */
static void main_leaves(__attribute__((unused)) const char *unused)
{
    start();
    launch_ten();
    spawn(outlive, (void *)pthread_self());
    pthread_exit(NULL);
}

/* How many sockets and mappings of the monitor's ring the process holds. */
static int ties_to_monitor(void)
{
    int ties = 0, type;
    for (int file = 3; file < 64; file++)
        ties += !getsockopt(file, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) &&
                type == SOCK_SEQPACKET;
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        ties += strstr(line, "monitor-ring") != NULL;
    fclose(maps);
    return ties;
}

/* Forks N children between launches. Fails if one has the ring that the parent must have, or if
 * either has the hook's socket among its own descriptors. */
static void forks(const char *count)
{
    start();
    CHECK(ties_to_monitor() != 1);
    for (uint64_t left = number(count); left; left--) {
        launch(kernel, ++launches, 1, stream);
        pid_t child = fork();
        if (child == 0)
            exit(ties_to_monitor());
        int status;
        CHECK(child < 0 || waitpid(child, &status, 0) != child);
        check(status, "a forked child");
    }
    launch_ten();
}

/* Asks for CUPTI's subscription between launches, and prints the answer. */
static void subscribe_second(__attribute__((unused)) const char *unused)
{
    start();
    launch_ten();
    typeof(cuptiSubscribe) *subscribe = from_cupti("cuptiSubscribe");
    CUpti_SubscriberHandle subscriber;
    printf("%d\n", subscribe(&subscriber, NULL, NULL));
    launch_ten();
}

static void own_request(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(*size = 1 << 16);
    *max_records = 0;
}

static void own_complete(__attribute__((unused)) CUcontext owner,
                         __attribute__((unused)) uint32_t stream_id, uint8_t *buffer,
                         __attribute__((unused)) size_t size, __attribute__((unused)) size_t valid)
{
    free(buffer);
}

/* Takes over CUPTI's buffers between launches, without subscribing. */
static void take_buffers(__attribute__((unused)) const char *unused)
{
    start();
    launch_ten();
    typeof(cuptiActivityFlushAll) *flush = from_cupti("cuptiActivityFlushAll");
    typeof(cuptiActivityRegisterCallbacks) *take = from_cupti("cuptiActivityRegisterCallbacks");
    CHECK(flush(0));
    CHECK(take(own_request, own_complete));
    launch_ten();
}

static void linger(void)
{
    sleep_for(SECOND);
}

/* Launches for half a second, and outlasts the exit handlers of the driver and the hook by one. */
static void slow_exit(__attribute__((unused)) const char *unused)
{
    atexit(linger);
    start();
    launch_for(5);
    launch_ten();
}

/* Launches and waits under a filter that kills for any system call it has not heard of. Like older
 * container profiles, it lacks 335 and 336, which the kernel's probes use. */
static void confined(__attribute__((unused)) const char *unused)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JGE, 335, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE, 424, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE, 450, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {LENGTH(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    start();
    for (int i = 0; i < 10; i++)
        launch_ten();
}

static sigjmp_buf escape;

static void jump(__attribute__((unused)) int signal)
{
    siglongjmp(escape, 1);
}

static void *wait_for(void *blocked)
{
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamSynchronize(blocked));
    abort();
}

/* Leaves a sync by siglongjmp and cancels a thread in another, three times, with launches between. */
static void abandon_syncs(__attribute__((unused)) const char *unused)
{
    start();
    CUstream blocked = new_stream();
    launch(slow, ++launches, 1, blocked);
    signal(SIGALRM, jump);
    for (volatile int round = 0; round < 3; round++) {
        if (!sigsetjmp(escape, 1)) {
            CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200000}, NULL));
            wait_for(blocked);
        }
        simCallAbandoned();
        launch_ten();
        pthread_t waiter = spawn(wait_for, blocked);
        sleep_for(50 * MILLISECOND);
        CHECK(pthread_cancel(waiter) || pthread_join(waiter, NULL));
        launch_ten();
    }
}

/* Steps the clock of stepped_clock.c by SECONDS, with records undelivered, and launches on. */
static void step_clock(const char *seconds)
{
    _Atomic long *step = dlsym(RTLD_DEFAULT, "clock_step_seconds");
    CHECK(step == NULL);
    start();
    launch_for(2);
    launch_ten();
    *step = atol(seconds);
    launch_for(5);
}

static pthread_barrier_t all_launched;

static void *launch_and_stay(__attribute__((unused)) void *unused)
{
    CHECK(cuCtxSetCurrent(context));
    launches++;
    launch(kernel, gettid(), 1, stream);
    pthread_barrier_wait(&all_launched);
    return NULL;
}

/* N threads are alive at once, and each launches one kernel with its thread id as grid_x. */
static void crowd(const char *count)
{
    start();
    size_t size = number(count);
    pthread_t threads[size];
    CHECK(pthread_barrier_init(&all_launched, NULL, size));
    for (size_t i = 0; i < size; i++)
        threads[i] = spawn(launch_and_stay, NULL);
    for (size_t i = 0; i < size; i++)
        pthread_join(threads[i], NULL);
    CHECK(cuStreamSynchronize(stream));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(const char *argument);
    } cases[] = {
        {"terminate", terminate},
        {"load", load},
        {"main-leaves", main_leaves},
        {"fork", forks},
        {"subscribe-second", subscribe_second},
        {"take-buffers", take_buffers},
        {"slow-exit", slow_exit},
        {"confined", confined},
        {"abandon-syncs", abandon_syncs},
        {"step-clock", step_clock},
        {"crowd", crowd},
    };
    for (size_t i = 0; argc > 1 && i < LENGTH(cases); i++)
        if (!strcmp(argv[1], cases[i].name)) {
            cases[i].run(argv[2]);
            printf("%u\n", launches);
            return 0;
        }
    usage("unruly NAME [ARGUMENT]");
}
