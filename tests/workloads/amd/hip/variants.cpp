// Calls each kind of entry point and reports every call. Sizes are distinct primes, or products of
// them, so that a misread argument cannot pass for the right one.
#include "report.h"

#include <vector>

// Calls `api` and reports it with `facts`, a chain of Report's setters.
#define CALL(api, facts, ...) Report(#api) facts.returned(api(__VA_ARGS__))
// For an export that the headers lack, and whose type is that of `like`.
#define CALL_LIKE(like, api, facts, ...) \
    Report(#api) facts.returned(exported<decltype(like)>(#api)(__VA_ARGS__))
// The address is only known after the call.
#define ALLOCATE(api, facts, pointer, ...)               \
    do {                                                 \
        hipError_t result = api(&pointer, __VA_ARGS__);  \
        Report(#api) facts.at(pointer).returned(result); \
    } while (0)

namespace {

constexpr hipMemcpyKind IN = hipMemcpyHostToDevice, OUT = hipMemcpyDeviceToHost,
                        WITHIN = hipMemcpyDeviceToDevice;
constexpr size_t PITCH = 512;

class Variants {
public:
    Variants()
    {
        ALLOCATE(hipMalloc, .of(1000003), first, 1000003);
        ALLOCATE(hipMalloc, .of(1000033), second, 1000033);
        ALLOCATE(hipHostMalloc, .of(1000037), sent, 1000037, 0);
        ALLOCATE(hipHostMalloc, .of(1000039), received, 1000039, 0);
        ALLOCATE(hipHostMalloc, .of(101), sum, 101, 0);
        CHECK(hipDeviceEnablePeerAccess(1, 0));
        CHECK(hipSetDevice(1));
        ALLOCATE(hipMalloc, .of(1000081), remote, 1000081);
        CHECK(hipSetDevice(0));
    }

    ~Variants()
    {
        for (void *memory : {first, second, remote})
            CALL(hipFree, .at(memory), memory);
        for (void *memory : {sent, received, sum})
            CALL(hipHostFree, .at(memory), memory);
    }

    void launches()
    {
        Tally tally(memset(sum, 0, sizeof(uint64_t)));
        launch_variants(stream, tally);
        hipEvent_t done = new_event();
        CHECK(hipEventRecord(done, stream));
        CALL(hipEventSynchronize, , done);
        CALL_LIKE(hipStreamSynchronize, hipStreamSynchronize_spt, .on(stream), stream);
        CALL(hipDeviceSynchronize, , );
        tally.verify();
    }

    // Each group passes new data along a chain of ever shorter copies, and checks what arrives.
    void blocking_copies()
    {
        renew();
        CALL(hipMemcpy, .of(100151), first, sent, 100151, IN);
        CALL(hipMemcpyDtoD, .of(100129), second, first, 100129);
        CALL(hipMemcpyPeer, .of(100109), remote, 1, second, 0, 100109);
        CALL(hipDeviceSynchronize, , );
        CALL(hipMemcpyDtoH, .of(100103), received, remote, 100103);
        arrived(100103);

        renew();
        CALL(hipMemcpyHtoD, .of(100069), first, sent, 100069);
        CALL(hipMemcpy, .of(100057), second, first, 100057, WITHIN);
        CALL(hipMemcpyWithStream, .on(stream).of(100049), first, second, 100049, WITHIN, stream);
        sync();
        CALL_LIKE(hipMemcpy, hipMemcpy_spt, .of(100043), received, first, 100043, OUT);
        arrived(100043);
    }

    void async_copies()
    {
        renew();
        CALL(hipMemcpyAsync, .on(stream).of(200063), first, sent, 200063, IN, stream);
        CALL(hipMemcpyDtoDAsync, .on(stream).of(200041), second, first, 200041, stream);
        CALL(hipMemcpyPeerAsync, .on(stream).of(200033), remote, 1, second, 0, 200033, stream);
        CALL(hipMemcpyDtoHAsync, .on(stream).of(200029), received, remote, 200029, stream);
        sync();
        arrived(200029);

        renew();
        CALL(hipMemcpyHtoDAsync, .on(stream).of(200023), first, sent, 200023, stream);
        CALL_LIKE(hipMemcpyAsync, hipMemcpyAsync_spt, .on(stream).of(200017), received, first, 200017, OUT,
                  stream);
        sync();
        arrived(200017);
    }

    void symbol_copies()
    {
        renew();
        CALL(hipMemcpyToSymbol, .of(1019), kernels::table, sent, 1019, 0, IN);
        CALL(hipMemcpyFromSymbol, .of(1013), received, kernels::table, 1013, 0, OUT);
        arrived(1013);

        renew();
        CALL(hipMemcpyToSymbolAsync, .on(stream).of(1031), kernels::table, sent, 1031, 0, IN, stream);
        CALL(hipMemcpyFromSymbolAsync, .on(stream).of(1021), received, kernels::table, 1021, 0, OUT, stream);
        sync();
        arrived(1021);
    }

    void rectangle_copies()
    {
        renew();
        CALL(hipMemcpy2D, .of(113 * 19), first, PITCH, sent, PITCH, 113, 19, IN);
        CALL(hipMemcpy2DAsync, .on(stream).of(109 * 17), second, 2 * PITCH, first, PITCH, 109, 17, WITHIN,
             stream);
        sync();
        CALL_LIKE(hipMemcpy2D, hipMemcpy2D_spt, .of(107 * 13), received, PITCH, second, 2 * PITCH, 107, 13,
                  OUT);
        for (size_t row = 0; row < 13; row++)
            arrived(107, row * PITCH);
    }

    // Each fill is shorter than the one before, which leaves a stripe of every value.
    void fills()
    {
        CALL(hipMemsetD32, .of(4 * 3011), first, 0x01010101, 3011);
        CALL(hipMemsetD32Async, .on(stream).of(4 * 3001), first, 0x02020202, 3001, stream);
        CALL(hipMemsetD16, .of(2 * 4003), first, 0x0303, 4003);
        CALL(hipMemsetD16Async, .on(stream).of(2 * 4001), first, 0x0404, 4001, stream);
        CALL(hipMemsetD8, .of(7001), first, 5, 7001);
        CALL(hipMemsetD8Async, .on(stream).of(6007), first, 6, 6007, stream);
        CALL(hipMemset, .of(5003), first, 7, 5003);
        CALL(hipMemsetAsync, .on(stream).of(4007), first, 8, 4007, stream);
        sync(); // The per-thread stream does not wait for ours.
        CALL_LIKE(hipMemset, hipMemset_spt, .of(3019), first, 9, 3019);
        CALL(hipDeviceSynchronize, , );
        CALL(hipMemset2D, .of(131 * 5), first, PITCH, 10, 131, 5);
        CALL(hipMemset2DAsync, .on(stream).of(127 * 3), first, PITCH, 11, 127, 3, stream);
        sync();

        std::vector<char> expected(4 * 3011);
        char value = 0;
        for (size_t bytes : {4 * 3011, 4 * 3001, 2 * 4003, 2 * 4001, 7001, 6007, 5003, 4007, 3019})
            memset(expected.data(), ++value, bytes);
        for (size_t row = 0; row < 5; row++) {
            memset(&expected[row * PITCH], 10, 131);
            memset(&expected[row * PITCH], 11, row < 3 ? 127 : 0);
        }
        CALL(hipMemcpy, .of(12049), received, first, 12049, OUT);
        EXPECT(!memcmp(received, expected.data(), expected.size()));
    }

    void allocations()
    {
        void *memory = nullptr;
        ALLOCATE(hipExtMallocWithFlags, .of(300007), memory, 300007, hipDeviceMallocDefault);
        CALL(hipFree, .at(memory), memory);
        ALLOCATE(hipMallocManaged, .of(300017), memory, 300017, hipMemAttachGlobal);
        CALL(hipFree, .at(memory), memory);
        ALLOCATE(hipMallocAsync, .on(stream).of(300023), memory, 300023, stream);
        CALL(hipFreeAsync, .on(stream).at(memory), memory, stream);
        sync();

        constexpr size_t TOO_MUCH = 1099511627791;
        Report("hipMalloc").of(TOO_MUCH).returned(hipMalloc(&memory, TOO_MUCH), hipErrorOutOfMemory);
    }

private:
    void sync() { CALL(hipStreamSynchronize, .on(stream), stream); }

    void renew()
    {
        generation++;
        for (size_t i = 0; i < 300000; i++)
            static_cast<char *>(sent)[i] = (i + generation) % 251;
    }

    void arrived(size_t bytes, size_t offset = 0) const
    {
        EXPECT(!memcmp(static_cast<char *>(received) + offset, static_cast<char *>(sent) + offset, bytes));
    }

    hipStream_t stream = new_stream();
    void *first, *second, *remote; // on the GPUs
    void *sent, *received, *sum;   // pinned
    unsigned generation = 0;
};

} // namespace

void variants(const uint64_t *)
{
    // HIP 7 would back hipMallocAsync with virtual memory handles, which the simulation lacks.
    setenv("DEBUG_HIP_MEM_POOL_VMHEAP", "0", 0);
    Variants calls;
    calls.launches();
    calls.blocking_copies();
    calls.async_copies();
    calls.symbol_copies();
    calls.rectangle_copies();
    calls.fills();
    calls.allocations();
}
