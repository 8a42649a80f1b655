/* Has CUPTI flushed at an awkward moment: flushes MODE. It prints JSON lines, told apart by "is".
 *
 * Under the CUPTI client it asks for each flush. Under the monitor it waits for one of the hook's.
 *
 * Environment:
 *   CHECK_PTX=file    the demo's kernels
 *   CHECK_NCCL=file   the libnccl to load
 */
#include "gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

enum {
    /* How many short kernels run before and after the awkward moment. */
    FEW = 3,
    SHORT_NS = 10000,
    /* Ample for a few short kernels to finish, where waiting for them would spoil the case. */
    SETTLE_US = 100000,
    /* Longer than two of the hook's periods. */
    HOOK_FLUSH_US = 250000,
    MAX_RANKS = 2,
};

static const uint64_t SECOND_NS = 1000000000;
static const dim3 one = {1, 1, 1};
static uint64_t kernels;

static void launch_few(void)
{
    for (int i = 0; i < FEW; i++)
        launch(one, one, SHORT_NS);
    kernels += FEW;
}

static void launch_long(uint64_t seconds)
{
    launch(one, one, seconds * SECOND_NS);
    kernels++;
}

static void *flush_here(void *moment)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    void (*flush_now)(const char *moment) = tool ? dlsym(tool, "flush_now") : NULL;
    if (flush_now)
        flush_now(moment);
    else
        usleep(HOOK_FLUSH_US);
    return NULL;
}

/* From a thread without a context, as the hook does. */
static void flush(const char *moment)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, flush_here, (void *)moment));
    CHECK(pthread_join(thread, NULL));
}

static void print_done(void)
{
    printf("{\"is\":\"done\",\"kernels\":%lu}\n", kernels);
}

static void print_stream_state(void)
{
    bool busy = cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
    printf("{\"is\":\"stream\",\"busy\":%s}\n", busy ? "true" : "false");
}

/* The host never waits for the short kernels, since a wait might be what completes their records. */
static void running(void)
{
    launch_few();
    launch_long(1);
    usleep(SETTLE_US);
    flush("running");
    print_stream_state();
    synchronize();
}

static void *launch_from_thread(void *context)
{
    CHECK(cuCtxSetCurrent(context));
    launch_few();
    return NULL;
}

/* Each flush finds the device idle, after another kind of work. */
static void idle(void)
{
    flush("start");

    launch_few();
    usleep(SETTLE_US);
    flush("kernels");

    upload(4096);
    fill(4096);
    synchronize();
    flush("transfers");

    begin_capture(cudaStreamCaptureModeThreadLocal);
    for (int i = 0; i < 20; i++)
        launch_few();
    replay(end_capture());
    synchronize();
    flush("graph");

    CUcontext context;
    pthread_t thread;
    CHECK(cuCtxGetCurrent(&context));
    CHECK(pthread_create(&thread, NULL, launch_from_thread, context));
    CHECK(pthread_join(thread, NULL));
    synchronize();
    flush("ended-thread");

    flush("nothing");
}

/* In global mode, an unsafe call by any thread spoils the capture, and ending it then fails. */
static void capture(void)
{
    launch_few();
    synchronize();
    begin_capture(cudaStreamCaptureModeGlobal);
    launch_few();
    flush("capturing");
    launch_few();
    replay(end_capture());
    synchronize();
}

/* NCCL's ncclUniqueId, and the three functions of nccl.h that are needed. */
struct unique_id {
    char bytes[128];
};
static int (*nccl_get_id)(struct unique_id *id);
static int (*nccl_init_rank)(void **communicator, int ranks, struct unique_id id, int rank);
static int (*nccl_destroy)(void *communicator);

static struct unique_id unique_id;
static int ranks;
static atomic_int ranks_ready;

static void *run_rank(void *argument)
{
    int rank = (intptr_t)argument;
    void *communicator;
    CHECK(cudaSetDevice(rank));
    CHECK(nccl_init_rank(&communicator, ranks, unique_id, rank));
    ranks_ready++;
    CHECK(nccl_destroy(communicator));
    return NULL;
}

static void nccl(void)
{
    void *library = dlopen(getenv("CHECK_NCCL") ?: "libnccl.so.2", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        printf("{\"is\":\"no-nccl\"}\n");
        return;
    }
    nccl_get_id = dlsym(library, "ncclGetUniqueId");
    nccl_init_rank = dlsym(library, "ncclCommInitRank");
    nccl_destroy = dlsym(library, "ncclCommDestroy");
    CHECK(!nccl_get_id || !nccl_init_rank || !nccl_destroy);
    CHECK(nccl_get_id(&unique_id));
    CHECK(cuDeviceGetCount(&ranks));
    if (ranks > MAX_RANKS)
        ranks = MAX_RANKS;

    pthread_t threads[MAX_RANKS];
    for (intptr_t rank = 0; rank < ranks; rank++)
        CHECK(pthread_create(&threads[rank], NULL, run_rank, (void *)rank));
    while (ranks_ready < ranks) {
        launch_few();
        flush("initializing");
        usleep(2000);
    }
    for (int rank = 0; rank < ranks; rank++)
        CHECK(pthread_join(threads[rank], NULL));
    synchronize();
    printf("{\"is\":\"nccl\",\"ranks\":%d}\n", ranks);
}

static void work_at_exit(void)
{
    launch_few();
    synchronize();
    flush("exiting");
    launch_few();
    synchronize();
    print_done();
}

/* Registered last, the handler runs before those of the runtime and of CUPTI's client. */
static void exiting(void)
{
    launch_few();
    CHECK(atexit(work_at_exit));
}

static void *flush_while_hung(__attribute__((unused)) void *unused)
{
    usleep(SETTLE_US);
    flush("hung");
    printf("{\"is\":\"hung\",\"finished\":%d}\n", FEW);
    return NULL;
}

/* Blocks behind a kernel until it is killed. The kernel does end, lest it hold the GPU for good. */
static void hung(void)
{
    launch_few();
    synchronize();
    flush("healthy");
    launch_long(30);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, flush_while_hung, NULL));
    synchronize();
}

/* Exits while a kernel runs. */
static void abandon(void)
{
    launch_long(10);
    usleep(SETTLE_US);
    print_stream_state();
}

/* The fault ends this process's context, and no other. */
static void fault(void)
{
    static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                              ".visible .entry fault()\n{\n    trap;\n}\n";
    CUmodule module;
    CUfunction function;
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, "fault"));

    launch_few();
    synchronize();
    flush("healthy");
    launch_few();
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    CUresult error = cuStreamSynchronize(stream);
    flush("faulted");
    printf("{\"is\":\"fault\",\"error\":%d,\"flushed_before\":%d}\n", error, FEW);
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        {"running", running}, {"idle", idle}, {"capture", capture}, {"nccl", nccl},
        {"exiting", exiting}, {"hung", hung}, {"abandon", abandon}, {"fault", fault},
    };
    for (size_t i = 0; count == 2 && i < LENGTH(modes); i++) {
        if (strcmp(words[1], modes[i].name))
            continue;
        setlinebuf(stdout);
        open_gpu(read_ptx());
        modes[i].run();
        print_done();
        return 0;
    }
    fprintf(stderr, "usage: flushes MODE\n");
    return 2;
}
