/* launch_audit N
 *
 * Makes N launches, and prints how many allocations, pthread locks and system calls the launching
 * thread made with the hook on its stack. Link it with -rdynamic. */
#include "common.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { SYS_URETPROBE = 335, SYS_UPROBE = 336 };

static __thread bool auditing;
static struct dl_find_object hook;
static unsigned allocations, locks, system_calls;

static void attribute(unsigned *count)
{
    if (!auditing)
        return;
    auditing = false;
    void *frames[32];
    bool in_hook = false;
    for (int depth = backtrace(frames, LENGTH(frames)); depth--;)
        in_hook |= hook.dlfo_map_start <= frames[depth] && frames[depth] < hook.dlfo_map_end;
    *count += in_hook;
    auditing = true;
}

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

void *malloc(size_t size)
{
    attribute(&allocations);
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    attribute(&allocations);
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    attribute(&allocations);
    return __libc_realloc(old, size);
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    static int (*_Atomic next)(pthread_mutex_t *);
    if (!next)
        next = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    attribute(&locks);
    return next(mutex);
}

/* The one place from which the filter lets any system call through. */
long permitted_call(long, long, long, long, long, long, long number);
extern const char after_permitted_call[];
__asm__(".pushsection .text\n"
        "permitted_call: mov %rcx, %r10; mov 8(%rsp), %rax; syscall\n"
        "after_permitted_call: ret\n"
        ".popsection");

static void on_system_call(__attribute__((unused)) int signal, siginfo_t *info, void *context)
{
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    attribute(&system_calls);
    r[REG_RAX] = permitted_call(r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9],
                                info->si_syscall);
}

static void trap_system_calls(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_rt_sigreturn, 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_URETPROBE, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_UPROBE, 3, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, instruction_pointer)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)(uintptr_t)after_permitted_call, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {LENGTH(rules), rules};
    struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO | SA_NODEFER};
    CHECK(sigaction(SIGSYS, &action, NULL));
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

int main(__attribute__((unused)) int argc, char **argv)
{
    uint64_t count = number(argv[1]);
    use_device(0);
    CUfunction kernel = function_in(load_module(), "audited");
    CUstream stream = new_stream();
    void *library = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW | RTLD_NOLOAD);
    CHECK(!library || _dl_find_object(dlsym(library, "InitializeInjection"), &hook));

    /* The first backtrace loads the unwinder. */
    backtrace(&(void *){NULL}, 1);
    trap_system_calls();
    auditing = true;
    for (uint64_t i = 1; i <= count; i++)
        launch(kernel, i, 1, stream);
    auditing = false;
    CHECK(cuStreamSynchronize(stream));
    printf("[%u, %u, %u]\n", allocations, locks, system_calls);
}
