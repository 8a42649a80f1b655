/* Maps the simulated timeline onto the client's clock. One offset serves until that clock steps,
 * which keeps durations and the distances between records exact. */
#include "tool.h"

enum { SAMPLES = 16, SAME_CLOCK = 1000, STEP = 1000000, RATE_INTERVAL = 20000000 };

static _Atomic CUpti_TimestampCallbackFunc client_clock;
static _Atomic int64_t offset;
/* How many ticks the client's clock gains in a nanosecond, counted from `origin`. */
static _Atomic double gain;
static _Atomic uint64_t origin;

static uint64_t in_ticks(uint64_t time)
{
    return time + (int64_t)(gain * (int64_t)(time - origin));
}

static uint64_t read_clock(void)
{
    CUpti_TimestampCallbackFunc clock = client_clock;
    if (clock)
        return clock();
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static int64_t measure_offset(void)
{
    uint64_t tightest = UINT64_MAX;
    int64_t measured = 0;
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t before = sim_now(), time = read_clock(), span = sim_now() - before;
        if (span < tightest) {
            tightest = span;
            measured = time - in_ticks(before + span / 2);
        }
    }
    return llabs(measured) < SAME_CLOCK ? 0 : measured;
}

void calibrate_clock(void)
{
    int64_t measured = measure_offset();
    if (llabs(measured - offset) > STEP)
        offset = measured;
}

uint64_t client_time(uint64_t time)
{
    return in_ticks(time) + offset;
}

/* The clock of a client that starts late. Kineto's counts the processor's cycles, and it registers
 * the same one for each profile. */
static void set_cycle_clock(CUpti_TimestampCallbackFunc clock)
{
    if (clock == client_clock)
        return;
    client_clock = clock;
    gain = 0;
    int64_t first = measure_offset();
    origin = sim_now();
    sim_sleep_until(origin + RATE_INTERVAL);
    int64_t second = measure_offset();
    gain = (double)(second - first) / (sim_now() - origin);
    offset = measure_offset();
}

CUptiResult set_clock(CUpti_TimestampCallbackFunc clock)
{
    bool is_new_session = has_restarted && !any_kind_is_enabled();
    if (is_new_session || ((!client_clock || client_clock == clock) && called_by_kineto())) {
        set_cycle_clock(clock);
        return CUPTI_SUCCESS;
    }
    if (client_clock)
        breach("a second timestamp callback leaves records in two clocks");
    if (driver->context_exists())
        breach("timestamp callback set after a context exists");
    forbid_after_enable("timestamp callback");
    client_clock = clock;
    offset = measure_offset();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock)
{
    BEGIN(CLASSIC);
    return clock ? set_clock(clock) : CUPTI_ERROR_INVALID_PARAMETER;
}

static CUptiResult get_timestamp(uint64_t *time)
{
    if (!time)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *time = read_clock();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *time)
{
    BEGIN(EITHER);
    forbid_under_v2(__func__);
    return get_timestamp(time);
}

#if SINCE(V13_3)
CUptiResult cuptiGetTimestamp_v2(CUpti_SubscriberHandle subscriber, uint64_t *time)
{
    BEGIN(V2);
    check_subscriber(__func__, subscriber);
    return get_timestamp(time);
}
#endif
