/* What the HIP and the HSA program share: checks, the choice of a case, and the kernels' twin. */
#pragma once

#include "twin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(call) check(call, #call)
#define EXPECT(condition) expect(condition, #condition)

enum { MILLISECOND = 1000000, SECOND = 1000000000, MAX_NUMBERS = 2 };

static inline void check(int result, const char *call)
{
    if (result) {
        fprintf(stderr, "%s failed with error %d\n", call, result);
        exit(1);
    }
}

static inline void expect(int holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "wrong result: expected %s\n", condition);
        exit(1);
    }
}

/* On the clock to which ROCr translates the GPU's times. */
static inline uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static inline void sleep_ms(long milliseconds)
{
    struct timespec time = {milliseconds / 1000, milliseconds % 1000 * MILLISECOND};
    while (nanosleep(&time, &time))
        continue;
}

/* Every kernel takes these, adds the number of its work-items to `sum` and lasts `nanoseconds`. */
struct kernel_arguments {
    uint64_t *sum;
    uint64_t nanoseconds;
};

static inline uint64_t count_work_items(const struct sim_dispatch *dispatch)
{
    const struct kernel_arguments *arguments = (const struct kernel_arguments *)dispatch->arguments;
    uint64_t *sum = (uint64_t *)dispatch->host_pointer((uint64_t)arguments->sum);
    __atomic_fetch_add(sum, dispatch->work_items, __ATOMIC_RELAXED);
    return arguments->nanoseconds;
}

#define TWIN(name) \
    uint64_t sim_kernel_##name(const struct sim_dispatch *dispatch) { return count_work_items(dispatch); }

struct test_case {
    const char *name;
    const char *parameters; /* " NAME" for each number that it takes */
    void (*run)(const uint64_t *numbers);
};

static inline int parse_numbers(const char *parameters, char **words, uint64_t numbers[MAX_NUMBERS])
{
    for (; (parameters = strchr(parameters, ' ')); parameters++, words++) {
        char *end = NULL;
        if (*words)
            *numbers++ = strtoull(*words, &end, 10);
        if (!*words || end == *words || *end)
            return 0;
    }
    return !*words;
}

/* Runs the case that the command line names, and returns the exit status. */
static inline int run_case(const struct test_case *cases, size_t count, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    uint64_t numbers[MAX_NUMBERS];
    for (size_t i = 0; argv[1] && i < count; i++) {
        if (!strcmp(argv[1], cases[i].name) && parse_numbers(cases[i].parameters, argv + 2, numbers)) {
            cases[i].run(numbers);
            return 0;
        }
    }
    for (size_t i = 0; i < count; i++)
        fprintf(stderr, "usage: %s %s%s\n", argv[0], cases[i].name, cases[i].parameters);
    return 2;
}
