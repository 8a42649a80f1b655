/* collectives SECONDS
 *
 * Two ranks of the NCCL in CHECK_NCCL: ten all-reduces, an exchange in a group, and three replays of a
 * graph with one all-reduce. Rank 1 then comes SECONDS late to a last all-reduce.
 *
 * NCCL refuses two ranks on one GPU of one host. With only one GPU they pass for two hosts, and meet
 * over loopback. */
#include "gpu.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    char bytes[128];
} Id;
enum { FLOAT32 = 7, SUM = 0, ELEMENTS = 1024 };

static int (*get_id)(Id *);
static int (*init_rank)(void **, int, Id, int);
static int (*group_start)(void);
static int (*group_end)(void);
static int (*all_reduce)(CUdeviceptr, CUdeviceptr, size_t, int, int, void *, CUstream);
static int (*send_to)(CUdeviceptr, size_t, int, int, void *, CUstream);
static int (*receive_from)(CUdeviceptr, size_t, int, int, void *, CUstream);
/* Only the stand-in has this. Its ranks do not wait for each other unless they are told to. */
static void (*set_duration)(uint64_t);

static void *function(void *library, const char *name)
{
    void *found = dlsym(library, name);
    check(!found, name);
    return found;
}

static void load(void *library)
{
    get_id = function(library, "ncclGetUniqueId");
    init_rank = function(library, "ncclCommInitRank");
    group_start = function(library, "ncclGroupStart");
    group_end = function(library, "ncclGroupEnd");
    all_reduce = function(library, "ncclAllReduce");
    send_to = function(library, "ncclSend");
    receive_from = function(library, "ncclRecv");
    set_duration = dlsym(library, "simNcclSetDuration");
}

static void *join(int rank, const int channel[2])
{
    int devices;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&devices));
    if (devices == 1)
        CHECK(setenv("NCCL_HOSTID", rank ? "second" : "first", 1));
    CHECK(cuDevicePrimaryCtxRetain(&context, rank % devices));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuMemAlloc(&device, MEMORY_BYTES));

    Id id;
    if (rank == 0) {
        CHECK(get_id(&id));
        CHECK(write(channel[1], &id, sizeof id) != sizeof id);
    } else {
        CHECK(read(channel[0], &id, sizeof id) != sizeof id);
    }
    void *communicator;
    CHECK(init_rank(&communicator, 2, id, rank));
    return communicator;
}

static void work(int rank, void *world, unsigned seconds)
{
    for (int i = 0; i < 10; i++)
        CHECK(all_reduce(device, device, ELEMENTS, FLOAT32, SUM, world, stream));
    CHECK(group_start());
    CHECK(send_to(device, ELEMENTS / 2, FLOAT32, 1 - rank, world, stream));
    CHECK(receive_from(device + MEMORY_BYTES / 2, ELEMENTS / 2, FLOAT32, 1 - rank, world, stream));
    CHECK(group_end());
    synchronize();

    begin_capture(cudaStreamCaptureModeRelaxed);
    CHECK(all_reduce(device, device, 2 * ELEMENTS, FLOAT32, SUM, world, stream));
    CUgraphExec graph = end_capture();
    for (int i = 0; i < 3; i++)
        replay(graph);
    synchronize();

    sleep(rank == 1 ? seconds + 1 : 1);
    if (rank == 0 && set_duration)
        set_duration(seconds * 1000000000ull);
    CHECK(all_reduce(device, device, ELEMENTS, FLOAT32, SUM, world, stream));
    synchronize();
}

int main(int argc, char **argv)
{
    int channel[2];
    CHECK(argc != 2 || pipe(channel));
    pid_t child = fork();
    CHECK(child < 0);
    int rank = child == 0;
    close(channel[rank]);
    CHECK(setenv("RANK", rank ? "1" : "0", 1) || setenv("WORLD_SIZE", "2", 1));
    void *library = dlopen(getenv("CHECK_NCCL") ?: "libnccl.so.2", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        printf("{\"is\":\"no-nccl\"}\n");
        return 0;
    }
    load(library);
    void *world = join(rank, channel);
    work(rank, world, atoi(argv[1]));
    int status = 0;
    CHECK(rank == 0 && waitpid(child, &status, 0) != child);
    return status != 0;
}
