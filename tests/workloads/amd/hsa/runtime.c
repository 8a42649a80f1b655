#include "runtime.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

enum { PAGE = 4096, HEADER_BYTES = 2, KERNEL_NS = 100000 };

struct processor cpu, gpu;
static struct kernel_arguments *arguments;
static uint64_t expected_sum;

static hsa_status_t take_first_pool(hsa_amd_memory_pool_t pool, void *processor)
{
    ((struct processor *)processor)->pool = pool;
    return HSA_STATUS_INFO_BREAK;
}

static hsa_status_t take_agent(hsa_agent_t agent, void *unused)
{
    (void)unused;
    hsa_device_type_t type;
    CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    struct processor *processor = type == HSA_DEVICE_TYPE_GPU ? &gpu : &cpu;
    if (!processor->agent.handle) {
        processor->agent = agent;
        hsa_amd_agent_iterate_memory_pools(agent, take_first_pool, processor);
    }
    return HSA_STATUS_SUCCESS;
}

void start(void)
{
    cpu = gpu = (struct processor){0};
    CHECK(hsa_init());
    CHECK(hsa_iterate_agents(take_agent, NULL));
    EXPECT(cpu.agent.handle && gpu.agent.handle);

    arguments = allocate(cpu, PAGE);
    *arguments = (struct kernel_arguments){.sum = (uint64_t *)(arguments + 1), .nanoseconds = KERNEL_NS};
    *arguments->sum = expected_sum = 0;
}

void finish(void)
{
    EXPECT(*arguments->sum == expected_sum);
    CHECK(hsa_amd_memory_pool_free(arguments));
    CHECK(hsa_shut_down());
}

void *allocate(struct processor owner, size_t bytes)
{
    void *memory;
    CHECK(hsa_amd_memory_pool_allocate(owner.pool, bytes, 0, &memory));
    CHECK(hsa_amd_agents_allow_access(1, &gpu.agent, NULL, memory));
    return memory;
}

struct kernel load_kernel(const char *name)
{
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s/%s.hsaco", CODE_OBJECTS, name);
    int file = open(text, O_RDONLY);
    EXPECT(file >= 0);

    struct kernel kernel;
    CHECK(hsa_code_object_reader_create_from_file(file, &kernel.reader));
    CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL,
                                    &kernel.executable));
    CHECK(hsa_executable_load_agent_code_object(kernel.executable, gpu.agent, kernel.reader, NULL, NULL));
    CHECK(hsa_executable_freeze(kernel.executable, NULL));
    close(file);

    hsa_executable_symbol_t symbol;
    snprintf(text, sizeof text, "%s.kd", name);
    CHECK(hsa_executable_get_symbol_by_name(kernel.executable, text, &gpu.agent, &symbol));
    CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel.object));
    return kernel;
}

void unload_kernel(struct kernel kernel)
{
    CHECK(hsa_executable_destroy(kernel.executable));
    CHECK(hsa_code_object_reader_destroy(kernel.reader));
}

hsa_queue_t *new_queue(void)
{
    hsa_queue_t *queue;
    CHECK(hsa_queue_create(gpu.agent, QUEUE_SLOTS, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX,
                           &queue));
    return queue;
}

hsa_signal_t new_signal(hsa_signal_value_t value)
{
    hsa_signal_t signal;
    CHECK(hsa_signal_create(value, 0, NULL, &signal));
    return signal;
}

void await_zero(hsa_signal_t signal)
{
    while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED))
        continue;
}

void *slot_of(hsa_queue_t *queue, uint64_t index)
{
    while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size)
        sched_yield();
    return (hsa_kernel_dispatch_packet_t *)queue->base_address + index % queue->size;
}

hsa_kernel_dispatch_packet_t *prepare(hsa_queue_t *queue, uint64_t index, struct kernel kernel,
                                      uint32_t blocks, hsa_signal_t signal)
{
    hsa_kernel_dispatch_packet_t *packet = slot_of(queue, index);
    hsa_kernel_dispatch_packet_t content = {.setup = 1,
                                            .workgroup_size_x = WORKGROUP,
                                            .workgroup_size_y = 1,
                                            .workgroup_size_z = 1,
                                            .grid_size_x = blocks * WORKGROUP,
                                            .grid_size_y = 1,
                                            .grid_size_z = 1,
                                            .kernel_object = kernel.object,
                                            .kernarg_address = arguments,
                                            .completion_signal = signal};
    memcpy((char *)packet + HEADER_BYTES, (char *)&content + HEADER_BYTES, sizeof content - HEADER_BYTES);
    expected_sum += blocks * WORKGROUP;
    return packet;
}

void write_off(uint32_t blocks)
{
    expected_sum -= blocks * WORKGROUP;
}

void publish(void *packet, hsa_packet_type_t type)
{
    uint16_t header = type << HSA_PACKET_HEADER_TYPE | 1 << HSA_PACKET_HEADER_BARRIER |
                      HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                      HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
    __atomic_store_n((uint16_t *)packet, header, __ATOMIC_RELEASE);
}

hsa_kernel_dispatch_packet_t *dispatch(hsa_queue_t *queue, struct kernel kernel, uint32_t blocks,
                                       hsa_signal_t signal)
{
    uint64_t index = hsa_queue_add_write_index_screlease(queue, 1);
    hsa_kernel_dispatch_packet_t *packet = prepare(queue, index, kernel, blocks, signal);
    publish(packet, HSA_PACKET_TYPE_KERNEL_DISPATCH);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
    return packet;
}

void barrier(hsa_queue_t *queue, hsa_signal_t gate, hsa_signal_t signal)
{
    uint64_t index = hsa_queue_add_write_index_screlease(queue, 1);
    char *packet = slot_of(queue, index);
    hsa_barrier_and_packet_t content = {.dep_signal = {gate}, .completion_signal = signal};
    memcpy(packet + HEADER_BYTES, (char *)&content + HEADER_BYTES, sizeof content - HEADER_BYTES);
    publish(packet, HSA_PACKET_TYPE_BARRIER_AND);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
}

void drain(hsa_queue_t *queue)
{
    hsa_signal_t done = new_signal(1);
    barrier(queue, NO_SIGNAL, done);
    await_zero(done);
    CHECK(hsa_signal_destroy(done));
}
