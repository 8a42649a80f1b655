/* floor FILE OFFSET PID [record]
 *
 * The least that a probe can cost: puts a BPF program that does nothing on one offset of a file, for
 * one process, through a uprobe_multi link. Prints "attached" and stays until stdin closes.
 *
 * With `record`, the least that a recorded launch can cost: the program puts the thread, the time and
 * the stream argument into a ring, with no id and no mailbox. At the end it prints how many it put there. */
#include <asm/ptrace.h>
#include <linux/bpf.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Written out, because the headers of the oldest supported system predate these. */
enum { TRACE_UPROBE_MULTI = 48 };
struct multi_link {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, counter_offsets, cookies;
    uint32_t count, multi_flags, pid, padding;
};

#define INSN(operation, to, from, offset, value) {operation, to, from, offset, value}
#define SET(to, value) INSN(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define ADD(to, value) INSN(BPF_ALU64 | BPF_ADD | BPF_K, to, 0, 0, value)
#define COPY(to, from) INSN(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define LOAD(to, from, offset) INSN(BPF_LDX | BPF_MEM | BPF_DW, to, from, offset, 0)
#define STORE(to, offset, from) INSN(BPF_STX | BPF_MEM | BPF_DW, to, from, offset, 0)
#define CALL(helper) INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define EXIT SET(0, 0), INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

/* The stream is cuLaunchKernel's ninth argument, the third word behind the return address. */
enum { EVENT_BYTES = 24, STREAM_OFFSET = 24, PAGE = 4096 };

int main(int argc, char **argv)
{
    if (argc != 4 && argc != 5) {
        fputs("usage: floor FILE OFFSET PID [record]\n", stderr);
        return 2;
    }
    static union bpf_attr map = {.map_type = BPF_MAP_TYPE_RINGBUF, .max_entries = 8 << 20};
    int ring = syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof map);
    struct bpf_insn nothing[] = {EXIT};
    struct bpf_insn record[] = {
        COPY(6, 1),
        INSN(BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD, 0, ring), INSN(0, 0, 0, 0, 0),
        SET(2, EVENT_BYTES), SET(3, 0), CALL(ringbuf_reserve),
        INSN(BPF_JMP | BPF_JNE | BPF_K, 0, 0, 2, 0), EXIT,
        COPY(7, 0),
        CALL(get_current_pid_tgid), STORE(7, 0, 0),
        CALL(ktime_get_boot_ns), STORE(7, 8, 0),
        COPY(1, 7), ADD(1, 16), SET(2, 8), LOAD(3, 6, offsetof(struct pt_regs, rsp)), ADD(3, STREAM_OFFSET),
        CALL(probe_read_user),
        COPY(1, 7), SET(2, BPF_RB_NO_WAKEUP), CALL(ringbuf_submit),
        EXIT,
    };
    static union bpf_attr load;
    load.prog_type = BPF_PROG_TYPE_KPROBE;
    load.expected_attach_type = TRACE_UPROBE_MULTI;
    load.insns = (uintptr_t)(argv[4] ? record : nothing);
    load.insn_cnt = (argv[4] ? sizeof record : sizeof nothing) / sizeof *record;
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
    const uint64_t *produced = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, ring, PAGE);
    if (produced != MAP_FAILED)
        printf("%lu\n", *produced / (BPF_RINGBUF_HDR_SZ + EVENT_BYTES));
}
