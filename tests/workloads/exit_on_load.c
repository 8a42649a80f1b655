/* A library that starts the driver, runs 10 kernels and ends the process with status 5, all while the
 * dynamic loader holds its lock. */
#include "common.h"

__attribute__((constructor)) static void run_and_leave(void)
{
    use_device(0);
    CUfunction kernel = function_in(load_module(), "on_load");
    for (unsigned i = 1; i <= 10; i++)
        launch(kernel, i, 1, NULL);
    CHECK(cuStreamSynchronize(NULL));
    exit(5);
}
