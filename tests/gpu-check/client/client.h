/* A CUPTI client that shares no code with the hook. It prints JSON lines, told apart by "is".
 * Built against the headers of 13.3 or later it uses user-defined records, and else classic ones.
 *
 * Environment:
 *   CHECK_CUPTI=file     the libcupti to load
 *   CHECK_DUMP           print every buffer and every followed call
 *   CHECK_CALLBACKS      follow the driver's launches, copies and memsets
 *   CHECK_ALL_FIELDS     select every field, not only those that are read
 *   CHECK_KERNELS_ONLY   leave copies and memsets off
 *   CHECK_MULTIPLE       allow other subscribers
 *   CHECK_SMALL_POOL     limit CUPTI to 8 device buffers
 *   CHECK_TAKE_BUFFERS   do not subscribe; only replace the classic buffer callbacks
 *   CHECK_MAX_RECORDS=n  give buffers of 8 KiB for n records each, or for any number if n is 0
 *   CHECK_FLUSH_PERIOD_US=n   flush this often instead of every 100 ms, or never if n is 0
 */
#pragma once

#include <cupti.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define USER_DEFINED (CUPTI_API_VERSION >= 130300)

/* A function of the loaded library, with the header's signature. */
#define CUPTI(name) ((__typeof__(&name))cupti_symbol(#name))

enum { KINDS = 3, MAX_FIELDS = 128 };

extern CUpti_SubscriberHandle subscriber;
extern bool dumping;
/* Buffers that CUPTI has asked for and not given back. */
extern atomic_int buffers_held;
/* Kernels come first. */
extern const CUpti_ActivityKind kinds[KINDS];

void *cupti_symbol(const char *name);
uint64_t boot_time(void);
void print_flush(const char *moment, CUptiResult result, uint64_t took_ns);
void print_totals(size_t dropped);

#if USER_DEFINED
size_t select_fields(int kind_index, bool all, int ids[MAX_FIELDS]);
void complete(uint8_t *buffer, size_t size, size_t valid, CUpti_BufferCallbackCompleteInfo *info);
#else
void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid);
#endif
