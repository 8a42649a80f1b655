/* prompted [FILE]
 *
 * Prints "loaded", and then obeys the lines of its input and echoes each when it is done. At the end
 * it prints how many kernels it launched. Their grid_x counts from 1.
 *
 * launch  Starts the driver if need be, and launches 100 kernels and waits for them.
 * keep    Like launch, but then launches one every millisecond until the next line.
 * lock    Has a thread hold the lock of the address space until the first page of FILE is read. */
#include "common.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

static CUfunction kernel;
static CUstream stream;
static unsigned launches;
static void *unread_page;

static void launch_hundred(void)
{
    if (!kernel) {
        use_device(0);
        kernel = function_in(load_module(), "prompted");
        stream = new_stream();
    }
    for (int i = 0; i < 100; i++)
        launch(kernel, ++launches, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

static void launch_until_input(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (poll(&input, 1, 1) <= 0)
        launch(kernel, ++launches, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

/* Unlike a page fault, this keeps the lock, as a reader, while it waits for the page. */
static void *read_page(__attribute__((unused)) void *unused)
{
    char byte;
    CHECK(pread(open("/proc/self/mem", O_RDONLY), &byte, 1, (off_t)unread_page) != 1);
    return NULL;
}

/* While this waits for the lock as a writer, no further reader gets it. */
static void *change_mappings(__attribute__((unused)) void *unused)
{
    sleep_for(100 * MILLISECOND);
    for (;;) {
        munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
        sleep_for(MILLISECOND);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1) {
        int file = open(argv[1], O_RDONLY);
        unread_page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0);
        CHECK(unread_page == MAP_FAILED || close(file));
    }
    puts("loaded");
    char line[16];
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "lock\n")) {
            spawn(change_mappings, NULL);
            spawn(read_page, NULL);
        } else {
            launch_hundred();
        }
        fputs(line, stdout);
        if (!strcmp(line, "keep\n"))
            launch_until_input();
    }
    printf("%u\n", launches);
}
