/* User-defined record layouts. NVIDIA promises only that KIND comes first, so the order and the
 * padding of the rest change with the seed. */
#include "tool.h"

struct layout layouts[CUPTI_ACTIVITY_KIND_COUNT];

#if SINCE(V13_3)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t alignment_of(size_t width)
{
    size_t alignment = width & -width;
    return alignment < 8 ? alignment : 8;
}

static size_t round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

static const CUpti_ActivityFieldSelection *checked_selection(CUpti_ActivityKind kind,
                                                             const CUpti_ActivityConfig *config)
{
    if (!config)
        breach("kind %d enabled without a field selection", kind);
    if (config->structSize != CUpti_ActivityConfig_STRUCT_SIZE)
        breach("CUpti_ActivityConfig.structSize is %zu, not %zu", config->structSize,
               CUpti_ActivityConfig_STRUCT_SIZE);
    const CUpti_ActivityFieldSelection *selection = &config->fieldSelection;
    if (selection->structSize != sizeof *selection)
        breach("CUpti_ActivityFieldSelection.structSize is %zu, not %zu", selection->structSize,
               sizeof *selection);
    if (!selection->numFields || !selection->pFieldIds || selection->pFieldIds[0] != 0)
        breach("the first field of kind %d is not KIND", kind);
    return selection;
}

static void choose_fields(struct layout *layout, CUpti_ActivityKind kind,
                          const CUpti_ActivityFieldSelection *selection)
{
    uint8_t widths[MAX_FIELDS];
    measure_fields(kind, widths);
    for (size_t i = 0; i < selection->numFields; i++) {
        int field = selection->pFieldIds[i];
        if (field < 0 || field >= MAX_FIELDS || !widths[field])
            breach("kind %d has no field %d in CUPTI %d", kind, field, CUPTI_API_VERSION);
        if (layout->width[field])
            breach("field %d of kind %d selected twice", field, kind);
        if (kind == CUPTI_ACTIVITY_KIND_OVERHEAD && field == OVERHEAD_FIELD_OVERHEAD_DATA)
            breach("the overhead pointer is selected, and every record would leak it");
        layout->fields[layout->count++] = field;
        layout->width[field] = widths[field];
    }
}

static void place_fields(struct layout *layout, uint64_t random)
{
    for (size_t i = layout->count - 1; i > 1; i--) {
        size_t other = 1 + next_random(&random) % i;
        int field = layout->fields[i];
        layout->fields[i] = layout->fields[other];
        layout->fields[other] = field;
    }
    size_t end = 0;
    for (size_t i = 0; i < layout->count; i++) {
        int field = layout->fields[i];
        layout->offset[field] = round_up(end, alignment_of(layout->width[field]));
        end = layout->offset[field] + layout->width[field];
        if (next_random(&random) % 4 == 0)
            end += next_random(&random) % 8;
    }
    layout->size = round_up(end, 8);
}

void select_fields(CUpti_ActivityKind kind, const CUpti_ActivityConfig *config)
{
    struct layout layout = {0};
    choose_fields(&layout, kind, checked_selection(kind, config));
    place_fields(&layout, seed() + kind);

    pthread_mutex_lock(&lock);
    if (!layouts[kind].count)
        layouts[kind] = layout;
    else if (memcmp(layouts[kind].width, layout.width, sizeof layout.width))
        breach("the fields of kind %d changed, and a buffer that spans the change is misread",
               kind);
    pthread_mutex_unlock(&lock);
}

/* What the client sees during one callback. Deliveries never overlap. */
static struct {
    CUpti_BufferCallbackCompleteInfo info;
    CUpti_ActivityRecordLayout *by_kind[CUPTI_ACTIVITY_KIND_COUNT];
    CUpti_ActivityRecordLayout layouts[CUPTI_ACTIVITY_KIND_COUNT];
    CUpti_ActivityFieldLayoutEntry entries[4 * MAX_FIELDS];
} lent;

static void lend_layouts(uint64_t thread)
{
    CUpti_ActivityFieldLayoutEntry *entry = lent.entries;
    lent.info =
        (CUpti_BufferCallbackCompleteInfo){.structSize = sizeof lent.info, .threadId = thread};
    for (size_t kind = 0; kind < LENGTH(layouts); kind++) {
        const struct layout *layout = &layouts[kind];
        lent.by_kind[kind] = NULL;
        if (!layout->count)
            continue;
        lent.layouts[kind] =
            (CUpti_ActivityRecordLayout){sizeof *lent.layouts, entry, layout->count, layout->size};
        lent.by_kind[kind] = &lent.layouts[kind];
        lent.info.ppRecordLayouts = lent.by_kind;
        lent.info.numRecordLayouts = kind + 1;
        for (size_t i = 0; i < layout->count; i++, entry++) {
            int field = layout->fields[i];
            entry->structSize = sizeof *entry;
            entry->fieldId = field;
            entry->offset = layout->offset[field];
            entry->size = layout->width[field];
            entry->alignment = alignment_of(entry->size);
        }
    }
}

void complete_with_layouts(CUpti_BuffersCallbackCompleteFunc_v2 complete, uint8_t *buffer,
                           size_t size, size_t valid, uint64_t thread)
{
    pthread_mutex_lock(&lock);
    lend_layouts(thread);
    pthread_mutex_unlock(&lock);
    complete(buffer, size, valid, &lent.info);
    /* No lifetime is documented, so a client that keeps these pointers must fail. */
    memset(&lent, 0xdd, sizeof lent);
}

#endif
