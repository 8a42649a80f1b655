// npu XCLBIN cpp|c|forever RUNS [TRACE [INSTRUCTIONS]]
//
// Runs a kernel on XRT, through its C++ or its C interface, once stdin is closed. After each run it puts the words of
// TRACE behind an output, as the device would. At the end it makes XRT throw, and prints "caught".
#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>
#include <xrt/xrt_bo.h>
#include <xrt/xrt_device.h>
#include <xrt/xrt_kernel.h>

constexpr size_t BYTES = 1 << 17, OUTPUT_BYTES = 4100;

static void load(const char *path, char *to)
{
    if (path)
        std::ifstream(path, std::ios::binary).read(to, BYTES - OUTPUT_BYTES);
}

static void through_cpp(const char *xclbin, long runs, const char *trace, const char *design)
{
    xrt::device device(0);
    xrt::kernel kernel(device, device.load_xclbin(xclbin), "MLIR_AIE");
    xrt::bo instructions(device, BYTES, kernel.group_id(1)), output(device, BYTES, kernel.group_id(3));
    load(design, instructions.map<char *>());
    instructions.sync(XCL_BO_SYNC_BO_TO_DEVICE);
    memset(output.map(), 0, BYTES);
    memset(output.map(), 0xf0, OUTPUT_BYTES);
    for (long run = 0; run != runs; run++) {
        if (kernel(uint64_t{3}, instructions, 0, output).wait() != ERT_CMD_STATE_COMPLETED)
            exit(1);
        load(trace, output.map<char *>() + OUTPUT_BYTES);
        for (int twice = 0; twice < 2; twice++)
            output.sync(XCL_BO_SYNC_BO_FROM_DEVICE);
    }
    try {
        xrt::bo(output, 64, 0).sync(XCL_BO_SYNC_BO_FROM_DEVICE, 2 * BYTES, 0);
    } catch (const std::exception &) {
        puts("caught");
    }
    output.sync(XCL_BO_SYNC_BO_TO_DEVICE);
}

static void through_c(const char *xclbin, long runs, const char *trace)
{
    xrtDeviceHandle device = xrtDeviceOpen(0);
    xuid_t uuid;
    if (xrtDeviceLoadXclbinFile(device, xclbin) || xrtDeviceGetXclbinUUID(device, uuid))
        exit(1);
    xrtKernelHandle kernel = xrtPLKernelOpen(device, uuid, "MLIR_AIE");
    xrtBufferHandle output = xrtBOAlloc(device, BYTES, 0, xrtKernelArgGroupId(kernel, 3));
    memset(xrtBOMap(output), 0, BYTES);
    xrtRunHandle handle = xrtRunOpen(kernel);
    for (long run = 0; run != runs; run++) {
        if (xrtRunStart(handle) || xrtRunWait(handle) != ERT_CMD_STATE_COMPLETED)
            exit(1);
        load(trace, static_cast<char *>(xrtBOMap(output)) + OUTPUT_BYTES);
        xrtBOSync(output, XCL_BO_SYNC_BO_FROM_DEVICE, BYTES, 0);
    }
    xrtRunClose(handle);
    xrtBOFree(output);
    xrtKernelClose(kernel);
    xrtDeviceClose(device);
}

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;
    while (getchar() != EOF)
        continue;
    std::string how = argv[2];
    if (how == "c")
        through_c(argv[1], atol(argv[3]), argv[4]);
    else
        through_cpp(argv[1], how == "forever" ? -1 : atol(argv[3]), argv[4], argc > 5 ? argv[5] : nullptr);
}
