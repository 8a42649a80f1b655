/* exports first-bytes LIBRARY SYMBOL...   prints each symbol that does not start with push %rbp
 * exports names LIBCUPTI                  prints the name of every callback id */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { PUSH_RBP = 0x55, IDS = 1100 };

static void print_names(void *library)
{
    int (*callback_name)(int, unsigned, const char **) = dlsym(library, "cuptiGetCallbackName");
    const char *name;
    for (unsigned id = 0; id < IDS; id++) {
        for (int domain = 1; domain <= 2; domain++)
            if (callback_name(domain, id, &name) == 0)
                printf("%d %u %s\n", domain, id, name);
    }
}

int main(int argc, char **argv)
{
    void *library = argc > 2 ? dlopen(argv[2], RTLD_NOW) : NULL;
    if (!library)
        return 1;
    if (!strcmp(argv[1], "names"))
        print_names(library);
    for (int i = 3; i < argc; i++) {
        const unsigned char *code = dlsym(library, argv[i]);
        if (!code || *code != PUSH_RBP)
            puts(argv[i]);
    }
}
