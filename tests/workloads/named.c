/* named NAME...
 *
 * Launches a kernel of each name, within an NVTX range of the same name. */
#include "common.h"

#include <nvtx3/nvToolsExt.h>

int main(int argc, char **argv)
{
    use_device(0);
    CUmodule module = load_module();
    CUstream stream = new_stream();
    for (int i = 1; i < argc; i++) {
        nvtxRangePushA(argv[i]);
        launch(function_in(module, argv[i]), 1, 1, stream);
        nvtxRangePop();
    }
    CHECK(cuStreamSynchronize(stream));
}
