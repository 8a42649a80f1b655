/* A stand-in for AMD's kernel driver and GPUs, to be preloaded under unmodified ROCr and HIP.
 *
 * SIM_KFD_TOPOLOGY        the folder that replaces the driver's topology in sysfs
 * SIM_KFD_LOG             a file that gets a line of JSON for each dispatch, and each SDMA copy or fill
 * SIM_KFD_TWINS_OPTIONAL  if set, a kernel without a twin does nothing, where it would abort the program
 * SIM_KERNEL_NS           the least duration of a program's kernels and of HIP's built-in ones
 */
#pragma once

#include "twin.h"

#include <hsa/hsa.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* For memory that is shared with the runtime, and so not declared atomic. */
#define LOAD(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define STORE(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)

/* The program did what hardware would not survive. */
#define BREACH(...) die("breach", __VA_ARGS__)
/* The program may be right, but the simulation cannot follow. */
#define UNSUPPORTED(...) die("unsupported", __VA_ARGS__)

/* These agree with the topology that the rig writes. */
enum { GPU_COUNT = 2, FIRST_GPU_ID = 1001, COMPUTE_UNITS = 8 };

/* The file behind /dev/kfd holds the doorbells and then the registers that ROCr maps. */
enum { DOORBELL_BYTES = 8192, REGISTER_OFFSET = DOORBELL_BYTES, KFD_FILE_BYTES = 2 * DOORBELL_BYTES };

enum { MICROSECOND = 1000, MILLISECOND = 1000000, SECOND = 1000000000, TICK_NS = 10 };

static inline uint64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static inline uint64_t since(uint64_t start)
{
    return now(CLOCK_MONOTONIC) - start;
}

static inline struct timespec timespec_of(uint64_t nanoseconds)
{
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

/* The GPU's clock. The offset exposes anyone who takes ticks for host time. */
static inline uint64_t gpu_ticks(void)
{
    return now(CLOCK_MONOTONIC_RAW) / TICK_NS + (1ull << 43);
}

/* files.c */
extern uint64_t *doorbells;
int open_render_node(void);

/* ioctl.c. This and the handlers that it calls return 0 or an error number. */
int driver_ioctl(unsigned long request, void *argument);

/* memory.c */
int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *request);
int memory_free(uint64_t handle);
uint64_t memory_available(uint32_t gpu_id);
/* The start of the allocation that holds an address, or 0. */
uint64_t memory_base(uint64_t gpu_address);
void *host_pointer(uint64_t gpu_address);
void memory_copy(uint64_t destination, uint64_t source, uint64_t bytes);
void link_count(unsigned from, unsigned to, uint64_t bytes);
void memory_fill(uint64_t destination, uint64_t bytes, const void *pattern, uint64_t pattern_bytes);

struct rectangle {
    uint64_t address, row_pitch, slice_pitch;
};
void memory_copy_rectangle(struct rectangle destination, struct rectangle source, uint64_t row_bytes,
                           uint64_t rows, uint64_t slices);

/* log.c. A line has all the bytes that its thread moved since the last one. */
void log_movement(const char *kind, uint64_t bytes);
/* `symbol` is that of a kernel's descriptor. It is empty for SDMA and for ROCr's own kernels. */
void log_work(const char *symbol);

/* events.c */
int event_create(struct kfd_ioctl_create_event_args *request);
int event_destroy(uint32_t id);
int event_set(uint32_t id);
int event_reset(uint32_t id);
int event_wait(struct kfd_ioctl_wait_events_args *request);

/* queues.c */
#define NEVER_RUNG UINT64_MAX

struct queue {
    uint32_t id;
    char *ring;
    uint64_t ring_bytes;
    /* In packets on an AQL queue and in bytes on an SDMA queue. */
    uint64_t *read_index, *write_index, *doorbell;
    pthread_t thread;
    _Atomic bool stopping;
};

int queue_create(struct kfd_ioctl_create_queue_args *request);
int queue_destroy(uint32_t id);
/* Pauses for a small part of a wait of `wait_ns`. Returns false once the queue is being destroyed. */
bool queue_pause(struct queue *queue, uint64_t wait_ns);
__attribute__((noreturn, format(printf, 2, 3))) void die(const char *kind, const char *format, ...);

/* aql.c and sdma.c: the thread of a queue. */
void *aql_run(void *queue);
void *sdma_run(void *queue);

/* kernels.c. Returns the kernel's duration in nanoseconds. */
uint64_t kernel_run(const hsa_kernel_dispatch_packet_t *packet);
/* Called when an address may have come to mean another kernel, or none. */
void kernels_forget(void);

/* builtins.c */
sim_twin *hip_builtin(const char *name);
uint64_t empty_twin(const struct sim_dispatch *dispatch);
uint64_t rocr_builtin(const struct sim_dispatch *dispatch);
