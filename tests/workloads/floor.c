/* floor FILE OFFSET PID
 *
 * The least that a probe can cost: puts a BPF program that does nothing on one offset of a file, for
 * one process, through a uprobe_multi link. Prints "attached" and stays until stdin closes. */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Written out, because the headers of the oldest supported system predate these. */
enum { TRACE_UPROBE_MULTI = 48 };
struct multi_link {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, counter_offsets, cookies;
    uint32_t count, multi_flags, pid, padding;
};

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: floor FILE OFFSET PID\n", stderr);
        return 2;
    }
    struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load;
    load.prog_type = BPF_PROG_TYPE_KPROBE;
    load.expected_attach_type = TRACE_UPROBE_MULTI;
    load.insns = (uintptr_t)return_zero;
    load.insn_cnt = 2;
    load.license = (uintptr_t) "Dual MIT/GPL";
    uint64_t offset = strtoull(argv[2], NULL, 10);
    struct multi_link link = {
        .program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load),
        .attach_type = TRACE_UPROBE_MULTI,
        .path = (uintptr_t)argv[1],
        .offsets = (uintptr_t)&offset,
        .count = 1,
        .pid = atoi(argv[3]),
    };
    if (!link.pid || syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof link) < 0) {
        perror("cannot attach");
        return 1;
    }
    puts("attached");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
}
