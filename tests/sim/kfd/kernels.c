/* From a packet's kernel object to the twin that runs in its place. */
#include "kfd.h"

#include <dlfcn.h>
#include <elf.h>
#include <hsa/amd_hsa_kernel_code.h>
#include <stdio.h>

enum { PAGE = 4096, DESCRIPTOR_ALIGNMENT = 64 };

struct kernel {
    uint64_t object, generation;
    const char *symbol;
    sim_twin *twin;
    uint64_t least_ns;
};

static _Atomic uint64_t generation = 1;

void kernels_forget(void)
{
    generation++;
}

/* A code object is loaded whole, so its ELF header starts a page somewhere below the descriptor. */
static const Elf64_Ehdr *image_around(uint64_t object, uint64_t allocation)
{
    for (uint64_t page = object / PAGE * PAGE; page >= allocation; page -= PAGE) {
        const Elf64_Ehdr *header = (void *)page;
        if (!memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_machine == EM_AMDGPU)
            return header;
    }
    return NULL;
}

static const void *dynamic_table(const Elf64_Ehdr *image, Elf64_Sxword tag)
{
    const char *base = (const char *)image;
    const Elf64_Phdr *segments = (const void *)(base + image->e_phoff);
    for (int i = 0; i < image->e_phnum; i++)
        if (segments[i].p_type == PT_DYNAMIC)
            for (const Elf64_Dyn *entry = (const void *)(base + segments[i].p_vaddr); entry->d_tag; entry++)
                if (entry->d_tag == tag)
                    return base + entry->d_un.d_ptr;
    UNSUPPORTED("a code object without dynamic table %ld", tag);
}

static const char *symbol_at(const Elf64_Ehdr *image, uint64_t address)
{
    const Elf64_Sym *symbols = dynamic_table(image, DT_SYMTAB);
    const char *names = dynamic_table(image, DT_STRTAB);
    const uint32_t *hash = dynamic_table(image, DT_HASH);
    uint32_t count = hash[1];
    for (uint32_t i = 0; i < count; i++)
        if ((uint64_t)image + symbols[i].st_value == address)
            return names + symbols[i].st_name;
    return NULL;
}

static sim_twin *twin_named(const char *name)
{
    char symbol[1024];
    snprintf(symbol, sizeof symbol, "sim_kernel_%s", name);
    sim_twin *twin = hip_builtin(name) ?: dlsym(RTLD_DEFAULT, symbol);
    if (!twin && getenv("SIM_KFD_TWINS_OPTIONAL"))
        return empty_twin;
    if (!twin)
        UNSUPPORTED("kernel %s has no twin; export %s", name, symbol);
    return twin;
}

static struct kernel resolve(uint64_t object)
{
    struct kernel kernel = {.object = object, .generation = generation, .symbol = ""};
    uint64_t allocation = memory_base(object);
    if (!allocation || object % DESCRIPTOR_ALIGNMENT)
        BREACH("unknown kernel object %#lx", object);

    /* ROCr's own kernels are no ELF files: the code directly follows an old-style descriptor. */
    const amd_kernel_code_t *descriptor = (void *)object;
    if (descriptor->kernel_code_entry_byte_offset == sizeof *descriptor) {
        kernel.twin = rocr_builtin;
        return kernel;
    }

    const Elf64_Ehdr *image = image_around(object, allocation);
    const char *symbol = image ? symbol_at(image, object) : NULL;
    const char *suffix = symbol ? strrchr(symbol, '.') : NULL;
    if (!suffix || strcmp(suffix, ".kd"))
        BREACH("unknown kernel object %#lx", object);
    kernel.symbol = symbol;
    kernel.twin = twin_named(strndupa(symbol, suffix - symbol));
    kernel.least_ns = strtoull(getenv("SIM_KERNEL_NS") ?: "0", NULL, 10);
    return kernel;
}

uint64_t kernel_run(const hsa_kernel_dispatch_packet_t *packet)
{
    static __thread struct kernel recent[16];
    struct kernel *kernel = &recent[packet->kernel_object / DESCRIPTOR_ALIGNMENT % LENGTH(recent)];
    if (kernel->object != packet->kernel_object || kernel->generation != generation)
        *kernel = resolve(packet->kernel_object);

    uint64_t arguments = (uint64_t)packet->kernarg_address;
    struct sim_dispatch dispatch = {
        .arguments = arguments ? host_pointer(arguments) : NULL,
        .work_items = (uint64_t)packet->grid_size_x * packet->grid_size_y * packet->grid_size_z,
        .host_pointer = host_pointer};
    uint64_t duration = kernel->twin(&dispatch);
    log_work(kernel->symbol);
    return duration > kernel->least_ns ? duration : kernel->least_ns;
}
