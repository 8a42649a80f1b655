/* Known GPU work: workload MODE [N]. It prints JSON lines, told apart by "is", the last of which
 * says what it did.
 *
 * Environment:
 *   CHECK_PTX=file              the demo's kernels
 *   CHECK_PROFILER_FIRST=file   start this CUPTI client before CUDA
 *   CHECK_PROFILER_SECOND=file  or after it
 *   CHECK_PROFILER_VISITOR=file the client that the mode `visit` starts and stops
 *   CHECK_SETTLE                wait for a monitor that has to find this process by itself
 */
#include "gpu.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A batch fits the driver's queue, so that a launch never waits for the device. */
enum { BATCH = 200, GRAPH_NODES = 100, TICK_NS = 100000000 };
/* CUPTI's numbers. */
enum { COPY = 1, MEMSET = 2, KERNEL = 10, TO_DEVICE = 1, TO_HOST = 2 };

static const dim3 one = {1, 1, 1};
static uint64_t kernels, transfers, launches, captured, replays;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static void launch_many(uint64_t count, uint64_t nanoseconds)
{
    for (uint64_t i = 0; i < count; i++)
        launch(one, one, nanoseconds);
    launches += count, kernels += count;
}

static CUgraphExec capture(bool with_transfers)
{
    begin_capture(cudaStreamCaptureModeThreadLocal);
    for (int i = 0; i < GRAPH_NODES; i++)
        launch(one, one, 0);
    if (with_transfers)
        upload(4096), fill(4096);
    launches += GRAPH_NODES, captured += GRAPH_NODES;
    return end_capture();
}

static void replay_and_wait(CUgraphExec exec)
{
    replay(exec);
    synchronize();
    replays++, kernels += GRAPH_NODES;
}

static void print_memory(void)
{
    size_t available, total, pages = 0;
    CHECK(cuMemGetInfo(&available, &total));
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(!file || fscanf(file, "%*u %zu", &pages) != 1 || fclose(file));
    printf("{\"is\":\"memory\",\"device_bytes\":%zu,\"resident_bytes\":%zu}\n", total - available,
           pages * getpagesize());
}

static void describe(__attribute__((unused)) uint64_t n)
{
    char name[256];
    int count, version;
    CHECK(cuDeviceGetName(name, sizeof name, 0));
    CHECK(cuDeviceGetCount(&count));
    CHECK(cuDriverGetVersion(&version));
    printf("{\"is\":\"device\",\"name\":\"%s\",\"devices\":%d,\"cuda\":%d}\n", name, count, version);
}

static void entry_points(__attribute__((unused)) uint64_t n)
{
    static const char *const names[] = {
        "cuLaunchKernel",    "cuLaunchKernelEx",  "cuLaunchCooperativeKernel", "cuGraphLaunch",
        "cuMemcpyAsync",     "cuMemcpyHtoD",      "cuMemcpyHtoDAsync",         "cuMemcpyDtoHAsync",
        "cuMemsetD8Async",   "cuMemAlloc",        "cuMemFree",                 "cuModuleLoadData",
        "cuCtxSynchronize",  "cuEventSynchronize", "cuStreamSynchronize"};
    static const char *const suffixes[] = {"", "_ptsz", "_ptds", "_v2", "_v2_ptsz", "_v2_ptds"};
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    for (size_t i = 0; i < 2 * LENGTH(names); i++) {
        unsigned char *address = NULL;
        cuuint64_t flags = i % 2 ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                 : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
        CHECK(cuGetProcAddress(names[i / 2], (void **)&address, CUDA_VERSION, flags, NULL));
        CHECK(!address);
        char symbol[64];
        bool exported = false;
        for (size_t j = 0; j < LENGTH(suffixes) && !exported; j++) {
            snprintf(symbol, sizeof symbol, "%s%s", names[i / 2], suffixes[j]);
            exported = dlsym(driver, symbol) == address;
        }
        printf("{\"is\":\"entry\",\"name\":\"%s\",\"exported\":%s,\"hex\":\"",
               exported ? symbol : names[i / 2], exported ? "true" : "false");
        for (int j = 0; j < 16; j++)
            printf("%02x", address[j]);
        printf("\"}\n");
    }
}

static void expect_kernel(dim3 grid, dim3 block)
{
    printf("{\"is\":\"work\",\"kind\":%d,\"name\":\"" SPIN "\",\"grid_x\":%u,\"grid_y\":%u,"
           "\"grid_z\":%u,\"block_x\":%u,\"block_y\":%u,\"block_z\":%u}\n",
           KERNEL, grid.x, grid.y, grid.z, block.x, block.y, block.z);
    kernels++;
}

static void expect_transfer(int kind, int copy_kind, size_t bytes)
{
    printf("{\"is\":\"work\",\"kind\":%d,\"copy_kind\":%d,\"bytes\":%zu}\n", kind, copy_kind, bytes);
    transfers++;
}

/* A little of everything, in sizes that no other field could be mistaken for. */
static void mixed(__attribute__((unused)) uint64_t n)
{
    static const dim3 grids[] = {{2, 3, 5}, {17, 19, 23}, {29, 1, 31}};
    static const dim3 blocks[] = {{7, 11, 13}, {37, 2, 3}, {41, 5, 1}};
    upload(65537), expect_transfer(COPY, TO_DEVICE, 65537);
    fill(8191), expect_transfer(MEMSET, 0, 8191);
    for (size_t i = 0; i < LENGTH(grids); i++)
        launch(grids[i], blocks[i], 10000), expect_kernel(grids[i], blocks[i]), launches++;
    download(131071), expect_transfer(COPY, TO_HOST, 131071);

    /* Kernels only: the driver may turn a graph's transfers into kernels of its own. */
    begin_capture(cudaStreamCaptureModeThreadLocal);
    for (unsigned i = 0; i < LENGTH(blocks); i++)
        launch((dim3){43 + i, 1, 1}, blocks[i], 10000), launches++, captured++;
    CUgraphExec exec = end_capture();
    for (; replays < 2; replays++) {
        replay(exec);
        for (unsigned i = 0; i < LENGTH(blocks); i++)
            expect_kernel((dim3){43 + i, 1, 1}, blocks[i]);
    }
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t median(uint64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

/* Medians over N batches of launches and N replays. */
static void cost(uint64_t n)
{
    uint64_t call[n], eager[n], graph[n];
    for (uint64_t i = 0; i < n; i++) {
        uint64_t start = now();
        launch_many(BATCH, 0);
        call[i] = now() - start;
        synchronize();
        eager[i] = now() - start;
    }
    CUgraphExec exec = capture(false);
    for (uint64_t i = 0; i < n; i++) {
        uint64_t start = now();
        replay_and_wait(exec);
        graph[i] = now() - start;
    }
    printf("{\"is\":\"cost\",\"launch_call_ns\":%lu,\"eager_kernel_ns\":%lu,\"graph_node_ns\":%lu}\n",
           median(call, n) / BATCH, median(eager, n) / BATCH, median(graph, n) / GRAPH_NODES);
}

static void replay_graph(uint64_t n, bool with_transfers)
{
    CUgraphExec exec = capture(with_transfers);
    for (uint64_t i = 0; i < n; i++) {
        replay_and_wait(exec);
        /* By then, what is allocated only once has been. */
        if (i == n / 10)
            print_memory();
    }
    print_memory();
}

static void graph(uint64_t n)
{
    replay_graph(n, false);
}

static void graph_with_transfers(uint64_t n)
{
    replay_graph(n, true);
}

/* Launches without a pause for N ticks. */
static void load(uint64_t n)
{
    for (uint64_t i = 0; i < n; i++) {
        for (uint64_t end = now() + TICK_NS; now() < end; synchronize())
            launch_many(BATCH, 2000);
        print_memory();
    }
}

/* One kernel in each of N ticks, between two readings of the host's clock. */
static void paced(uint64_t n)
{
    for (uint64_t i = 0; i < n; i++) {
        uint64_t before = now();
        launch_many(1, 10000);
        synchronize();
        printf("{\"is\":\"bracket\",\"before\":%lu,\"after\":%lu}\n", before, now());
        usleep(TICK_NS / 1000);
    }
}

static void start_profiler(const char *file)
{
    if (!file)
        return;
    void *library = dlopen(file, RTLD_NOW);
    int (*start)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
    CHECK(!start);
    start();
}

static void run_batch(void)
{
    launch_many(BATCH, 10000);
    synchronize();
}

/* Runs a batch before, during and after the visit of a profiler. */
static void visited(__attribute__((unused)) uint64_t n)
{
    run_batch();
    void *library = dlopen(getenv("CHECK_PROFILER_VISITOR"), RTLD_NOW);
    void (*visit)(void (*)(void)) = library ? dlsym(library, "visit") : NULL;
    CHECK(!visit);
    visit(run_batch);
    /* The hook comes back after a second. */
    sleep(3);
    run_batch();
}

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*run)(uint64_t n);
    } modes[] = {
        {"describe", describe}, {"entry-points", entry_points}, {"mixed", mixed},
        {"cost", cost},         {"graph", graph},               {"load", load},
        {"paced", paced},       {"graph-with-transfers", graph_with_transfers},
        {"visit", visited},
    };
    uint64_t n = count > 2 ? strtoull(words[2], NULL, 10) : 1;
    for (size_t i = 0; count > 1 && n && i < LENGTH(modes); i++) {
        if (strcmp(words[1], modes[i].name))
            continue;
        setlinebuf(stdout);
        start_profiler(getenv("CHECK_PROFILER_FIRST"));
        open_gpu(read_ptx());
        start_profiler(getenv("CHECK_PROFILER_SECOND"));
        if (getenv("CHECK_SETTLE"))
            usleep(1200000);
        modes[i].run(n);
        synchronize();
        printf("{\"is\":\"done\",\"kernels\":%lu,\"transfers\":%lu,\"launches\":%lu,"
               "\"captured\":%lu,\"replays\":%lu}\n",
               kernels, transfers, launches, captured, replays);
        return 0;
    }
    fprintf(stderr, "usage: workload MODE [N]\n");
    return 2;
}
