/* A stand-in for NCCL, which cannot start on the simulated driver. It moves no data, and its ranks do
 * not wait for each other. It tells NVTX and a profiler plugin what NCCL 2.27 to 2.30 tell them, in
 * their order.
 *
 * Environment, beside NCCL_PROFILER_PLUGIN and NCCL_NVTX_DISABLE:
 *   SIM_NCCL_VERSION=n        the newest plugin interface that it knows: 4 to 6 (default 5)
 *   SIM_NCCL_LAUNCH=helper    another thread launches after the call has returned, as for a
 *                             communicator that does not block
 *   SIM_NCCL_LAUNCH=callback  a kernel's operations are described from another thread, as they are
 *                             from a host function when they need the proxy
 *   SIM_NCCL_PER_KERNEL=n     a kernel carries at most n operations */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct communicator *ncclComm_t;
/* Its first eight bytes become the communicator's hash. */
typedef struct {
    uint64_t words[16];
} ncclUniqueId;
typedef enum { ncclUint8 = 1, ncclFloat32 = 7, ncclBfloat16 = 9 } ncclDataType_t;
struct CUstream_st;

int ncclGetUniqueId(ncclUniqueId *id);
int ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank);
int ncclCommDestroy(ncclComm_t communicator);
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclGroupSimulateEnd(void *estimate);

#define NCCL_PLACE ncclComm_t communicator, struct CUstream_st *stream
int ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, int reduction, NCCL_PLACE);
int ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, NCCL_PLACE);
int ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root, NCCL_PLACE);
int ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, NCCL_PLACE);
int ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, NCCL_PLACE);

/* NCCL has neither of these. The first sets how long kernels run from here on, and the second waits
 * for the helper thread. */
void simNcclSetDuration(uint64_t nanoseconds);
void simNcclSettle(void);
