/* diverted LIBCUPTI FUNCTION...
 *
 * Loads libcupti and then the hook, if there is one. It calls each function that the library has
 * with zeroes, and prints its name, its status and whether its entry has changed. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* From 13.3 on, libcupti needs a driver even to give its version. It is then made to say 13.3. */
static void ensure_version(void *cupti)
{
    int (*get_version)(uint32_t *) = dlsym(cupti, "cuptiGetVersion");
    uint32_t version;
    if (!get_version(&version))
        return;
    /* mov dword [rdi], 130300; xor eax, eax; ret */
    static const uint8_t code[] = {0xc7, 0x07, 0xfc, 0xfc, 0x01, 0x00, 0x31, 0xc0, 0xc3};
    if (mprotect((void *)((uintptr_t)get_version & ~4095ul), 8192, PROT_READ | PROT_WRITE | PROT_EXEC))
        abort();
    memcpy(get_version, code, sizeof code);
}

int main(int argc, char **argv)
{
    void *cupti = dlopen(argv[1], RTLD_NOW);
    if (!cupti)
        return puts(dlerror()), 1;
    ensure_version(cupti);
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
