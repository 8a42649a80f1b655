// Cases that move much data.
#include "program.h"

#include <dlfcn.h>

static char *patterned(size_t bytes, unsigned seed)
{
    char *memory = pinned_memory(bytes);
    for (size_t i = 0; i < bytes; i++)
        memory[i] = (i + seed) % 251;
    return memory;
}

static void copy_between(int from, int to, size_t bytes, uint64_t count)
{
    char *sent = patterned(bytes, from + 1), *received = pinned_memory(bytes);
    CHECK(hipSetDevice(to));
    char *destination = device_memory(bytes);
    CHECK(hipSetDevice(from));
    CHECK(hipDeviceEnablePeerAccess(to, 0));
    char *source = device_memory(bytes);
    CHECK(hipMemcpy(source, sent, bytes, hipMemcpyHostToDevice));

    hipStream_t stream = new_stream();
    for (uint64_t i = 0; i < count; i++)
        CHECK(hipMemcpyPeerAsync(destination, to, source, from, bytes, stream));
    CHECK(hipStreamSynchronize(stream));

    CHECK(hipSetDevice(to));
    CHECK(hipMemcpy(received, destination, bytes, hipMemcpyDeviceToHost));
    EXPECT(!count || !memcmp(sent, received, bytes));
    if (auto link_bytes = reinterpret_cast<sim_link_counter *>(dlsym(RTLD_DEFAULT, "sim_link_bytes")))
        EXPECT(link_bytes(from, to) == bytes * count);
}

void peer(const uint64_t *numbers)
{
    copy_between(0, 1, numbers[0], numbers[1]);
    copy_between(1, 0, numbers[0] / 2, numbers[1]);
}

static float elapsed_ms(hipEvent_t start, hipEvent_t stop)
{
    float milliseconds;
    CHECK(hipEventSynchronize(stop));
    CHECK(hipEventElapsedTime(&milliseconds, start, stop));
    return milliseconds;
}

void events(const uint64_t *)
{
    constexpr uint64_t SPIN_MS = 20, BYTES = 32 << 20;
    Tally tally;
    hipStream_t stream = new_stream();
    hipEvent_t start = new_event(), stop = new_event();
    char *sent = patterned(BYTES, 0), *received = pinned_memory(BYTES), *device = device_memory(BYTES);
    // Loads the code now, and not between the events.
    hipFuncAttributes attributes;
    CHECK(hipFuncGetAttributes(&attributes, kernels::spin));

    CHECK(hipEventRecord(start, stream));
    tally.launch(kernels::spin, 1, 1, stream, SPIN_MS * MILLISECOND);
    CHECK(hipEventRecord(stop, stream));
    float record_ms = elapsed_ms(start, stop);

    void **arguments = tally.arguments(2, 1, SPIN_MS * MILLISECOND);
    CHECK(hipExtLaunchKernel(kernels::spin, 2, 1, arguments, 0, stream, start, stop, 0));
    float ext_ms = elapsed_ms(start, stop);

    CHECK(hipEventRecord(start, stream));
    CHECK(hipMemcpyAsync(device, sent, BYTES, hipMemcpyHostToDevice, stream));
    CHECK(hipEventRecord(stop, stream));
    float copy_ms = elapsed_ms(start, stop);

    CHECK(hipMemcpy(received, device, BYTES, hipMemcpyDeviceToHost));
    uint32_t checksum = tally.verify();
    for (uint64_t i = 0; i < BYTES; i += 61)
        checksum = checksum * 31 + received[i];
    printf("{\"record_ms\":%.3f,\"ext_ms\":%.3f,\"copy_ms\":%.3f,\"checksum\":%u}\n", record_ms, ext_ms,
           copy_ms, checksum);
    EXPECT(!memcmp(sent, received, BYTES));
    // No upper bounds: a busy machine stretches everything.
    EXPECT(record_ms > SPIN_MS * 0.95 && ext_ms > SPIN_MS * 0.95 && copy_ms > 0);
}
