/* The requests of /dev/kfd. They are matched by number alone, as their arguments grow with time. */
#include "kfd.h"

#include <errno.h>

#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)

/* Missing from the headers of Linux 6.1. */
enum { RUNTIME_ENABLE = 0x25 };

static int get_version(struct kfd_ioctl_get_version_args *version)
{
    /* The first in which events have ages. */
    *version = (struct kfd_ioctl_get_version_args){.major_version = 1, .minor_version = 14};
    return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *clocks)
{
    /* ROCr fits a line through these readings, so one that was preempted would skew every time. */
    do {
        clocks->gpu_clock_counter = gpu_ticks();
        clocks->cpu_clock_counter = now(CLOCK_MONOTONIC_RAW);
        clocks->system_clock_counter = now(CLOCK_BOOTTIME);
    } while ((gpu_ticks() - clocks->gpu_clock_counter) * TICK_NS > 20 * MICROSECOND);
    clocks->system_clock_freq = SECOND;
    return 0;
}

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *request)
{
    const uint64_t lds = 1ull << 48, scratch = 2ull << 48;
    struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
    for (uint32_t gpu = 0; gpu < GPU_COUNT && gpu < request->num_of_nodes; gpu++)
        apertures[gpu] = (struct kfd_process_device_apertures){.lds_base = lds,
                                                               .lds_limit = lds + UINT32_MAX,
                                                               .scratch_base = scratch,
                                                               .scratch_limit = scratch + UINT32_MAX,
                                                               .gpuvm_base = 1 << 16,
                                                               .gpuvm_limit = (1ull << 47) - 1,
                                                               .gpu_id = FIRST_GPU_ID + gpu};
    request->num_of_nodes = GPU_COUNT;
    return 0;
}

int driver_ioctl(unsigned long request, void *argument)
{
    union {
        struct kfd_ioctl_set_xnack_mode_args xnack;
        struct kfd_ioctl_get_available_memory_args memory;
        struct kfd_ioctl_free_memory_of_gpu_args free;
        struct kfd_ioctl_map_memory_to_gpu_args map;
        struct kfd_ioctl_unmap_memory_from_gpu_args unmap;
        struct kfd_ioctl_destroy_event_args destroy_event;
        struct kfd_ioctl_set_event_args set_event;
        struct kfd_ioctl_reset_event_args reset_event;
        struct kfd_ioctl_destroy_queue_args destroy_queue;
    } *as = argument;

    switch (_IOC_NR(request)) {
    case NUMBER(GET_VERSION):
        return get_version(argument);
    case NUMBER(GET_CLOCK_COUNTERS):
        return get_clocks(argument);
    case NUMBER(GET_PROCESS_APERTURES_NEW):
        return get_apertures(argument);
    case NUMBER(SET_XNACK_MODE):
        as->xnack.xnack_enabled = 0;
        return 0;

    case NUMBER(AVAILABLE_MEMORY):
        as->memory.available = memory_available(as->memory.gpu_id);
        return 0;
    case NUMBER(ALLOC_MEMORY_OF_GPU):
        return memory_allocate(argument);
    case NUMBER(FREE_MEMORY_OF_GPU):
        return memory_free(as->free.handle);
    case NUMBER(MAP_MEMORY_TO_GPU):
        as->map.n_success = as->map.n_devices;
        return 0;
    case NUMBER(UNMAP_MEMORY_FROM_GPU):
        as->unmap.n_success = as->unmap.n_devices;
        return 0;

    case NUMBER(CREATE_EVENT):
        return event_create(argument);
    case NUMBER(DESTROY_EVENT):
        return event_destroy(as->destroy_event.event_id);
    case NUMBER(SET_EVENT):
        return event_set(as->set_event.event_id);
    case NUMBER(RESET_EVENT):
        return event_reset(as->reset_event.event_id);
    case NUMBER(WAIT_EVENTS):
        return event_wait(argument);

    case NUMBER(CREATE_QUEUE):
        return queue_create(argument);
    case NUMBER(DESTROY_QUEUE):
        return queue_destroy(as->destroy_queue.queue_id);

    /* Settings of hardware that is not simulated. */
    case NUMBER(ACQUIRE_VM):
    case NUMBER(ALLOC_QUEUE_GWS):
    case NUMBER(GET_TILE_CONFIG):
    case NUMBER(SET_CU_MASK):
    case NUMBER(SET_MEMORY_POLICY):
    case NUMBER(SET_SCRATCH_BACKING_VA):
    case NUMBER(SET_TRAP_HANDLER):
    case NUMBER(UPDATE_QUEUE):
    case RUNTIME_ENABLE:
        return 0;
    default:
        return EINVAL;
    }
}
