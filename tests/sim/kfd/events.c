/* Events, the interrupts on which host threads sleep. */
#include "kfd.h"

#include <errno.h>
#include <stddef.h>

struct event {
    bool used;
    bool pending; /* set while nobody waited */
    uint32_t waiters;
    uint64_t age; /* grows each time that it is set */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct event events[KFD_SIGNAL_EVENT_LIMIT];

int event_create(struct kfd_ioctl_create_event_args *request)
{
    pthread_mutex_lock(&lock);
    uint32_t id = 1;
    while (id < LENGTH(events) && (events[id].used || events[id].waiters))
        id++;
    if (id < LENGTH(events))
        events[id] = (struct event){.used = true, .age = 1};
    pthread_mutex_unlock(&lock);
    if (id == LENGTH(events))
        return ENOMEM;

    request->event_id = request->event_slot_index = request->event_trigger_data = id;
    request->event_page_offset = 1; /* Never mapped: ROCr brings its own page for a discrete GPU. */
    return 0;
}

static int update(uint32_t id, void (*change)(struct event *))
{
    if (id >= LENGTH(events))
        return EINVAL;
    pthread_mutex_lock(&lock);
    change(&events[id]);
    bool awaited = events[id].waiters;
    pthread_mutex_unlock(&lock);
    if (awaited)
        pthread_cond_broadcast(&changed);
    return 0;
}

static void destroy(struct event *event)
{
    event->used = false;
}

static void set(struct event *event)
{
    event->age++;
    event->pending = !event->waiters;
}

static void reset(struct event *event)
{
    event->pending = false;
}

int event_destroy(uint32_t id)
{
    return update(id, destroy);
}

int event_set(uint32_t id)
{
    return update(id, set);
}

int event_reset(uint32_t id)
{
    return update(id, reset);
}

/* struct kfd_event_data as it has been since events got ages. */
struct wait_entry {
    uint64_t last_age; /* 0 if the caller does not track it */
    char unused[offsetof(struct kfd_event_data, event_id) - sizeof(uint64_t)];
    uint32_t id, padding;
};
_Static_assert(sizeof(struct wait_entry) == sizeof(struct kfd_event_data), "layout");

int event_wait(struct kfd_ioctl_wait_events_args *request)
{
    struct wait_entry *entries = (void *)request->events_ptr;
    uint32_t count = request->num_events;
    for (uint32_t i = 0; i < count; i++)
        if (entries[i].id >= LENGTH(events))
            return EINVAL;
    uint64_t known_ages[count + 1];
    struct timespec deadline = timespec_of(now(CLOCK_MONOTONIC) + (uint64_t)request->timeout * MILLISECOND);

    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < count; i++) {
        struct event *event = &events[entries[i].id];
        known_ages[i] = event->pending ? 0 : entries[i].last_age ?: event->age;
        event->pending = false;
        event->waiters++;
    }

    bool complete;
    for (bool late = false;; late = pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline)) {
        uint32_t fired = 0;
        for (uint32_t i = 0; i < count; i++)
            fired += events[entries[i].id].age != known_ages[i];
        complete = request->wait_for_all ? fired == count : fired > 0;
        if (complete || late)
            break;
    }

    for (uint32_t i = 0; i < count; i++) {
        events[entries[i].id].waiters--;
        if (entries[i].last_age)
            entries[i].last_age = events[entries[i].id].age;
    }
    pthread_mutex_unlock(&lock);
    request->wait_result = complete ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    return 0;
}
