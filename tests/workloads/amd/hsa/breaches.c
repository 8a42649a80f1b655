/* Cases that break the rules of a queue, to show that the simulation notices. It aborts each one. */
#include "runtime.h"

static hsa_queue_t *queue;
static struct kernel kernel;

static void set_up(void)
{
    start();
    kernel = load_kernel("plain");
    queue = new_queue();
    dispatch(queue, kernel, 1, NO_SIGNAL);
    drain(queue);
}

static void await_abort(void)
{
    sleep_ms(10000);
    expect(0, "an abort");
}

void breach_index(NO_NUMBERS)
{
    set_up();
    hsa_queue_store_write_index_screlease(queue, 1);
    await_abort();
}

void breach_doorbell(NO_NUMBERS)
{
    set_up();
    hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_load_write_index_relaxed(queue));
    await_abort();
}

void breach_kernel(NO_NUMBERS)
{
    set_up();
    kernel.object += 64;
    dispatch(queue, kernel, 1, NO_SIGNAL);
    await_abort();
}

/* It never rings, so this also shows that the device does not wait for the doorbell. */
void breach_packet(NO_NUMBERS)
{
    set_up();
    publish(slot_of(queue, hsa_queue_add_write_index_relaxed(queue, 1)), HSA_PACKET_TYPE_AGENT_DISPATCH);
    await_abort();
}

void breach_change(NO_NUMBERS)
{
    set_up();
    hsa_signal_t held = new_signal(1), reached = new_signal(1), gate = new_signal(1);
    barrier(queue, held, NO_SIGNAL);
    barrier(queue, NO_SIGNAL, reached);
    barrier(queue, gate, NO_SIGNAL);
    hsa_kernel_dispatch_packet_t *packet = dispatch(queue, kernel, 1, NO_SIGNAL);
    /* By the time that `reached` completes, the device has looked at the whole ring. */
    hsa_signal_store_screlease(held, 0);
    await_zero(reached);
    packet->completion_signal = new_signal(1);
    hsa_signal_store_screlease(gate, 0);
    await_abort();
}
