/* nccl_calls CASE [LIBRARY]
 *
 * Rank 1 of 4 calls the stand-in for NCCL in one of these ways. Each kernel runs for as many
 * microseconds as its first operation has elements.
 *
 *   plain     single calls, and ones that NCCL drops
 *   groups    a nested group, transfers, and a group over two communicators
 *   nested    three groups within one
 *   estimate  asks how long a group would take, and then runs something else
 *   graph     captures two operations among other kernels, and replays them three times
 *   stuck     its third all-reduce never ends, and two more stand behind that
 *   steady    an all-reduce every few milliseconds, until its input closes
 *   real      calls the real NCCL in LIBRARY instead, with a communicator that it rejects
 *   timed     prints by how many nanoseconds an all-reduce outlasts a plain launch of its kernel */
#include "common.h"
#include "nccl/nccl.h"

#include <dlfcn.h>
#include <poll.h>

static CUstream stream;
static ncclComm_t world;

static ncclComm_t join(uint64_t hash, int rank, int size)
{
    ncclComm_t communicator;
    CHECK(ncclCommInitRank(&communicator, size, (ncclUniqueId){{hash}}, rank));
    return communicator;
}

static void lasting(uint64_t microseconds)
{
    simNcclSettle();
    simNcclSetDuration(microseconds * 1000);
}

static void all_reduce(size_t count, ncclComm_t communicator)
{
    lasting(count);
    CHECK(ncclAllReduce(NULL, NULL, count, ncclFloat32, 0, communicator, stream));
}

static void plain(void)
{
    all_reduce(100, world);
    all_reduce(0, world);
    all_reduce(5, join(0xc, 0, 1));
    lasting(200);
    CHECK(ncclAllGather(NULL, NULL, 200, ncclBfloat16, world, stream));
    lasting(300);
    CHECK(ncclBroadcast(NULL, NULL, 300, ncclUint8, 3, world, stream));
}

static void groups(void)
{
    CUfunction other = function_in(load_module(), "between_the_calls");
    lasting(10);
    CHECK(ncclGroupStart());
    CHECK(ncclAllReduce(NULL, NULL, 10, ncclFloat32, 0, world, stream));
    launch(other, 1, 1, stream);
    CHECK(ncclGroupStart());
    CHECK(ncclAllReduce(NULL, NULL, 11, ncclFloat32, 0, world, stream));
    CHECK(ncclGroupEnd());
    CHECK(ncclGroupEnd());

    for (size_t count = 20; count <= 30; count += 10) {
        lasting(count);
        CHECK(ncclGroupStart());
        CHECK(ncclSend(NULL, count, ncclFloat32, 2, world, stream));
        CHECK(ncclRecv(NULL, count + 1, ncclFloat32, 0, world, stream));
        CHECK(ncclGroupEnd());
    }

    lasting(40);
    ncclComm_t pair = join(0xffffffffffffffff, 0, 2);
    CHECK(ncclGroupStart());
    CHECK(ncclAllReduce(NULL, NULL, 40, ncclFloat32, 0, world, stream));
    CHECK(ncclAllGather(NULL, NULL, 41, ncclFloat32, pair, stream));
    CHECK(ncclGroupEnd());
}

static void nested(void)
{
    lasting(10);
    CHECK(ncclGroupStart());
    for (size_t count = 10; count < 13; count++) {
        CHECK(ncclGroupStart());
        CHECK(ncclAllReduce(NULL, NULL, count, ncclFloat32, 0, world, stream));
        CHECK(ncclGroupEnd());
    }
    CHECK(ncclGroupEnd());
    all_reduce(20, world);
}

static void estimate(void)
{
    CHECK(ncclGroupStart());
    all_reduce(10, world);
    CHECK(ncclGroupSimulateEnd(NULL));
    all_reduce(20, world);
}

static void graph(void)
{
    CUfunction compute = function_in(load_module(), "compute");
    all_reduce(1, world);
    simNcclSettle();
    CUgraph captured;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (size_t count = 10; count <= 20; count += 10) {
        launch(compute, 1, 1, stream);
        all_reduce(count, world);
        simNcclSettle();
    }
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiateWithFlags(&executable, captured, 0));
    CHECK(cuGraphDestroy(captured));
    for (int replay = 0; replay < 3; replay++)
        CHECK(cuGraphLaunch(executable, stream));
    all_reduce(2, world);
}

static void stuck(void)
{
    all_reduce(3000, world);
    all_reduce(3000, world);
    CHECK(cuStreamSynchronize(stream));
    all_reduce(600000000, world);
    all_reduce(1, world);
    all_reduce(2, world);
    printf("%d\n", getpid());
    fflush(stdout);
}

static void steady(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    unsigned issued = 0;
    for (; !poll(&input, 1, 5); issued++)
        all_reduce(issued + 1, world);
    printf("%u\n", issued);
}

/* NCCL reads the hash before it checks the communicator, so one that is all hash will do. */
static void real(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    CHECK(!library);
    static uint64_t words[1 << 20];
    for (size_t i = 0; i < LENGTH(words); i++)
        words[i] = 0x1122334455667788;
    ncclComm_t invalid = (ncclComm_t)words;
#define REAL(name) ((__typeof__(name) *)dlsym(library, #name))
#define LIKE(model, name) ((__typeof__(model) *)dlsym(library, name))
    int (*reduce)(void *, void *, size_t, int, int, int, NCCL_PLACE) = dlsym(library, "ncclReduce");
    CHECK(!REAL(ncclAllReduce)(NULL, NULL, 1 << 24, ncclFloat32, 2, invalid, NULL));
    CHECK(!REAL(ncclAllGather)(NULL, NULL, 2, ncclBfloat16, invalid, NULL));
    CHECK(!LIKE(ncclAllReduce, "ncclReduceScatter")(NULL, NULL, 3, ncclFloat32, 2, invalid, NULL));
    CHECK(!LIKE(ncclAllGather, "ncclAlltoAll")(NULL, NULL, 4, ncclFloat32, invalid, NULL));
    CHECK(!REAL(ncclBroadcast)(NULL, NULL, 5, ncclUint8, 3, invalid, NULL));
    CHECK(!reduce(NULL, NULL, 6, ncclUint8, 2, 4, invalid, NULL));
    CHECK(!LIKE(ncclBroadcast, "ncclGather")(NULL, NULL, 7, ncclUint8, 5, invalid, NULL));
    CHECK(!LIKE(ncclBroadcast, "ncclScatter")(NULL, NULL, 8, ncclUint8, 6, invalid, NULL));
    CHECK(REAL(ncclGroupStart)());
    CHECK(!REAL(ncclSend)(NULL, 9, ncclFloat32, 7, invalid, NULL));
    CHECK(!REAL(ncclRecv)(NULL, 10, ncclFloat32, 8, invalid, NULL));
    REAL(ncclGroupEnd)();
}

/* The two take turns, so that both meet the same machine. A call that was preempted is left out. */
static void timed(void)
{
    enum { CALLS = 20000, PACE_NS = 30000, PREEMPTED_NS = 50000 };
    CUfunction kernel = function_in(load_module(), "ncclDevKernel_AllReduce_RING_LL");
    CUlaunchConfig config = {1, 1, 1, 128, 1, 1, .hStream = stream};
    uint64_t totals[2] = {}, counts[2] = {};
    for (unsigned call = 0; call < 2 * CALLS; call++) {
        /* In runs of 33, so that neither always pays for CUPTI's next buffer. */
        unsigned is_collective = call / 33 % 2;
        uint64_t before = sim_now();
        if (is_collective)
            CHECK(ncclAllReduce(NULL, NULL, 1024, ncclFloat32, 0, world, stream));
        else
            CHECK(cuLaunchKernelEx(&config, kernel, NULL, NULL));
        uint64_t taken = sim_now() - before;
        totals[is_collective] += taken < PREEMPTED_NS ? taken : 0;
        counts[is_collective] += taken < PREEMPTED_NS;
        while (sim_now() < before + PACE_NS)
            continue;
    }
    printf("{\"ns_per_call\":%.1f}\n", (double)totals[1] / counts[1] - (double)totals[0] / counts[0]);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"plain", plain}, {"groups", groups}, {"nested", nested}, {"estimate", estimate},
                 {"graph", graph}, {"stuck", stuck},   {"steady", steady}, {"timed", timed}};
    use_device(0);
    stream = new_stream();
    if (argc == 3 && !strcmp(argv[1], "real")) {
        real(argv[2]);
        return 0;
    }
    world = join(0xabc, 1, 4);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        if (argc != 2 || strcmp(argv[1], cases[i].name))
            continue;
        cases[i].run();
        simNcclSettle();
        CHECK(cuStreamSynchronize(stream));
        return ncclCommDestroy(world);
    }
    usage("nccl_calls CASE [LIBRARY]");
}
