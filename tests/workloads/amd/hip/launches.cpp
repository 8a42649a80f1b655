// Cases that are about launches. Grids number them, so that a test can pair calls with kernels.
#include "program.h"

#include <dlfcn.h>
#include <poll.h>
#include <thread>
#include <unistd.h>
#include <vector>

static void stress_thread(unsigned index, uint64_t launches, hipStream_t stream)
{
    constexpr size_t BYTES = 4096;
    Tally tally;
    char *buffer = device_memory(BYTES);
    unsigned char last_fill = 0;
    for (unsigned sequence = 1; sequence <= launches; sequence++) {
        tally.launch(kernels::stress, dim3(sequence, index + 1), 2, stream);
        if (sequence % 100 == 0)
            CHECK(hipMemsetAsync(buffer, ++last_fill, BYTES, stream));
    }
    CHECK(hipStreamSynchronize(stream));

    tally.verify();
    if (launches >= 100) {
        unsigned char found;
        CHECK(hipMemcpyWithStream(&found, buffer + BYTES - 1, 1, hipMemcpyDeviceToHost, stream));
        EXPECT(found == last_fill);
    }
    printf("{\"thread\":%u,\"tid\":%d,\"stream_handle\":%lu}\n", index, gettid(), uintptr_t(stream));
}

void stress(const uint64_t *numbers)
{
    std::vector<std::thread> threads;
    for (unsigned index = 0; index < numbers[0]; index++)
        threads.emplace_back(stress_thread, index, numbers[1], new_stream());
    for (std::thread &thread : threads)
        thread.join();
}

void queued(const uint64_t *numbers)
{
    Tally tally;
    hipStream_t stream = new_stream();
    // The first kernel holds the queue while the host fills the ring.
    for (unsigned sequence = 1; sequence <= numbers[0]; sequence++)
        tally.launch(kernels::queued, sequence, 1, stream, sequence == 1 ? 300 * MILLISECOND : 0);
    CHECK(hipStreamSynchronize(stream));
    tally.verify();
}

void graph(const uint64_t *numbers)
{
    uint64_t nodes = numbers[0], replays = numbers[1];
    Tally tally;
    hipStream_t stream = new_stream();
    hipGraph_t captured;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (unsigned index = 0; index < nodes; index++)
        tally.launch(kernels::node, index + 1, 1, stream);
    CHECK(hipStreamEndCapture(stream, &captured));

    hipGraphExec_t executable;
    CHECK(hipGraphInstantiate(&executable, captured, nullptr, nullptr, 0));
    for (uint64_t replay = 0; replay < replays; replay++)
        CHECK(hipGraphLaunch(executable, stream));
    CHECK(hipStreamSynchronize(stream));
    tally.verify(replays);
}

static long signals_created()
{
    // ROCr keeps a tool's symbols out of the global scope.
    void *tool = dlopen(COUNTING_TOOL, RTLD_LAZY | RTLD_NOLOAD);
    return tool ? reinterpret_cast<unsigned long (*)()>(dlsym(tool, "signals_created"))() : -1;
}

void steady(const uint64_t *numbers)
{
    Tally tally;
    hipStream_t stream = new_stream();
    for (uint64_t round = 0; round < numbers[0]; round++) {
        for (unsigned sequence = 1; sequence <= numbers[1]; sequence++)
            tally.launch(kernels::tick, sequence, 1, stream);
        CHECK(hipStreamSynchronize(stream));
        tally.verify();
        sleep_ms(50);
        printf("%ld\n", signals_created());
    }
}

static bool input_closed()
{
    pollfd input = {STDIN_FILENO, POLLIN, 0};
    char ignored[256];
    return poll(&input, 1, 0) > 0 && read(STDIN_FILENO, ignored, sizeof ignored) <= 0;
}

void forever(const uint64_t *)
{
    Tally tally;
    hipStream_t stream = new_stream();
    hipEvent_t start = new_event(), stop = new_event();
    char *host = pinned_memory(sizeof(uint64_t)), *device = device_memory(sizeof(uint64_t));
    puts("ready");

    uint64_t rounds = 0;
    do {
        memcpy(host, &++rounds, sizeof rounds);
        tally.launch(kernels::tick, 1, 1, stream);
        CHECK(hipExtLaunchKernel(kernels::tick, 2, 1, tally.arguments(2, 1), 0, stream, start, stop, 0));
        CHECK(hipMemcpyAsync(device, host, sizeof rounds, hipMemcpyHostToDevice, stream));
        CHECK(hipStreamSynchronize(stream));
        tally.verify();
    } while (!input_closed());

    uint64_t copied;
    CHECK(hipMemcpy(&copied, device, sizeof copied, hipMemcpyDeviceToHost));
    EXPECT(copied == rounds);
    printf("%lu\n", rounds);
}

void cooperative(const uint64_t *)
{
    Tally tally;
    hipStream_t stream = new_stream();
    CHECK(hipLaunchCooperativeKernel(kernels::together, 2, 64, tally.arguments(2, 64), 0, stream));
    tally.launch(kernels::tick, 3, 64, stream);
    CHECK(hipStreamSynchronize(stream));
    tally.verify();
}

void hang(const uint64_t *numbers)
{
    Tally tally;
    hipStream_t stream = new_stream();
    // From a code object, since C++ cannot give a function this name.
    hipFunction_t slow = load_function(CODE_OBJECTS "/long.hsaco", "long");
    for (unsigned sequence = 1; sequence <= 3; sequence++)
        tally.launch(kernels::tick, sequence, 1, stream);
    void **arguments = tally.arguments(1, 1, numbers[0] * MILLISECOND);
    CHECK(hipModuleLaunchKernel(slow, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
    CHECK(hipStreamSynchronize(stream));
    tally.verify();
}

void launch_loop(const uint64_t *numbers)
{
    uint64_t calls = numbers[0];
    Tally tally;
    hipStream_t stream = new_stream();
    // Loads the code and creates the queue, which the first launch would otherwise pay for.
    hipFuncAttributes attributes;
    CHECK(hipFuncGetAttributes(&attributes, kernels::tick));
    CHECK(hipEventRecord(new_event(), stream));
    CHECK(hipStreamSynchronize(stream));

    uint64_t start = now();
    for (uint64_t call = 0; call < calls; call++)
        tally.launch(kernels::tick, 1, 1, stream);
    double elapsed = now() - start;
    CHECK(hipStreamSynchronize(stream));
    tally.verify();
    printf("{\"calls\":%lu,\"ns_per_call\":%.1f}\n", calls, calls ? elapsed / calls : 0);
}
