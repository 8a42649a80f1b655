/* limited CASE AMOUNT before|after
 *
 * Sets a resource limit before or after it starts the GPU, and then uses what the limit leaves. It
 * launches 100 kernels, and prints what it got. The cases are described above their functions. */
#include "common.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { MIB = 1 << 20, LAUNCHES = 100 };

/* Root is exempt from some limits. The user is one that has no other process. */
static void become_a_user(void)
{
    CHECK(setuid(2000000 + getpid()));
}

static void *map(size_t bytes)
{
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void lock_all(void)
{
    become_a_user();
    CHECK(mlockall(MCL_FUTURE));
}

/* The simulated CUPTI's thread needs memory for its first delivery. */
static void await_delivery(void)
{
    sleep_for(SECOND);
}

/* Only launches. */
static void use_nothing(__attribute__((unused)) uint64_t limit)
{
    printf("nothing\n");
}

/* Opens files until that fails, and prints their numbers. */
static void use_files(__attribute__((unused)) uint64_t limit)
{
    for (int file; (file = open("/dev/null", O_RDONLY)) >= 0;)
        printf("%d\n", file);
}

static void *stay(void *unused)
{
    for (;;)
        pause();
    return unused;
}

/* Starts threads until that fails, or it has 32. */
static void use_threads(__attribute__((unused)) uint64_t limit)
{
    int threads = 0;
    for (pthread_t thread; threads < 32 && !pthread_create(&thread, NULL, stay, NULL);)
        threads++;
    printf("%d threads\n", threads);
}

/* Maps five eighths of the limit. */
static void use_memory(uint64_t limit)
{
    CHECK(map(limit / 8 * 5) == MAP_FAILED);
    printf("mapped\n");
}

/* Takes all the memory that there is for 2.5 s. The hook has to read a large environment meanwhile. */
static void exhaust_memory(__attribute__((unused)) uint64_t limit)
{
    static char *variables[16000];
    for (size_t i = 0; i + 1 < LENGTH(variables); i++)
        variables[i] = "FILLER=1";
    await_delivery();
    static struct {
        void *start;
        size_t bytes;
    } taken[256];
    size_t count = 0;
    for (size_t bytes = 1ul << 40; bytes >= 4096; bytes /= 2)
        while (count < LENGTH(taken) && (taken[count].start = map(bytes)) != MAP_FAILED)
            taken[count++].bytes = bytes;
    char **before = environ;
    environ = variables;
    sleep_for(2500ull * MILLISECOND);
    environ = before;
    while (count--)
        CHECK(munmap(taken[count].start, taken[count].bytes));
    printf("exhausted\n");
}

static const struct limit {
    const char *name;
    int resource;
    void (*prepare)(void);
    void (*use)(uint64_t limit);
} limits[] = {
    {"fsize", RLIMIT_FSIZE, NULL, use_nothing},
    {"nofile", RLIMIT_NOFILE, NULL, use_files},
    {"nproc", RLIMIT_NPROC, become_a_user, use_threads},
    {"as", RLIMIT_AS, NULL, use_memory},
    {"as-unused", RLIMIT_AS, NULL, use_nothing},
    {"data", RLIMIT_DATA, NULL, use_memory},
    {"memlock", RLIMIT_MEMLOCK, lock_all, use_memory},
    {"exhaust", RLIMIT_DATA, NULL, exhaust_memory},
};

static void apply(const struct limit *limit, uint64_t amount)
{
    CHECK(setrlimit(limit->resource, &(struct rlimit){amount, amount}));
    if (limit->prepare)
        limit->prepare();
}

static void launch_half(CUfunction kernel, CUstream stream)
{
    static unsigned launches;
    for (int i = 0; i < LAUNCHES / 2; i++)
        launch(kernel, ++launches, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

int main(int argc, char **argv)
{
    const struct limit *limit = NULL;
    for (size_t i = 0; argc == 4 && i < LENGTH(limits); i++)
        if (!strcmp(argv[1], limits[i].name))
            limit = &limits[i];
    if (!limit)
        usage("limited CASE AMOUNT before|after");
    uint64_t amount = number(argv[2]);
    bool before = !strcmp(argv[3], "before");

    closefrom(3);
    if (before)
        apply(limit, amount);
    use_device(0);
    CUfunction kernel = function_in(load_module(), "limited");
    CUstream stream = new_stream();
    launch_half(kernel, stream);
    if (!before) {
        await_delivery();
        apply(limit, amount);
    }
    limit->use(amount);
    launch_half(kernel, stream);
    /* The simulated CUPTI loads a library as the process exits. */
    closefrom(3);
}
