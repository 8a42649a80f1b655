// The handles of the kernels that are compiled into the program.
#pragma once

namespace kernels {
extern const void *const stress, *const queued, *const node, *const tick, *const spin, *const together;
// `void scaled<float, 3>(unsigned long*, unsigned long)`, for a mangled name.
extern const void *const scaled;
// `axpy(float*, float const*, float, int)`, and a kernel that waits for another like it.
extern const void *const axpy, *const meet;
// A device variable of TABLE_BYTES.
extern const void *const table;
constexpr unsigned TABLE_BYTES = 4096;
} // namespace kernels
