/* NCCL's functions. An operation becomes a task, and the end of the outermost group launches those. */
#include "internal.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TASKS = 64, INVALID_USAGE = 5 };
enum { CREATION = 0, DESTRUCTION = 2, ALL_GATHER = 4, ALL_REDUCE, BROADCAST, SEND = 9, RECEIVE };

struct group {
    struct task tasks[MAX_TASKS];
    size_t count;
    CUcontext context;
};

static __thread struct group group;
static __thread unsigned depth;
static struct group handed_over;
static pthread_t helper;
static bool has_helper, uses_helper, uses_callback;
static size_t per_kernel = MAX_TASKS;
static uint64_t duration = 1000;
static CUfunction kernels[RECEIVE + 1];

__attribute__((constructor)) static void read_settings(void)
{
    const char *launch = getenv("SIM_NCCL_LAUNCH") ?: "";
    uses_helper = !strcmp(launch, "helper");
    uses_callback = !strcmp(launch, "callback");
    if (getenv("SIM_NCCL_PER_KERNEL"))
        per_kernel = atoi(getenv("SIM_NCCL_PER_KERNEL"));
}

void simNcclSetDuration(uint64_t nanoseconds)
{
    duration = nanoseconds;
}

void simNcclSettle(void)
{
    if (has_helper)
        pthread_join(helper, NULL);
    has_helper = false;
}

static CUfunction kernel_of(const struct task *task)
{
    if (!kernels[task->schema]) {
        char name[64] = "ncclDevKernel_SendRecv";
        if (!task->is_transfer)
            snprintf(name, sizeof name, "ncclDevKernel_%s_RING_LL", task->function);
        CUmodule module;
        if (cuModuleLoadData(&module, "simulated image") || cuModuleGetFunction(&kernels[task->schema], module, name))
            abort();
    }
    return kernels[task->schema];
}

static void *describe(void *plan)
{
    profiler_plan(((struct group *)plan)->tasks, ((struct group *)plan)->count);
    return NULL;
}

static void launch_plan(struct group *plan)
{
    CUfunction kernel = kernel_of(plan->tasks);
    simSetDuration(kernel, duration);
    CUlaunchConfig config = {1, 1, 1, 128, 1, 1, .hStream = plan->tasks->stream};
    void *handle = profiler_start_launch(plan->tasks->communicator);
    if (cuLaunchKernelEx(&config, kernel, NULL, NULL))
        abort();
    profiler_stop(handle);
    pthread_t thread;
    if (!uses_callback)
        describe(plan);
    else if (pthread_create(&thread, NULL, describe, plan) || pthread_join(thread, NULL))
        abort();
    plan->count = 0;
}

/* The communicators go in the order of their hashes, each with kernels of its own. */
static void launch_group(struct group *all)
{
    struct group plan;
    plan.count = 0;
    while (all->count) {
        ncclComm_t first = all->tasks->communicator;
        for (size_t i = 0; i < all->count; i++)
            if (all->tasks[i].communicator->hash < first->hash)
                first = all->tasks[i].communicator;
        size_t left = 0;
        for (size_t i = 0; i < all->count; i++) {
            if (all->tasks[i].communicator == first && plan.count < per_kernel)
                plan.tasks[plan.count++] = all->tasks[i];
            else
                all->tasks[left++] = all->tasks[i];
        }
        all->count = left;
        launch_plan(&plan);
    }
}

static void *launch_later(void *all)
{
    usleep(2000);
    cuCtxSetCurrent(((struct group *)all)->context);
    launch_group(all);
    return NULL;
}

static int end_group(void)
{
    if (!depth)
        return INVALID_USAGE;
    if (!--depth && uses_helper && group.count) {
        handed_over = group;
        group.count = 0;
        cuCtxGetCurrent(&handed_over.context);
        has_helper = !pthread_create(&helper, NULL, launch_later, &handed_over);
    }
    if (!depth)
        launch_group(&group);
    profiler_end_group();
    return 0;
}

static int enqueue(const char *range, struct task task)
{
    simNcclSettle();
    size_t width = task.type == ncclFloat32 ? 4 : task.type == ncclBfloat16 ? 2 : 1;
    struct {
        uint64_t hash, bytes;
        int argument;
    } payload = {task.communicator->hash, task.count * width, task.argument};
    range_push(range, task.schema, &payload, task.schema == ALL_GATHER ? 16 : sizeof payload);
    depth++;
    if (group.count == MAX_TASKS)
        abort();
    /* An empty collective is dropped, and one rank needs no kernel. */
    if (task.is_transfer || (task.count && task.communicator->size > 1)) {
        profiler_call(&task, depth);
        group.tasks[group.count++] = task;
    }
    int result = end_group();
    range_pop(0, NULL, 0);
    return result;
}

#define ENQUEUE(function, schema, argument) \
    enqueue(__func__, (struct task){function, schema, schema >= SEND, count, type, argument, communicator, stream, NULL})
#define UNUSED __attribute__((unused))

int ncclAllReduce(const void *from UNUSED, void *to UNUSED, size_t count, ncclDataType_t type, int reduction, NCCL_PLACE)
{
    return ENQUEUE("AllReduce", ALL_REDUCE, reduction);
}

int ncclAllGather(const void *from UNUSED, void *to UNUSED, size_t count, ncclDataType_t type, NCCL_PLACE)
{
    return ENQUEUE("AllGather", ALL_GATHER, 0);
}

int ncclBroadcast(const void *from UNUSED, void *to UNUSED, size_t count, ncclDataType_t type, int root, NCCL_PLACE)
{
    return ENQUEUE("Broadcast", BROADCAST, root);
}

int ncclSend(const void *from UNUSED, size_t count, ncclDataType_t type, int peer, NCCL_PLACE)
{
    return ENQUEUE("Send", SEND, peer);
}

int ncclRecv(void *to UNUSED, size_t count, ncclDataType_t type, int peer, NCCL_PLACE)
{
    return ENQUEUE("Recv", RECEIVE, peer);
}

int ncclGroupStart(void)
{
    range_push(__func__, 0, NULL, 0);
    depth++;
    range_pop(0, NULL, 0);
    return 0;
}

int ncclGroupEnd(void)
{
    range_push(__func__, 0, NULL, 0);
    int result = end_group();
    range_pop(0, NULL, 0);
    return result;
}

int ncclGroupSimulateEnd(void *estimate UNUSED)
{
    range_push(__func__, 0, NULL, 0);
    group.count = 0;
    int result = end_group();
    range_pop(0, NULL, 0);
    return result;
}

int ncclGetUniqueId(ncclUniqueId *id)
{
    *id = (ncclUniqueId){{sim_now()}};
    return 0;
}

struct membership {
    uint64_t hash;
    int size, rank, device;
};

int ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank)
{
    range_push(__func__, 0, NULL, 0);
    if (!(*out = malloc(sizeof **out)))
        abort();
    **out = (struct communicator){id.words[0], rank, size, NULL};
    profiler_init(*out);
    range_pop(CREATION, &(struct membership){id.words[0], size, rank, 0}, sizeof(struct membership));
    return 0;
}

int ncclCommDestroy(ncclComm_t it)
{
    simNcclSettle();
    range_push(__func__, DESTRUCTION, &(struct membership){it->hash, it->size, it->rank, 0}, sizeof(struct membership));
    profiler_finalize(it);
    free(it);
    range_pop(0, NULL, 0);
    return 0;
}
