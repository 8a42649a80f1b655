/* Copies and memsets. The data moves at submission; only the record follows the timeline. */
#include "driver.h"

enum {
    SETUP_TIME = 1000,
    BUS_BYTES_PER_NS = 20,
    DEVICE_BYTES_PER_NS = 500,
    /* Larger transfers are timed and reported but not carried out, so that they need no memory. */
    LARGEST_MOVE = 256 << 20,
};

enum mode { BLOCKING, ASYNC };

static char *row_of(struct region region, size_t row, size_t slice)
{
    return region.base + row * region.row_pitch + slice * region.slice_pitch;
}

static void fill_row(char *row, const struct operation *operation)
{
    if (operation->element_size == 1) {
        memset(row, operation->record.value, operation->width);
        return;
    }
    for (size_t at = 0; at < operation->width; at += operation->element_size)
        memcpy(row + at, &operation->record.value, operation->element_size);
}

void move_data(const struct operation *operation)
{
    if (operation->record.bytes > LARGEST_MOVE)
        return;
    for (size_t slice = 0; slice < operation->depth; slice++)
        for (size_t row = 0; row < operation->height; row++) {
            char *target = row_of(operation->destination, row, slice);
            if (operation->record.kind == SIM_MEMSET)
                fill_row(target, operation);
            else
                memmove(target, row_of(operation->source, row, slice), operation->width);
        }
}

static CUresult transfer(struct operation *operation, size_t bytes_per_ns, CUstream stream,
                         enum mode mode)
{
    struct sim_record *record = &operation->record;
    record->bytes = operation->width * operation->height * operation->depth;
    record->asynchronous = mode == ASYNC;
    if (!record->bytes)
        return CUDA_SUCCESS;
    if (!operation->destination.base || (record->kind != SIM_MEMSET && !operation->source.base))
        return CUDA_ERROR_INVALID_VALUE;

    operation->duration = SETUP_TIME + record->bytes / bytes_per_ns;
    CUresult status = submit(stream, operation);
    /* The real driver has to finish a copy into pageable memory before it returns, too. */
    if (mode == BLOCKING || record->destination_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
        sim_sleep_until(record->end);
    return status;
}

static bool on_host(CUpti_ActivityMemoryKind kind)
{
    return kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE || kind == CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
}

static CUpti_ActivityMemcpyKind direction(const struct sim_record *record)
{
    bool to_host = on_host(record->destination_kind);
    if (on_host(record->source_kind))
        return to_host ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOH : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    if (to_host)
        return CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    return record->source_device == record->destination_device ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD
                                                               : CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
}

static CUresult copy(struct operation operation, CUstream stream, enum mode mode)
{
    struct sim_record *record = &operation.record;
    record->source_kind = memory_kind(operation.source.base, &record->source_device);
    record->destination_kind = memory_kind(operation.destination.base, &record->destination_device);
    record->copy_kind = direction(record);
    record->kind = record->copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP ? SIM_PEER_COPY : SIM_COPY;
    bool local = record->copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
    return transfer(&operation, local ? DEVICE_BYTES_PER_NS : BUS_BYTES_PER_NS, stream, mode);
}

static CUresult copy_1d(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream,
                        enum mode mode)
{
    struct operation operation = {.destination.base = (char *)to,
                                  .source.base = (char *)from,
                                  .width = bytes,
                                  .height = 1,
                                  .depth = 1};
    return copy(operation, stream, mode);
}

/* The first byte on the `src` or `dst` side of a CUDA_MEMCPY2D or CUDA_MEMCPY3D. */
#define CORNER(shape, side)                                                          \
    ((shape->side##MemoryType == CU_MEMORYTYPE_HOST ? (char *)shape->side##Host      \
                                                    : (char *)shape->side##Device) + \
     shape->side##XInBytes + shape->side##Y * shape->side##Pitch)

static CUresult copy_2d(const CUDA_MEMCPY2D *shape, CUstream stream, enum mode mode)
{
    if (!shape)
        return CUDA_ERROR_INVALID_VALUE;
    struct operation operation = {.destination = {CORNER(shape, dst), shape->dstPitch, 0},
                                  .source = {CORNER(shape, src), shape->srcPitch, 0},
                                  .width = shape->WidthInBytes,
                                  .height = shape->Height,
                                  .depth = 1};
    return copy(operation, stream, mode);
}

static CUresult copy_3d(const CUDA_MEMCPY3D *shape, CUstream stream, enum mode mode)
{
    if (!shape)
        return CUDA_ERROR_INVALID_VALUE;
    size_t to_slice = shape->dstPitch * shape->dstHeight,
           from_slice = shape->srcPitch * shape->srcHeight;
    struct operation operation = {
        .destination = {CORNER(shape, dst) + shape->dstZ * to_slice, shape->dstPitch, to_slice},
        .source = {CORNER(shape, src) + shape->srcZ * from_slice, shape->srcPitch, from_slice},
        .width = shape->WidthInBytes,
        .height = shape->Height,
        .depth = shape->Depth};
    return copy(operation, stream, mode);
}

/* A transfer's four spellings: blocking and asynchronous, each with its per-thread twin. */
#define TRANSFER(blocking, async, signature, arguments, action, operands)                         \
    TWINS(blocking, _ptds, signature, arguments, action(UNPACK operands, STREAM(NULL), BLOCKING)) \
    TWINS(async, _ptsz, (UNPACK signature, CUstream stream), (UNPACK arguments, stream),          \
          action(UNPACK operands, STREAM(stream), ASYNC))

#define LINEAR_COPY(blocking, async, to_type, from_type)                                     \
    TRANSFER(blocking, async, (to_type to, from_type from, size_t bytes), (to, from, bytes), \
             copy_1d, ((CUdeviceptr)to, (CUdeviceptr)from, bytes))

LINEAR_COPY(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr)
LINEAR_COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *)
LINEAR_COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr)
LINEAR_COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr)
TRANSFER(cuMemcpyPeer, cuMemcpyPeerAsync,
         (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
          size_t bytes),
         (to, to_context, from, from_context, bytes), copy_1d, (to, from, bytes))
TRANSFER(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *shape), (shape), copy_2d, (shape))
TRANSFER(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *shape), (shape), copy_3d, (shape))

static CUresult fill(CUdeviceptr to, size_t pitch, uint32_t value, size_t element_size,
                     size_t count, size_t height, CUstream stream, enum mode mode)
{
    struct operation operation = {.record = {.kind = SIM_MEMSET, .value = value},
                                  .destination = {(char *)to, pitch, 0},
                                  .element_size = element_size,
                                  .width = count * element_size,
                                  .height = height,
                                  .depth = 1};
    operation.record.destination_kind =
        memory_kind((void *)to, &operation.record.destination_device);
    if (count && operation.record.destination_kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)
        return CUDA_ERROR_INVALID_VALUE;
    return transfer(&operation, DEVICE_BYTES_PER_NS, stream, mode);
}

#define MEMSETS(bits, type)                                                           \
    TRANSFER(cuMemsetD##bits##_v2, cuMemsetD##bits##Async,                            \
             (CUdeviceptr to, type value, size_t count), (to, value, count), fill,    \
             (to, 0, value, sizeof value, count, 1))                                  \
    TRANSFER(cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async,                        \
             (CUdeviceptr to, size_t pitch, type value, size_t count, size_t height), \
             (to, pitch, value, count, height), fill,                                 \
             (to, pitch, value, sizeof value, count, height))

MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned)
