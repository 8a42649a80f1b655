/* The processor of a copy engine's queue, with the commands that ROCr sends to a gfx9 GPU. */
#include "kfd.h"

enum opcode { NOP = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC = 10, FILL = 11, TIMESTAMP = 13 };
enum copy_kind { LINEAR = 0, RECTANGLE = 4 };

static uint32_t bits(uint32_t word, unsigned first, unsigned count)
{
    return word >> first & ((1u << count) - 1);
}

static uint64_t wide(const uint32_t *words)
{
    return words[0] | (uint64_t)words[1] << 32;
}

/* Sizes are in elements, and pitches are stored less one. */
static struct rectangle rectangle_at(const uint32_t *words, uint64_t element)
{
    uint64_t row = (bits(words[3], 13, 19) + 1) * element, slice = (bits(words[4], 0, 28) + 1) * element;
    uint64_t x = bits(words[2], 0, 14), y = bits(words[2], 16, 14), z = bits(words[3], 0, 11);
    return (struct rectangle){wide(words) + x * element + y * row + z * slice, row, slice};
}

static unsigned copy(const uint32_t *words)
{
    uint64_t element = 1 << bits(words[0], 29, 3);
    switch (bits(words[0], 8, 8)) {
    case LINEAR:
        memory_copy(wide(words + 5), wide(words + 3), bits(words[1], 0, 30) + 1);
        log_work("");
        return 7;
    case RECTANGLE:
        memory_copy_rectangle(rectangle_at(words + 6, element), rectangle_at(words + 1, element),
                              (bits(words[11], 0, 14) + 1) * element, bits(words[11], 16, 14) + 1,
                              bits(words[12], 0, 11) + 1);
        log_work("");
        return 13;
    default:
        UNSUPPORTED("SDMA copy %#x", words[0]);
    }
}

static void await_value(struct queue *queue, const uint32_t *words)
{
    bool in_memory = bits(words[0], 31, 1);
    if (!in_memory) /* A register: ROCr flushes a cache this way. */
        return;
    uint32_t *word = host_pointer(wide(words + 1));
    uint64_t began = now(CLOCK_MONOTONIC);
    while ((LOAD(word) & words[4]) != words[3] && queue_pause(queue, since(began)))
        continue;
}

/* Returns the command's length in words. */
static unsigned execute(struct queue *queue, const uint32_t *words)
{
    switch (bits(words[0], 0, 8)) {
    case NOP:
        return 1 + bits(words[0], 16, 14);
    case COPY:
        return copy(words);
    case FENCE:
        STORE((uint32_t *)host_pointer(wide(words + 1)), words[3]);
        return 4;
    case TRAP:
        event_set(bits(words[1], 0, 28));
        return 2;
    case POLL:
        await_value(queue, words);
        return 6;
    case ATOMIC:
        __atomic_fetch_add((uint64_t *)host_pointer(wide(words + 1)), wide(words + 3), __ATOMIC_ACQ_REL);
        return 8;
    case FILL:
        memory_fill(wide(words + 1), (bits(words[4], 2, 20) + 1) * sizeof *words, words + 3, sizeof *words);
        log_work("");
        return 5;
    case TIMESTAMP:
        STORE((uint64_t *)host_pointer(wide(words + 1)), gpu_ticks());
        return 3;
    default:
        UNSUPPORTED("SDMA command %#x", words[0]);
    }
}

void *sdma_run(void *argument)
{
    struct queue *queue = argument;
    for (uint64_t read = 0; !queue->stopping;) {
        for (uint64_t began = now(CLOCK_MONOTONIC); LOAD(queue->write_index) <= read;)
            if (!queue_pause(queue, since(began)))
                return NULL;
        read += sizeof(uint32_t) * execute(queue, (uint32_t *)(queue->ring + read % queue->ring_bytes));
        STORE(queue->read_index, read);
    }
    return NULL;
}
