/* The insides of the simulated libcupti. */
#pragma once

#include "link.h"

/* CUPTI_API_VERSION of the releases that changed something. */
#define V12_3 21
#define V12_4 22
#define V12_5 23
#define V12_8 26
#define V12_9 28
#define V13_0 130000
#define V13_1 130100
#define V13_3 130300
#define V13_4 130400
#define V13_5 130500
#define SINCE(version) (CUPTI_API_VERSION >= version)

enum { MAX_FIELDS = 64, MAX_RECORD_SIZE = 2048 };

/* rules.c */

/* Which of CUPTI's two interfaces a function belongs to. A process may use only one. */
enum interface { EITHER, CLASSIC, V2 };

/* Opens an exported function: checks the rules that hold for all, and applies SIM_FAIL. */
#define BEGIN(interface)                                  \
    do {                                                  \
        CUptiResult refusal = admit(__func__, interface); \
        if (refusal)                                      \
            return refusal;                               \
    } while (0)

/* The kind of client callback that this thread is inside. */
enum callback { NO_CALLBACK, API_CALLBACK, RESOURCE_CALLBACK, BUFFER_CALLBACK };
extern __thread enum callback inside;

extern const struct sim_driver *driver;

CUptiResult admit(const char *function, enum interface interface);
CUptiResult connect_driver(void);
void forbid_under_v2(const char *function);
bool uses_v2(void);
__attribute__((noreturn, format(printf, 1, 2))) void breach(const char *format, ...);
bool called_by_kineto(void);
uint64_t seed(void);
uint64_t next_random(uint64_t *state);

/* callbacks.c */
extern const struct sim_tool tool;
void check_subscriber(const char *function, CUpti_SubscriberHandle subscriber);

/* activity.c */
struct settings {
    bool user_defined, per_thread_buffers, system_thread_ids, latency_times, event_times,
        host_memory;
};
extern struct settings settings;
bool kind_is_enabled(CUpti_ActivityKind kind);
bool api_is_recorded(const struct sim_call *call);
void forbid_after_enable(const char *what);
bool any_kind_is_enabled(void);
/* Whether a client has come and gone. The next may set CUPTI up anew. */
extern atomic_bool has_restarted;
void end_session(bool disables_kinds);

/* clock.c */
CUptiResult set_clock(CUpti_TimestampCallbackFunc clock);
void calibrate_clock(void);
uint64_t client_time(uint64_t time);

/* external.c */
void push_or_pop_external_id(uint64_t id);
void record_external_ids(uint64_t correlation);

/* records.c */

/* What a record is made from. `detail` tells records of one kind apart. */
struct source {
    const struct sim_record *record;
    const struct sim_call *call;
    int detail;
    uint64_t external_id;
};

struct encoded {
    _Alignas(8) uint8_t bytes[MAX_RECORD_SIZE];
    size_t size;
    size_t end_offset; /* of the end time; 0 if there is none */
    void *client_data; /* the client's to free */
};

bool kind_is_simulated(CUpti_ActivityKind kind);
size_t record_size(CUpti_ActivityKind kind);
void encode(CUpti_ActivityKind kind, const struct source *source, struct encoded *out);
void measure_fields(CUpti_ActivityKind kind, uint8_t widths[MAX_FIELDS]);

/* produce.c */
void produce(CUpti_ActivityKind kind, const struct source *source);
void produce_activity(const struct sim_record *record);
void produce_api(const struct sim_call *call);
size_t take_dropped(void);

/* layout.c */
struct layout {
    size_t size, count;
    int fields[MAX_FIELDS];      /* as selected */
    uint16_t offset[MAX_FIELDS]; /* by field id */
    uint8_t width[MAX_FIELDS];   /* by field id; 0 if not selected */
};
extern struct layout layouts[CUPTI_ACTIVITY_KIND_COUNT];
#if SINCE(V13_3)
void select_fields(CUpti_ActivityKind kind, const CUpti_ActivityConfig *config);
void complete_with_layouts(CUpti_BuffersCallbackCompleteFunc_v2 complete, uint8_t *buffer,
                           size_t size, size_t valid, uint64_t thread);
#endif

/* buffers.c */
extern __thread bool has_requested_buffer;
bool store(const struct encoded *record, uint64_t finished_at);
uint64_t thread_id(void);
