/* timed STREAM:MICROSECONDS:NAME... [-- PROGRAM...]
 *
 * Runs each kernel for exactly that long on stream 0 or 1, which both start at one moment. It then becomes PROGRAM. */
#include "common.h"

int main(int argc, char **argv)
{
    use_device(0);
    CUmodule module = load_module();
    CUstream streams[] = {new_stream(), new_stream()};
    uint64_t origin = sim_now() + 10 * MILLISECOND;
    uint64_t ends[] = {origin, origin};
    int i = 1;
    for (; i < argc && strcmp(argv[i], "--"); i++) {
        unsigned lane, microseconds;
        int name_at;
        if (sscanf(argv[i], "%u:%u:%n", &lane, &microseconds, &name_at) != 2 || lane > 1)
            usage("timed STREAM:MICROSECONDS:NAME... [-- PROGRAM...]");
        const char *name = argv[i] + name_at;
        CUfunction kernel = function_in(module, name);
        struct sim_record record = {.timing = SIM_FINISHED, .start = ends[lane], .name = name};
        record.end = ends[lane] += microseconds * 1000ull;
        simDictate(&record, 1, 0);
        launch(kernel, 1, 1, streams[lane]);
    }
    sim_sleep_until(ends[0] > ends[1] ? ends[0] : ends[1]);
    CHECK(cuCtxSynchronize());
    if (i + 1 < argc) {
        /* An exec runs no exit handler, so the records must have gone by then. */
        sleep_for(SECOND);
        execvp(argv[i + 1], argv + i + 1);
        return 1;
    }
}
