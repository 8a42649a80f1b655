/* The client's buffers: requested on application threads, filled, and handed back out of order,
 * full ones by a thread of ours and the rest by a flush. */
#include "tool.h"

#include <search.h>
#include <signal.h>
#include <unistd.h>

enum { DELIVERY_PAUSE = 2000000, CALIBRATION_PERIOD = 100000000 };

/* Where a record lies in its buffer. */
struct slot {
    uint32_t offset;
    uint16_t size, end_offset;
    uint64_t finished_at;
};

struct buffer {
    uint8_t *bytes;
    size_t size, valid, max_records;
    struct slot *slots;
    size_t count, capacity;
    uint64_t finished_at; /* of its last record to finish */
    uint64_t thread;
    bool full;
    struct buffer *next;
};

/* Holds the buffer being filled: one lane per thread, or one for all. */
struct lane {
    pthread_mutex_t lock;
    struct buffer *buffer;
    struct lane *next;
};

enum reach { FULL_ONLY, FINISHED, EVERYTHING };

static CUpti_BuffersCallbackRequestFunc request_classic;
static CUpti_BuffersCallbackCompleteFunc complete_classic;
#if SINCE(V13_3)
static CUpti_BuffersCallbackRequestFunc_v2 request_v2;
static CUpti_BuffersCallbackCompleteFunc_v2 complete_v2;
#endif
__thread bool has_requested_buffer;
static atomic_bool registered;
/* How far a flush that has already returned asked to deliver. */
static _Atomic enum reach owed = FULL_ONLY;

/* Lock order: lanes, a lane or delivery, queue. */
static pthread_mutex_t lanes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct lane shared_lane = {.lock = PTHREAD_MUTEX_INITIALIZER};
static struct lane *lanes = &shared_lane;
static pthread_key_t lane_key;

static pthread_mutex_t delivery_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t random_state;

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queue_changed = PTHREAD_COND_INITIALIZER;
static struct buffer *queue; /* newest first, which is the order of delivery */
static size_t full_in_queue;
static void *outstanding; /* a search tree of the buffers that we hold */

uint64_t thread_id(void)
{
    return settings.system_thread_ids ? (uint64_t)gettid() : (uint64_t)pthread_self();
}

/* Overlapping buffers compare equal. */
static int compare_buffers(const void *left, const void *right)
{
    const struct buffer *a = left, *b = right;
    return (a->bytes >= b->bytes + b->size) - (b->bytes >= a->bytes + a->size);
}

static void call_request(struct buffer *buffer)
{
    inside = BUFFER_CALLBACK;
#if SINCE(V13_3)
    CUpti_BufferCallbackRequestInfo info = {sizeof info};
    if (request_v2)
        request_v2(&buffer->bytes, &buffer->size, &buffer->max_records, &info);
#endif
    if (request_classic)
        request_classic(&buffer->bytes, &buffer->size, &buffer->max_records);
    inside = NO_CALLBACK;
}

static void call_complete(const struct buffer *buffer)
{
    enum callback outer = inside;
    inside = BUFFER_CALLBACK;
#if SINCE(V13_3)
    if (complete_v2)
        complete_with_layouts(complete_v2, buffer->bytes, buffer->size, buffer->valid,
                              buffer->thread);
#endif
    if (complete_classic)
        complete_classic(NULL, 0, buffer->bytes, buffer->size, buffer->valid);
    inside = outer;
}

static struct buffer *request_buffer(size_t needed)
{
    struct buffer *buffer = NEW(struct buffer);
    buffer->thread = thread_id();
    call_request(buffer);
    has_requested_buffer = true;
    if (!buffer->bytes) {
        if (!SINCE(V12_9))
            breach("a null buffer crashes CUPTI before 12.9");
        free(buffer);
        return NULL;
    }
    if ((uintptr_t)buffer->bytes % 8)
        breach("buffer %p is not aligned to 8 bytes", (void *)buffer->bytes);
    if (buffer->size < needed)
        breach("a buffer of %zu bytes cannot hold a record of %zu", buffer->size, needed);

    pthread_mutex_lock(&queue_lock);
    struct buffer **held = allocated(tsearch(buffer, &outstanding, compare_buffers));
    if (*held != buffer)
        breach("buffer %p is still outstanding", (void *)buffer->bytes);
    pthread_mutex_unlock(&queue_lock);
    return buffer;
}

/* Moves the lane's buffer to the queue. */
static void retire(struct lane *lane, bool full)
{
    struct buffer *buffer = lane->buffer;
    lane->buffer = NULL;
    buffer->full = full;
    pthread_mutex_lock(&queue_lock);
    buffer->next = queue;
    queue = buffer;
    if (full && full_in_queue++ == 0)
        pthread_cond_signal(&queue_changed);
    pthread_mutex_unlock(&queue_lock);
}

/* The buffer of a thread that has ended waits for the next flush. */
static void close_lane(void *own)
{
    struct lane *lane = own;
    pthread_mutex_lock(&lanes_lock);
    struct lane **link = &lanes;
    while (*link != lane)
        link = &(*link)->next;
    *link = lane->next;
    if (lane->buffer)
        retire(lane, false);
    pthread_mutex_unlock(&lanes_lock);
    free(lane);
}

static struct lane *own_lane(void)
{
    if (!settings.per_thread_buffers)
        return &shared_lane;
    struct lane *lane = pthread_getspecific(lane_key);
    if (!lane) {
        lane = NEW(struct lane);
        pthread_mutex_init(&lane->lock, NULL);
        pthread_setspecific(lane_key, lane);
        pthread_mutex_lock(&lanes_lock);
        lane->next = lanes;
        lanes = lane;
        pthread_mutex_unlock(&lanes_lock);
    }
    return lane;
}

static bool has_room(const struct buffer *buffer, size_t size)
{
    return buffer->valid + size <= buffer->size &&
           (!buffer->max_records || buffer->count < buffer->max_records);
}

static void append(struct buffer *buffer, const struct encoded *record, uint64_t finished_at)
{
    if (buffer->count == buffer->capacity) {
        buffer->capacity = buffer->capacity * 4 + 16;
        buffer->slots = allocated(realloc(buffer->slots, buffer->capacity * sizeof *buffer->slots));
    }
    buffer->slots[buffer->count++] =
        (struct slot){buffer->valid, record->size, record->end_offset, finished_at};
    memcpy(buffer->bytes + buffer->valid, record->bytes, record->size);
    buffer->valid += record->size;
    if (finished_at > buffer->finished_at)
        buffer->finished_at = finished_at;
}

bool store(const struct encoded *record, uint64_t finished_at)
{
    if (!registered)
        breach("a kind is enabled, but no buffer callbacks are registered");
    struct lane *lane = own_lane();
    pthread_mutex_lock(&lane->lock);
    if (lane->buffer && !has_room(lane->buffer, record->size))
        retire(lane, true);
    if (!lane->buffer)
        lane->buffer = request_buffer(record->size);
    bool stored = lane->buffer;
    if (stored)
        append(lane->buffer, record, finished_at);
    pthread_mutex_unlock(&lane->lock);
    return stored;
}

/* Shuffles the records, and blanks the end time of those that are still running. */
static void finish(struct buffer *buffer, uint64_t now)
{
    uint8_t *original = memcpy(allocated(malloc(buffer->valid)), buffer->bytes, buffer->valid);
    uint8_t *out = buffer->bytes;
    for (size_t left = buffer->count; left; left--) {
        struct slot *slot = &buffer->slots[next_random(&random_state) % left];
        memcpy(out, original + slot->offset, slot->size);
        if (slot->finished_at > now && slot->end_offset)
            memset(out + slot->end_offset, 0, sizeof(uint64_t));
        out += slot->size;
        *slot = buffer->slots[left - 1];
    }
    free(original);
}

static bool is_due(const struct buffer *buffer, enum reach reach, uint64_t now)
{
    return reach == EVERYTHING ||
           (buffer->finished_at <= now && (buffer->full || reach == FINISHED));
}

static struct buffer *take_due(enum reach reach, uint64_t now)
{
    struct buffer *due = NULL, **tail = &due;
    pthread_mutex_lock(&queue_lock);
    for (struct buffer **link = &queue; *link;) {
        struct buffer *buffer = *link;
        if (!is_due(buffer, reach, now)) {
            link = &buffer->next;
            continue;
        }
        *link = buffer->next;
        full_in_queue -= buffer->full;
        buffer->next = NULL;
        *tail = buffer;
        tail = &buffer->next;
    }
    pthread_mutex_unlock(&queue_lock);
    return due;
}

static void deliver(enum reach reach)
{
    pthread_mutex_lock(&delivery_lock);
    uint64_t now = sim_now();
    for (struct buffer *buffer = take_due(reach, now), *next; buffer; buffer = next) {
        next = buffer->next;
        finish(buffer, now);
        pthread_mutex_lock(&queue_lock);
        tdelete(buffer, &outstanding, compare_buffers);
        pthread_mutex_unlock(&queue_lock);
        call_complete(buffer);
        free(buffer->slots);
        free(buffer);
    }
    pthread_mutex_unlock(&delivery_lock);
}

static void *deliver_full_buffers(__attribute__((unused)) void *unused)
{
    pthread_setname_np(pthread_self(), "sim-cupti");
    for (;;) {
        uint64_t deadline = sim_now() + CALIBRATION_PERIOD;
        struct timespec until = {deadline / 1000000000, deadline % 1000000000};
        pthread_mutex_lock(&queue_lock);
        if (!full_in_queue)
            pthread_cond_clockwait(&queue_changed, &queue_lock, CLOCK_MONOTONIC, &until);
        pthread_mutex_unlock(&queue_lock);

        /* The pause lets later buffers overtake. */
        sim_sleep_until(sim_now() + DELIVERY_PAUSE);
        deliver(atomic_exchange(&owed, FULL_ONLY));
        calibrate_clock();
    }
    return NULL;
}

static void start_delivery(void)
{
    if (registered)
        return;
    random_state = seed();
    pthread_key_create(&lane_key, close_lane);

    /* The thread must not take signals that are meant for the application. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, deliver_full_buffers, NULL) == 0)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    registered = true;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete)
{
    BEGIN(CLASSIC);
    if (!request || !complete)
        return CUPTI_ERROR_INVALID_PARAMETER;
    request_classic = request;
    complete_classic = complete;
    start_delivery();
    return CUPTI_SUCCESS;
}

#if SINCE(V13_3)
CUptiResult cuptiActivityRegisterCallbacks_v2(CUpti_SubscriberHandle subscriber,
                                              CUpti_BuffersCallbackRequestFunc_v2 request,
                                              CUpti_BuffersCallbackCompleteFunc_v2 complete)
{
    BEGIN(V2);
    check_subscriber(__func__, subscriber);
    if (!request || !complete)
        return CUPTI_ERROR_INVALID_PARAMETER;
    request_classic = NULL;
    complete_classic = NULL;
    request_v2 = request;
    complete_v2 = complete;
    start_delivery();
    return CUPTI_SUCCESS;
}
#endif

CUptiResult cuptiActivityFlushAll(uint32_t flags)
{
    BEGIN(EITHER);
    if (inside == BUFFER_CALLBACK || inside == RESOURCE_CALLBACK)
        breach("flush from a buffer or resource callback");
    if (!registered)
        return CUPTI_ERROR_INVALID_OPERATION;
    enum reach reach = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? EVERYTHING : FINISHED;
    if (reach == EVERYTHING && any_kind_is_enabled() && !driver->exiting() && !called_by_kineto())
        breach("a forced flush within a session loses the end time of running kernels");

    pthread_mutex_lock(&lanes_lock);
    for (struct lane *lane = lanes; lane; lane = lane->next) {
        pthread_mutex_lock(&lane->lock);
        if (lane->buffer && is_due(lane->buffer, reach, sim_now()))
            retire(lane, false);
        pthread_mutex_unlock(&lane->lock);
    }
    pthread_mutex_unlock(&lanes_lock);
    if (getenv("SIM_LATE_DELIVERY"))
        owed = reach;
    else
        deliver(reach);
    return CUPTI_SUCCESS;
}

/* A period delivers only full buffers, which our thread does anyway. */
CUptiResult cuptiActivityFlushPeriod(__attribute__((unused)) uint32_t milliseconds)
{
    BEGIN(EITHER);
    return CUPTI_SUCCESS;
}
