/* rccl FOLDER [stops]
 *
 * One of two ranks of AMD's real RCCL, by RANK. They meet through a file in FOLDER. Each does five
 * all-reduces of growing size, an all-gather, a group of two broadcasts and an exchange. With `stops`,
 * both then print their pids, and rank 1 stays away from one more all-reduce. */
#include "twin.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

typedef struct {
    char bytes[128];
} Id;
enum { FLOAT32 = 7, SUM = 0 };

int hipSetDevice(int device);
int hipMalloc(void **out, size_t bytes);
int hipStreamCreate(void **out);
int hipStreamSynchronize(void *stream);
int ncclGetUniqueId(Id *out);
int ncclCommInitRank(void **out, int size, Id id, int rank);
int ncclCommDestroy(void *communicator);
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclAllReduce(const void *from, void *to, size_t count, int type, int reduction, void *communicator, void *stream);
int ncclAllGather(const void *from, void *to, size_t count, int type, void *communicator, void *stream);
int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, void *communicator, void *stream);
int ncclSend(const void *from, size_t count, int type, int peer, void *communicator, void *stream);
int ncclRecv(void *to, size_t count, int type, int peer, void *communicator, void *stream);

static struct {
    Id id;
    atomic_bool has_id;
    atomic_uint kernels[2];
} *shared;
static int rank;

static void check(int result, const char *call)
{
    if (result) {
        fprintf(stderr, "%s failed with error %d\n", call, result);
        exit(1);
    }
}

/* The twin of RCCL's kernels lasts until the other rank's has begun, as they do. */
static uint64_t meet(const struct sim_dispatch *dispatch __attribute__((unused)))
{
    unsigned own = ++shared->kernels[rank];
    while (shared->kernels[1 - rank] < own)
        usleep(1000);
    return 1000;
}

#define TWIN(unroll) \
    extern sim_twin sim_kernel__Z23ncclDevKernel_Generic_##unroll##24ncclDevKernelArgsStorageILm4096EE \
        __attribute__((alias("meet")))
TWIN(1);
TWIN(2);
TWIN(4);

static void *join(const char *folder)
{
    int file = openat(open(folder, O_DIRECTORY), "shared", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(file, sizeof *shared));
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(shared == MAP_FAILED);
    if (rank == 0) {
        CHECK(ncclGetUniqueId(&shared->id));
        shared->has_id = 1;
    }
    while (!shared->has_id)
        usleep(10000);
    void *communicator;
    CHECK(ncclCommInitRank(&communicator, 2, shared->id, rank));
    return communicator;
}

int main(int argc, char **argv)
{
    CHECK(argc < 2 || !getenv("RANK"));
    rank = atoi(getenv("RANK"));
    CHECK(hipSetDevice(rank));
    void *world = join(argv[1]);
    void *from, *to, *stream;
    CHECK(hipMalloc(&from, 1 << 20));
    CHECK(hipMalloc(&to, 1 << 20));
    CHECK(hipStreamCreate(&stream));
    for (int i = 0; i < 5; i++) {
        CHECK(ncclAllReduce(from, to, 1024 << i, FLOAT32, SUM, world, stream));
        CHECK(hipStreamSynchronize(stream));
    }
    CHECK(ncclAllGather(from, to, 100, FLOAT32, world, stream));
    CHECK(ncclGroupStart());
    CHECK(ncclBroadcast(from, to, 200, FLOAT32, 1, world, stream));
    CHECK(ncclBroadcast(from, to, 200, FLOAT32, 1, world, stream));
    CHECK(ncclGroupEnd());
    CHECK(ncclGroupStart());
    CHECK(ncclSend(from, 300, FLOAT32, 1 - rank, world, stream));
    CHECK(ncclRecv(to, 300, FLOAT32, 1 - rank, world, stream));
    CHECK(ncclGroupEnd());
    CHECK(hipStreamSynchronize(stream));
    if (argc > 2) {
        printf("%d\n", getpid());
        fflush(stdout);
        while (rank == 1)
            pause();
        CHECK(ncclAllReduce(from, to, 1024, FLOAT32, SUM, world, stream));
        CHECK(hipStreamSynchronize(stream));
    }
    CHECK(ncclCommDestroy(world));
}
