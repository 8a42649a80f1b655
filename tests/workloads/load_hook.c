/* Loads the hook as libcuda does. It declares what it uses, so that it links against any glibc. */
void *dlopen(const char *file, int mode);
void *dlsym(void *library, const char *name);
char *dlerror(void);
char *getenv(const char *name);
int puts(const char *text);

int main(void)
{
    enum { NOW = 2 };
    void *hook = dlopen(getenv("CUDA_INJECTION64_PATH"), NOW);
    int (*initialize)(void) = hook ? dlsym(hook, "InitializeInjection") : 0;
    if (!initialize)
        return puts(dlerror()), 1;
    return !initialize();
}
