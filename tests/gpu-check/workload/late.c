/* Runs the workload from a library, as Python would: no CUDA code is mapped at the start. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words)
{
    void *library = dlopen("workload.so", RTLD_NOW);
    int (*run)(int, char **) = library ? dlsym(library, "main") : NULL;
    if (!run) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    return run(count, words);
}
