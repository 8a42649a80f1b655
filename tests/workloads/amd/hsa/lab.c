/* Destroys the queue that has the turn, and one that awaits it. */
#include "runtime.h"

static _Atomic int begun;

uint64_t sim_kernel_long(__attribute__((unused)) const struct sim_dispatch *dispatch)
{
    begun = 1;
    return 600ull * SECOND;
}

void abandon_turn(NO_NUMBERS)
{
    start();
    struct kernel endless = load_kernel("long"), plain = load_kernel("plain");
    hsa_queue_t *holder = new_queue(), *waiter = new_queue(), *last = new_queue();
    dispatch(holder, endless, 1, NO_SIGNAL);
    dispatch(holder, endless, 2, NO_SIGNAL);
    while (!begun)
        sleep_ms(1);
    dispatch(waiter, endless, 3, NO_SIGNAL);
    dispatch(last, plain, 4, NO_SIGNAL);
    write_off(1 + 2 + 3);
    sleep_ms(100);
    CHECK(hsa_queue_destroy(waiter));
    CHECK(hsa_queue_destroy(holder));
    drain(last);
    finish();
}
