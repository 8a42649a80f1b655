/* One dispatch through each entry point that touches a write index or rings a doorbell. */
#include "runtime.h"

typedef void ring_function(hsa_signal_t, hsa_signal_value_t);

static uint64_t (*const LOADS[])(const hsa_queue_t *) = {
    hsa_queue_load_write_index_scacquire,
    hsa_queue_load_write_index_relaxed,
};
static void (*const STORES[])(const hsa_queue_t *, uint64_t) = {
    hsa_queue_store_write_index_relaxed,
    hsa_queue_store_write_index_screlease,
};
static uint64_t (*const SWAPS[])(const hsa_queue_t *, uint64_t, uint64_t) = {
    hsa_queue_cas_write_index_scacq_screl,
    hsa_queue_cas_write_index_scacquire,
    hsa_queue_cas_write_index_relaxed,
    hsa_queue_cas_write_index_screlease,
};
static uint64_t (*const ADDS[])(const hsa_queue_t *, uint64_t) = {
    hsa_queue_add_write_index_scacq_screl,
    hsa_queue_add_write_index_scacquire,
    hsa_queue_add_write_index_relaxed,
    hsa_queue_add_write_index_screlease,
};
static ring_function *const RINGS[] = {
    hsa_signal_store_relaxed,
    hsa_signal_store_screlease,
    hsa_signal_silent_store_relaxed,
    hsa_signal_silent_store_screlease,
};

static hsa_queue_t *queue;
static struct kernel kernel;
static uint64_t next;

/* Waits for the dispatch, so that a later ring cannot make up for one that was missed. */
static void submit(ring_function *ring)
{
    hsa_signal_t done = new_signal(1);
    publish(prepare(queue, next, kernel, next + 1, done), HSA_PACKET_TYPE_KERNEL_DISPATCH);
    ring(queue->doorbell_signal, next++);
    await_zero(done);
    CHECK(hsa_signal_destroy(done));
}

void index_calls(NO_NUMBERS)
{
    start();
    kernel = load_kernel("plain");
    queue = new_queue();

    for (size_t i = 0; i < LENGTH(LOADS); i++) {
        hsa_queue_add_write_index_relaxed(queue, 1);
        EXPECT(LOADS[i](queue) == next + 1);
        submit(hsa_signal_store_screlease);
    }
    for (size_t i = 0; i < LENGTH(STORES); i++) {
        STORES[i](queue, next + 1);
        submit(hsa_signal_store_screlease);
    }
    for (size_t i = 0; i < LENGTH(SWAPS); i++) {
        EXPECT(SWAPS[i](queue, next + 7, next + 8) == next); /* must fail and change nothing */
        EXPECT(SWAPS[i](queue, next, next + 1) == next);
        submit(hsa_signal_store_screlease);
    }
    for (size_t i = 0; i < LENGTH(ADDS); i++) {
        EXPECT(ADDS[i](queue, 1) == next);
        submit(hsa_signal_store_screlease);
    }
    for (size_t i = 0; i < LENGTH(RINGS); i++) {
        EXPECT(hsa_queue_add_write_index_relaxed(queue, 1) == next);
        submit(RINGS[i]);
    }

    CHECK(hsa_queue_destroy(queue));
    finish();
    printf("%lu\n", next);
}
