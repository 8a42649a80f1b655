/* Loads a profiler plugin and gives it events. They are laid out by offset, so that they check the
 * plugin's own structs. */
#include "internal.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PLAN = 1, COLLECTIVE = 2, TRANSFER = 4, PROXY = 8 | 16 | 32 | 64 | 128 };
enum { GROUP_CALL = 256, COLLECTIVE_CALL = 512, TRANSFER_CALL = 1024, LAUNCH = 2048 };

struct event {
    _Alignas(8) char bytes[112];
};

static const struct {
    const char *name;
    void *init;
    int (*start)(void *context, void **handle, struct event *event);
    int (*stop)(void *handle);
    void *record_state;
    int (*finalize)(void *context);
} *plugin;
static int version, mask;
static __thread void *group_handle;
/* As in NCCL, this falls at every end of a group, and does not rise when a further group starts. */
static __thread unsigned group_depth;

#define PUT(event, offset, value) \
    do { \
        __auto_type copy = (value); \
        memcpy((event).bytes + (offset), &copy, sizeof copy); \
    } while (0)

static void load(void)
{
    void *library = dlopen(getenv("NCCL_PROFILER_PLUGIN") ?: "libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL);
    for (version = atoi(getenv("SIM_NCCL_VERSION") ?: "5"); library && version >= 4; version--) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
        if ((plugin = dlsym(library, symbol)))
            return;
    }
}

void profiler_init(ncclComm_t it)
{
    typedef int init_4(void **, int *, const char *, uint64_t, int, int, int, void *);
    typedef int init_5(void **, uint64_t, int *, const char *, int, int, int, void *);
    if (!plugin)
        load();
    if (plugin && version == 4)
        ((init_4 *)plugin->init)(&it->profiler_context, &mask, NULL, it->hash, 1, it->size, it->rank, NULL);
    else if (plugin)
        ((init_5 *)plugin->init)(&it->profiler_context, it->hash, &mask, NULL, 1, it->size, it->rank, NULL);
    if (mask & PROXY) {
        fputs("simulated NCCL: the plugin asks for events that change how the job runs\n", stderr);
        abort();
    }
}

void profiler_finalize(ncclComm_t communicator)
{
    if (plugin && communicator->profiler_context)
        plugin->finalize(communicator->profiler_context);
}

static struct event event_of(uint64_t kind, void *parent)
{
    struct event event = {};
    /* In version 4 the kind is one byte, and padding follows. */
    PUT(event, 0, version == 4 ? kind | ~0xffull : kind);
    PUT(event, 8, parent);
    return event;
}

static void *start(ncclComm_t communicator, struct event event)
{
    void *handle = NULL;
    plugin->start(communicator->profiler_context, &handle, &event);
    return handle;
}

void profiler_stop(void *handle)
{
    if (handle)
        plugin->stop(handle);
}

static const char *type_name(ncclDataType_t type)
{
    return type == ncclFloat32 ? "ncclFloat32" : type == ncclBfloat16 ? "ncclBfloat16" : "Unknown";
}

void profiler_call(struct task *task, unsigned depth)
{
    if (!mask || version == 4)
        return;
    if (!group_depth) {
        group_handle = start(task->communicator, event_of(GROUP_CALL, NULL));
        group_depth = depth;
    }
    if (!(mask & (task->is_transfer ? TRANSFER | TRANSFER_CALL : COLLECTIVE | COLLECTIVE_CALL)))
        return;
    struct event event = event_of(task->is_transfer ? TRANSFER_CALL : COLLECTIVE_CALL, group_handle);
    PUT(event, 24, task->function);
    PUT(event, 32, task->count);
    PUT(event, 40, type_name(task->type));
    if (!task->is_transfer)
        PUT(event, 48, task->argument);
    task->call_handle = start(task->communicator, event);
    profiler_stop(task->call_handle);
}

void profiler_end_group(void)
{
    if (group_depth && !--group_depth)
        profiler_stop(group_handle);
}

void *profiler_start_launch(ncclComm_t communicator)
{
    return version > 4 && mask & LAUNCH ? start(communicator, event_of(LAUNCH, NULL)) : NULL;
}

void profiler_plan(const struct task *tasks, size_t count)
{
    if (!(mask & (PLAN | COLLECTIVE | TRANSFER)))
        return;
    void *plan = start(tasks->communicator, event_of(PLAN, NULL));
    for (const struct task *task = tasks; task < tasks + count; task++) {
        uint64_t kind = task->is_transfer ? TRANSFER : COLLECTIVE;
        struct event event = event_of(kind, version == 4 ? plan : task->call_handle);
        PUT(event, 16, task->communicator->rank);
        PUT(event, task->is_transfer ? 24 : 32, task->function);
        PUT(event, task->is_transfer ? 48 : 56, task->count);
        PUT(event, task->is_transfer ? 56 : 64, task->argument);
        PUT(event, task->is_transfer ? 40 : 72, type_name(task->type));
        if (mask & kind)
            profiler_stop(start(task->communicator, event));
    }
    profiler_stop(plan);
}
