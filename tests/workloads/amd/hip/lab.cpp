// The cases for serialising and for snapshots.
#include "../../axpy.h"
#include "program.h"

#include <atomic>

extern "C" uint64_t sim_kernel__Z4axpyPfPKffi(const sim_dispatch *dispatch)
{
    struct arguments {
        uint64_t y, x;
        float a;
        int n;
    };
    auto given = static_cast<const arguments *>(dispatch->arguments);
    auto host = [&](uint64_t address) { return static_cast<float *>(dispatch->host_pointer(address)); };
    return axpy_run(host(given->y), host(given->x), given->a, given->n);
}

// It ends only once two of it are running.
extern "C" uint64_t sim_kernel_meet(const sim_dispatch *dispatch)
{
    static std::atomic<int> arrived;
    for (arrived++; arrived < 2;)
        sleep_ms(1);
    return count_work_items(dispatch);
}

void axpy(const uint64_t *numbers)
{
    static float pool[AXPY_POOL];
    axpy_prepare(pool, numbers[0]);
    float *device = reinterpret_cast<float *>(device_memory(sizeof pool));
    CHECK(hipMemcpy(device, pool, sizeof pool, hipMemcpyHostToDevice));
    float *y = device + AXPY_Y, *x = y + AXPY_LENGTH, a = AXPY_FACTOR;
    int n = AXPY_LENGTH;
    void *arguments[] = {&y, &x, &a, &n};
    hipStream_t stream = new_stream();
    Tally tally;
    tally.launch(kernels::tick, 1, 1, stream);
    for (int round = 0; round < AXPY_ROUNDS; round++)
        CHECK(hipLaunchKernel(kernels::axpy, 8, 128, arguments, 0, stream));
    CHECK(hipStreamSynchronize(stream));
}

// Each stream waits for an event of the one before, then runs three kernels. A grid is as wide as its phase.
static void phase(Tally &tally, hipStream_t (&streams)[4], unsigned number)
{
    for (unsigned i = 0; i < 4; i++) {
        hipEvent_t event = new_event();
        CHECK(hipEventRecord(event, streams[(i + 3) % 4]));
        CHECK(hipStreamWaitEvent(streams[i], event, 0));
    }
    for (unsigned i = 0; i < 12; i++)
        tally.launch(kernels::spin, number, 1, streams[i % 4], 30 * MILLISECOND);
}

// Between phases it runs $BETWEEN with "off" and "on" in turn, while earlier work is still queued.
void streams(const uint64_t *numbers)
{
    Tally tally;
    hipStream_t all[] = {new_stream(), new_stream(), new_stream(), new_stream()};
    for (unsigned number = 1; number <= numbers[0]; number++) {
        if (number > 1)
            CHECK(system(number % 2 ? "$BETWEEN on" : "$BETWEEN off"));
        phase(tally, all, number);
    }
    CHECK(hipDeviceSynchronize());
    printf("%lu\n", tally.verify());
}

// One of the two kernels is on the GPU of the number given.
void rendezvous(const uint64_t *numbers)
{
    Tally first, second;
    hipStream_t here = new_stream();
    CHECK(hipSetDevice(numbers[0]));
    hipStream_t there = new_stream();
    second.launch(kernels::meet, 1, 1, there);
    CHECK(hipSetDevice(0));
    first.launch(kernels::meet, 1, 1, here);
    CHECK(hipStreamSynchronize(here));
    CHECK(hipStreamSynchronize(there));
    printf("%lu\n", first.verify() + second.verify());
}
