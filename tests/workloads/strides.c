/* strides LIBCUPTI KIND...
 *
 * Prints the library's version, then for each kind how far cuptiActivityGetNextRecord steps over a
 * classic record of it. Needs no GPU and no NVIDIA header. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 256 };

int main(int argc, char **argv)
{
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int (*get_version)(uint32_t *) = library ? dlsym(library, "cuptiGetVersion") : NULL;
    int (*next)(void *, size_t, char **) = library ? dlsym(library, "cuptiActivityGetNextRecord") : NULL;
    uint32_t version;
    if (!get_version || !next || get_version(&version)) {
        fputs("cannot use libcupti\n", stderr);
        return 1;
    }
    printf("%u\n", version);
    for (int i = 2; i < argc; i++) {
        /* Wherever the step lands, it finds a record of the same kind. */
        uint64_t buffer[WORDS];
        for (int word = 0; word < WORDS; word++)
            buffer[word] = atoi(argv[i]);
        char *record = NULL;
        int failed = next(buffer, sizeof buffer, &record) || next(buffer, sizeof buffer, &record);
        printf("%td\n", failed ? 0 : record - (char *)buffer);
    }
}
