/* The life of a queue. Each has a thread, so different queues run concurrently. */
#include "kfd.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_QUEUES = DOORBELL_BYTES / sizeof(uint64_t) };
enum { SPIN_NS = 10 * MICROSECOND, LONGEST_PAUSE_NS = 2 * MILLISECOND };

static struct queue queues[MAX_QUEUES];
static _Atomic bool taken[MAX_QUEUES];

void die(const char *kind, const char *format, ...)
{
    char message[512];
    va_list rest;
    va_start(rest, format);
    vsnprintf(message, sizeof message, format, rest);
    va_end(rest);
    fprintf(stderr, "sim: %s: %s\n", kind, message);
    abort();
}

static int start(struct queue *queue, void *(*run)(void *))
{
    /* A GPU does not take the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&queue->thread, NULL, run, queue);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(queue->thread, "sim-queue");
    return error;
}

int queue_create(struct kfd_ioctl_create_queue_args *request)
{
    if (request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE)
        UNSUPPORTED("a PM4 queue");
    uint32_t id = 0;
    while (atomic_exchange(&taken[id], true))
        if (++id == MAX_QUEUES)
            return ENOMEM;

    queues[id] = (struct queue){.id = id,
                                .ring = (char *)request->ring_base_address,
                                .ring_bytes = request->ring_size,
                                .read_index = (uint64_t *)request->read_pointer_address,
                                .write_index = (uint64_t *)request->write_pointer_address,
                                .doorbell = &doorbells[id]};
    doorbells[id] = NEVER_RUNG;
    request->queue_id = id;
    request->doorbell_offset = id * sizeof *doorbells;

    int error =
        start(&queues[id], request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL ? aql_run : sdma_run);
    taken[id] = !error;
    return error;
}

int queue_destroy(uint32_t id)
{
    if (id >= MAX_QUEUES || !taken[id])
        return EINVAL;
    queues[id].stopping = true;
    pthread_join(queues[id].thread, NULL);
    taken[id] = false;
    return 0;
}

/* A store to memory wakes nobody, so queues poll. The pause grows with the wait: a busy queue reacts
 * at once, and an idle one costs next to nothing. */
bool queue_pause(struct queue *queue, uint64_t wait_ns)
{
    if (wait_ns > SPIN_NS) {
        struct timespec pause = timespec_of(wait_ns / 8 < LONGEST_PAUSE_NS ? wait_ns / 8 : LONGEST_PAUSE_NS);
        nanosleep(&pause, NULL);
    }
    return !queue->stopping;
}
