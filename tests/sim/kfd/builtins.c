/* Twins of the kernels with which ROCr and HIP copy and fill. */
#include "kfd.h"

/* ROCr's kernels have no names, but a fill is one wavefront per compute unit and a copy is four. */
enum { ROCR_FILL_WORK_ITEMS = 64 * COMPUTE_UNITS };

uint64_t rocr_builtin(const struct sim_dispatch *dispatch)
{
    if (dispatch->work_items == ROCR_FILL_WORK_ITEMS) {
        const struct {
            uint64_t start, tail, end;
            uint32_t value;
        } *fill = dispatch->arguments;
        memory_fill(fill->start, fill->end - fill->start, &fill->value, sizeof fill->value);
        return 0;
    }
    /* The bounds of each phase: four phases if both sides are aligned alike, otherwise two. */
    const struct {
        uint64_t source, destination;
    } *bounds = dispatch->arguments;
    int phases = bounds->source % 4 == bounds->destination % 4 ? 4 : 2;
    memory_copy(bounds->destination, bounds->source, bounds[phases].source - bounds->source);
    return 0;
}

static uint64_t copy(const struct sim_dispatch *dispatch)
{
    const struct {
        uint64_t source, destination, bytes;
    } *copy = dispatch->arguments;
    memory_copy(copy->destination, copy->source, copy->bytes);
    return 0;
}

struct rectangle_side {
    uint64_t row_pitch, slice_pitch, offset, unused;
};

struct rectangle_copy {
    uint64_t source, destination;
    uint64_t padding[2]; /* The vectors that follow are aligned to their size. */
    struct rectangle_side from, to;
    uint64_t width, rows, slices, element;
};

static struct rectangle rectangle_of(uint64_t base, struct rectangle_side side, uint64_t element)
{
    return (struct rectangle){base + side.offset * element, side.row_pitch * element,
                              side.slice_pitch * element};
}

/* HIP gives every size in elements, which are single bytes for the unaligned kernel. */
static uint64_t copy_rectangle(const struct sim_dispatch *dispatch)
{
    const struct rectangle_copy *copy = dispatch->arguments;
    memory_copy_rectangle(rectangle_of(copy->destination, copy->to, copy->element),
                          rectangle_of(copy->source, copy->from, copy->element), copy->width * copy->element,
                          copy->rows, copy->slices);
    return 0;
}

static uint64_t fill(const struct sim_dispatch *dispatch)
{
    const struct {
        uint64_t start, pattern;
        uint32_t pattern_elements, element;
        uint64_t end;
    } *fill = dispatch->arguments;
    memory_fill(fill->start, fill->end - fill->start, host_pointer(fill->pattern),
                fill->pattern_elements * fill->element);
    return 0;
}

static uint64_t fill_rectangle(const struct sim_dispatch *dispatch)
{
    const struct {
        uint64_t buffers[4]; /* One is set, for elements of 1, 2, 4 or 8 bytes. */
        uint64_t pattern;
        uint32_t pattern_elements;
        uint64_t offset, width, rows, pitch;
    } *fill = dispatch->arguments;
    for (size_t kind = 0; kind < LENGTH(fill->buffers); kind++) {
        uint64_t element = 1 << kind;
        for (uint64_t row = 0; fill->buffers[kind] && row < fill->rows; row++)
            memory_fill(fill->buffers[kind] + (fill->offset + row * fill->pitch) * element,
                        fill->width * element, host_pointer(fill->pattern), fill->pattern_elements * element);
    }
    return 0;
}

uint64_t empty_twin(const struct sim_dispatch *dispatch)
{
    (void)dispatch;
    return 0;
}

static const struct {
    const char *name;
    sim_twin *twin;
} HIP_BUILTINS[] = {
    {"__amd_rocclr_copyBuffer", copy},
    {"__amd_rocclr_copyBufferRect", copy_rectangle},
    {"__amd_rocclr_copyBufferRectAligned", copy_rectangle},
    {"__amd_rocclr_fillBufferAligned", fill},
    {"__amd_rocclr_fillBufferAligned2D", fill_rectangle},
    /* These prepare state that only machine code would read. */
    {"__amd_rocclr_gwsInit", empty_twin},
    {"__amd_rocclr_initHeap", empty_twin},
};

sim_twin *hip_builtin(const char *name)
{
    for (size_t i = 0; i < LENGTH(HIP_BUILTINS); i++)
        if (!strcmp(name, HIP_BUILTINS[i].name))
            return HIP_BUILTINS[i].twin;
    return NULL;
}
