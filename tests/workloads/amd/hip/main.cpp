// `hip CASE NUMBERS...`: HIP programs that check their own results.
#include "program.h"

extern "C" {
TWIN(stress)
TWIN(queued)
TWIN(node)
TWIN(tick)
TWIN(spin)
TWIN(together)
TWIN(_Z6scaledIfLi3EEvPmm)
TWIN(loaded)
TWIN(long)
}

static const test_case CASES[] = {
    {"stress", " THREADS LAUNCHES", stress},
    {"queued", " LAUNCHES", queued},
    {"graph", " NODES REPLAYS", graph},
    {"variants", "", variants},
    {"ranges", "", ranges},
    {"peer", " BYTES COUNT", peer},
    {"events", "", events},
    {"steady", " ROUNDS LAUNCHES", steady},
    {"forever", "", forever},
    {"cooperative", "", cooperative},
    {"hang", " MILLISECONDS", hang},
    {"axpy", " VARIANT", axpy},
    {"streams", " PHASES", streams},
    {"meet", " GPU", rendezvous},
    {"launch-loop", " LAUNCHES", launch_loop},
};

int main(int, char **argv)
{
    return run_case(CASES, LENGTH(CASES), argv);
}
