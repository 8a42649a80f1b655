/* diverted LIBCUPTI FUNCTION...
 *
 * Loads libcupti and then the hook, if there is one. It calls each function that the library has
 * with zeroes, and prints its name, its status and whether its entry has changed. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    void *cupti = dlopen(argv[1], RTLD_NOW);
    if (!cupti)
        return puts(dlerror()), 1;
    int (*functions[argc])(long, long, long, long);
    uint64_t entries[argc];
    for (int i = 2; i < argc; i++)
        if ((functions[i] = dlsym(cupti, argv[i])))
            memcpy(&entries[i], functions[i], sizeof *entries);

    const char *hook = getenv("CUDA_INJECTION64_PATH");
    if (hook) {
        int (*initialize)(void) = dlsym(dlopen(hook, RTLD_NOW), "InitializeInjection");
        initialize();
    }
    for (int i = 2; i < argc; i++)
        if (functions[i])
            printf("[\"%s\",%d,%s]\n", argv[i], functions[i](0, 0, 0, 0),
                   memcmp(&entries[i], functions[i], sizeof *entries) ? "true" : "false");
    return 0;
}
