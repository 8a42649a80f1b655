/* Allocations. All are host mappings, which cost nothing until they are touched. */
#include "driver.h"

#include <sys/mman.h>

struct allocation {
    char *base;
    size_t size;
    CUpti_ActivityMemoryKind kind;
    CUdevice device;
    struct allocation *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static size_t used[SIM_MAX_DEVICES];

CUpti_ActivityMemoryKind memory_kind(const void *address, uint32_t *device)
{
    CUpti_ActivityMemoryKind kind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    pthread_mutex_lock(&lock);
    for (struct allocation *each = allocations; each; each = each->next)
        if ((uintptr_t)address - (uintptr_t)each->base < each->size) {
            kind = each->kind;
            *device = each->device;
            break;
        }
    pthread_mutex_unlock(&lock);
    return kind;
}

static size_t device_bytes(const struct allocation *allocation)
{
    return allocation->kind == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE ? allocation->size : 0;
}

/* `out` points at a CUdeviceptr or a void pointer, which have one representation. */
static CUresult allocate(void *out, size_t size, CUpti_ActivityMemoryKind kind)
{
    if (!out || !size)
        return CUDA_ERROR_INVALID_VALUE;
    CUdevice device = active_context()->device;
    char *base = MAP_FAILED;

    pthread_mutex_lock(&lock);
    if (size <= DEVICE_MEMORY - used[device])
        base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                    -1, 0);
    if (base != MAP_FAILED) {
        struct allocation *allocation = NEW(struct allocation);
        *allocation = (struct allocation){base, size, kind, device, allocations};
        allocations = allocation;
        used[device] += device_bytes(allocation);
        memcpy(out, &base, sizeof base);
    }
    pthread_mutex_unlock(&lock);
    return base == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult allocate_pitched(CUdeviceptr *out, size_t *pitch, size_t width, size_t height)
{
    size_t rounded = (width + 511) / 512 * 512, size;
    if (!pitch)
        return CUDA_ERROR_INVALID_VALUE;
    if (__builtin_mul_overflow(rounded, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *pitch = rounded;
    return allocate(out, size, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE);
}

static CUresult release(void *base)
{
    if (!base)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    struct allocation **link = &allocations;
    while (*link && (*link)->base != base)
        link = &(*link)->next;
    struct allocation *found = *link;
    if (found) {
        *link = found->next;
        used[found->device] -= device_bytes(found);
    }
    pthread_mutex_unlock(&lock);

    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    munmap(found->base, found->size);
    free(found);
    return CUDA_SUCCESS;
}

static CUresult get_info(size_t *available, size_t *total)
{
    pthread_mutex_lock(&lock);
    size_t left = DEVICE_MEMORY - used[active_context()->device];
    pthread_mutex_unlock(&lock);
    CUresult status = ANSWER(available, left);
    return status ? status : ANSWER(total, DEVICE_MEMORY);
}

static CUresult get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    pthread_mutex_lock(&lock);
    struct allocation *found = allocations;
    while (found && address - (uintptr_t)found->base >= found->size)
        found = found->next;
    if (found) {
        *base = (uintptr_t)found->base;
        *size = found->size;
    }
    pthread_mutex_unlock(&lock);
    return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static CUresult get_pointer_attribute(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
    uint32_t device = 0;
    CUpti_ActivityMemoryKind kind = memory_kind((void *)address, &device);
    if (kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
        return CUDA_ERROR_INVALID_VALUE;
    bool pinned = kind == CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER((CUdeviceptr *)out, address);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER((int *)out, device);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER((unsigned *)out, pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER((unsigned *)out, kind == CUPTI_ACTIVITY_MEMORY_KIND_MANAGED);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

DEVICE_API(cuPointerGetAttribute, (void *out, CUpointer_attribute attribute, CUdeviceptr address),
           (out, attribute, address), get_pointer_attribute(out, attribute, address))
API(cuMemGetAddressRange_v2, (CUdeviceptr *base, size_t *size, CUdeviceptr address),
    (base, size, address), get_range(base, size, address))
API(cuMemAlloc_v2, (CUdeviceptr *out, size_t size), (out, size),
    allocate(out, size, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE))
API(cuMemAllocManaged, (CUdeviceptr *out, size_t size, unsigned flags), (out, size, flags),
    allocate(out, size, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED))
API(cuMemAllocPitch_v2,
    (CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element),
    (out, pitch, width, height, element), allocate_pitched(out, pitch, width, height))
API(cuMemAllocHost_v2, (void **out, size_t size), (out, size),
    allocate(out, size, CUPTI_ACTIVITY_MEMORY_KIND_PINNED))
API(cuMemHostAlloc, (void **out, size_t size, unsigned flags), (out, size, flags),
    allocate(out, size, CUPTI_ACTIVITY_MEMORY_KIND_PINNED))
TWINS(cuMemAllocAsync, _ptsz, (CUdeviceptr *out, size_t size, CUstream stream),
      (out, size, stream), allocate(out, size, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE))
API(cuMemFree_v2, (CUdeviceptr base), (base), release((void *)base))
API(cuMemFreeHost, (void *base), (base), release(base))
TWINS(cuMemFreeAsync, _ptsz, (CUdeviceptr base, CUstream stream), (base, stream),
      release((void *)base))
API(cuMemGetInfo_v2, (size_t *available, size_t *total), (available, total),
    get_info(available, total))
