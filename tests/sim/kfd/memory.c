/* Allocations, and every movement of data between them. */
#include "kfd.h"

#include <elf.h>
#include <errno.h>
#include <sys/mman.h>

enum { MAX_ALLOCATIONS = 65536, HOST = -1 };
static const uint64_t VRAM_BYTES = 4ull << 30;

struct allocation {
    uint64_t address, bytes; /* no bytes: the entry is free */
    uint64_t host_address;
    int owner; /* a GPU's index, or HOST */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation allocations[MAX_ALLOCATIONS];
static uint32_t allocation_end;
static _Atomic uint64_t vram_used[GPU_COUNT];

uint64_t memory_available(uint32_t gpu_id)
{
    uint32_t gpu = gpu_id - FIRST_GPU_ID;
    return gpu < GPU_COUNT ? VRAM_BYTES - vram_used[gpu] : 0;
}

int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *request)
{
    bool vram = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    bool pinned = request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
    struct allocation allocation = {.address = request->va_addr,
                                    .bytes = request->size,
                                    .host_address = pinned ? request->mmap_offset : request->va_addr,
                                    .owner = vram ? (int)request->gpu_id - FIRST_GPU_ID : HOST};

    pthread_mutex_lock(&lock);
    uint32_t slot = 0;
    while (slot < allocation_end && allocations[slot].bytes)
        slot++;
    bool fits = slot < MAX_ALLOCATIONS && (!vram || request->size <= memory_available(request->gpu_id));
    if (fits) {
        allocations[slot] = allocation;
        allocation_end += slot == allocation_end;
        if (vram)
            vram_used[allocation.owner] += allocation.bytes;
    }
    pthread_mutex_unlock(&lock);
    if (!fits)
        return ENOMEM;

    /* ROCr reserves the range without access and need not map it, but the queue threads use it. */
    if (vram)
        mprotect((void *)allocation.address, allocation.bytes, PROT_READ | PROT_WRITE);
    request->handle = (uint64_t)request->gpu_id << 32 | slot;
    if (!pinned)
        request->mmap_offset = REGISTER_OFFSET;
    return 0;
}

int memory_free(uint64_t handle)
{
    uint32_t slot = handle;
    pthread_mutex_lock(&lock);
    bool live = slot < allocation_end && allocations[slot].bytes;
    if (live) {
        if (allocations[slot].owner != HOST)
            vram_used[allocations[slot].owner] -= allocations[slot].bytes;
        allocations[slot].bytes = 0;
    }
    pthread_mutex_unlock(&lock);
    kernels_forget();
    return live ? 0 : EINVAL;
}

static struct allocation find(uint64_t address)
{
    struct allocation found = {0};
    pthread_mutex_lock(&lock);
    for (uint32_t slot = 0; slot < allocation_end && !found.bytes; slot++)
        if (address - allocations[slot].address < allocations[slot].bytes)
            found = allocations[slot];
    pthread_mutex_unlock(&lock);
    return found;
}

uint64_t memory_base(uint64_t gpu_address)
{
    return find(gpu_address).address;
}

struct place {
    char *pointer;
    int owner;
};

static struct place locate(uint64_t address, uint64_t bytes)
{
    struct allocation allocation = find(address);
    uint64_t offset = address - allocation.address;
    if (!allocation.bytes || bytes > allocation.bytes - offset)
        BREACH("the GPU touched %lu bytes at %#lx, which no allocation holds", bytes, address);
    return (struct place){(char *)allocation.host_address + offset, allocation.owner};
}

void *host_pointer(uint64_t gpu_address)
{
    return locate(gpu_address, 1).pointer;
}

static bool is_code_object(const char *start, uint64_t bytes)
{
    Elf64_Ehdr header;
    if (bytes < sizeof header)
        return false;
    memcpy(&header, start, sizeof header);
    return !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_AMDGPU;
}

static const char *direction(int from, int to)
{
    if (from == HOST)
        return to == HOST ? "HtoH" : "HtoD";
    if (to == HOST)
        return "DtoH";
    return from == to ? "DtoD" : "PtoP";
}

void memory_copy(uint64_t destination, uint64_t source, uint64_t bytes)
{
    struct place from = locate(source, bytes), to = locate(destination, bytes);
    memmove(to.pointer, from.pointer, bytes);
    log_movement(is_code_object(to.pointer, bytes) ? "code" : direction(from.owner, to.owner), bytes);
    if (from.owner != HOST && to.owner != HOST && from.owner != to.owner)
        link_count(from.owner, to.owner, bytes);
}

void memory_copy_rectangle(struct rectangle destination, struct rectangle source, uint64_t row_bytes,
                           uint64_t rows, uint64_t slices)
{
    for (uint64_t slice = 0; slice < slices; slice++)
        for (uint64_t row = 0; row < rows; row++)
            memory_copy(destination.address + slice * destination.slice_pitch + row * destination.row_pitch,
                        source.address + slice * source.slice_pitch + row * source.row_pitch, row_bytes);
}

void memory_fill(uint64_t destination, uint64_t bytes, const void *pattern, uint64_t pattern_bytes)
{
    char *start = locate(destination, bytes).pointer;
    for (uint64_t offset = 0; offset + pattern_bytes <= bytes; offset += pattern_bytes)
        memcpy(start + offset, pattern, pattern_bytes);
    log_movement("fill", bytes);
}
