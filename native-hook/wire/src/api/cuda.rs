//! The CUDA driver and runtime functions. Polls and getters are left out: they are frequent and say
//! nothing.

use super::Class::{Alloc, Copy, Free, GraphLaunch, HostFunction, Launch, Load, Memset, Sync};
use super::Row;
use super::signature::Arg::{
    self, Address, Count, Dim3, Int, Out, Size, SizeAt, Stream, StreamAt, Word,
};

const KERNEL: &[Arg] = &[Word, Int, Int, Int, Int, Int, Int, Int, Stream];
const RUNTIME_KERNEL: &[Arg] = &[Word, Dim3, Dim3, Word, Word, Stream];
/// `CUlaunchConfig` and `cudaLaunchConfig_t`.
const CONFIG: Arg = StreamAt(32);
/// Width and height in `CUDA_MEMCPY2D`.
const COPY_2D: Arg = SizeAt(&[112, 120]);
/// Width, height and depth in `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
const COPY_3D: Arg = SizeAt(&[176, 184, 192]);

pub(super) const DRIVER: &[Row] = &[
    Row("cuLaunchKernel", Launch, KERNEL),
    Row("cuLaunchCooperativeKernel", Launch, KERNEL),
    Row("cuLaunchKernelEx", Launch, &[CONFIG]),
    Row("cuLaunchCooperativeKernelMultiDevice", Launch, &[]),
    Row("cuLaunch", Launch, &[]),
    Row("cuLaunchGrid", Launch, &[]),
    Row("cuLaunchGridAsync", Launch, &[Word, Int, Int, Stream]),
    Row("cuGraphLaunch", GraphLaunch, &[Word, Stream]),
    Row("cuLaunchHostFunc", HostFunction, &[Stream]),
    Row("cuLaunchHostFunc_v2", HostFunction, &[Stream]),
    Row("cuMemcpy", Copy, &[Address, Word, Size]),
    Row("cuMemcpyAsync", Copy, &[Address, Word, Size, Stream]),
    Row("cuMemcpyHtoD_v2", Copy, &[Address, Word, Size]),
    Row("cuMemcpyHtoDAsync_v2", Copy, &[Address, Word, Size, Stream]),
    Row("cuMemcpyDtoH_v2", Copy, &[Address, Word, Size]),
    Row("cuMemcpyDtoHAsync_v2", Copy, &[Address, Word, Size, Stream]),
    Row("cuMemcpyDtoD_v2", Copy, &[Address, Word, Size]),
    Row("cuMemcpyDtoDAsync_v2", Copy, &[Address, Word, Size, Stream]),
    Row("cuMemcpyPeer", Copy, &[Address, Word, Word, Word, Size]),
    Row(
        "cuMemcpyPeerAsync",
        Copy,
        &[Address, Word, Word, Word, Size, Stream],
    ),
    Row("cuMemcpyAtoH_v2", Copy, &[Address, Word, Word, Size]),
    Row(
        "cuMemcpyAtoHAsync_v2",
        Copy,
        &[Address, Word, Word, Size, Stream],
    ),
    Row("cuMemcpyAtoD_v2", Copy, &[Address, Word, Word, Size]),
    Row("cuMemcpyHtoA_v2", Copy, &[Word, Word, Word, Size]),
    Row(
        "cuMemcpyHtoAAsync_v2",
        Copy,
        &[Word, Word, Word, Size, Stream],
    ),
    Row("cuMemcpyDtoA_v2", Copy, &[Word, Word, Word, Size]),
    Row("cuMemcpyAtoA_v2", Copy, &[Word, Word, Word, Word, Size]),
    Row("cuMemcpy2D_v2", Copy, &[COPY_2D]),
    Row("cuMemcpy2DUnaligned_v2", Copy, &[COPY_2D]),
    Row("cuMemcpy2DAsync_v2", Copy, &[COPY_2D, Stream]),
    Row("cuMemcpy3D_v2", Copy, &[COPY_3D]),
    Row("cuMemcpy3DAsync_v2", Copy, &[COPY_3D, Stream]),
    Row("cuMemcpy3DPeer", Copy, &[COPY_3D]),
    Row("cuMemcpy3DPeerAsync", Copy, &[COPY_3D, Stream]),
    Row(
        "cuMemcpyBatchAsync",
        Copy,
        &[Word, Word, Word, Word, Word, Word, Word, Word, Stream],
    ),
    Row(
        "cuMemcpyBatchAsync_v2",
        Copy,
        &[Word, Word, Word, Word, Word, Word, Word, Stream],
    ),
    Row(
        "cuMemcpy3DBatchAsync",
        Copy,
        &[Word, Word, Word, Word, Stream],
    ),
    Row("cuMemcpy3DBatchAsync_v2", Copy, &[Word, Word, Word, Stream]),
    Row(
        "cuMemcpyWithAttributesAsync",
        Copy,
        &[Address, Word, Size, Word, Stream],
    ),
    Row("cuMemcpy3DWithAttributesAsync", Copy, &[Word, Word, Stream]),
    Row(
        "cuMemBatchDecompressAsync",
        Copy,
        &[Word, Word, Int, Word, Stream],
    ),
    Row("cuMemPrefetchAsync", Copy, &[Address, Size, Int, Stream]),
    Row(
        "cuMemPrefetchAsync_v2",
        Copy,
        &[Address, Size, Word, Int, Stream],
    ),
    Row(
        "cuMemPrefetchBatchAsync",
        Copy,
        &[Word, Word, Word, Word, Word, Word, Word, Stream],
    ),
    Row(
        "cuMemDiscardAndPrefetchBatchAsync",
        Copy,
        &[Word, Word, Word, Word, Word, Word, Word, Stream],
    ),
    Row("cuMemsetD8_v2", Memset, &[Address, Int, Size]),
    Row("cuMemsetD8Async", Memset, &[Address, Int, Size, Stream]),
    Row("cuMemsetD2D8_v2", Memset, &[Address, Word, Int, Size, Size]),
    Row(
        "cuMemsetD2D8Async",
        Memset,
        &[Address, Word, Int, Size, Size, Stream],
    ),
    Row("cuMemsetD16_v2", Memset, &[Address, Int, Count(2)]),
    Row(
        "cuMemsetD16Async",
        Memset,
        &[Address, Int, Count(2), Stream],
    ),
    Row(
        "cuMemsetD2D16_v2",
        Memset,
        &[Address, Word, Int, Count(2), Size],
    ),
    Row(
        "cuMemsetD2D16Async",
        Memset,
        &[Address, Word, Int, Count(2), Size, Stream],
    ),
    Row("cuMemsetD32_v2", Memset, &[Address, Int, Count(4)]),
    Row(
        "cuMemsetD32Async",
        Memset,
        &[Address, Int, Count(4), Stream],
    ),
    Row(
        "cuMemsetD2D32_v2",
        Memset,
        &[Address, Word, Int, Count(4), Size],
    ),
    Row(
        "cuMemsetD2D32Async",
        Memset,
        &[Address, Word, Int, Count(4), Size, Stream],
    ),
    Row("cuCtxSynchronize", Sync, &[]),
    Row("cuCtxSynchronize_v2", Sync, &[]),
    Row("cuStreamSynchronize", Sync, &[Stream]),
    Row("cuEventSynchronize", Sync, &[]),
    Row("cuMemAlloc_v2", Alloc, &[Out, Size]),
    Row("cuMemAllocPitch_v2", Alloc, &[Out, Word, Size, Size]),
    Row("cuMemAllocManaged", Alloc, &[Out, Size]),
    Row("cuMemAllocAsync", Alloc, &[Out, Size, Stream]),
    Row("cuMemAllocFromPoolAsync", Alloc, &[Out, Size, Word, Stream]),
    Row("cuMemAllocHost_v2", Alloc, &[Out, Size]),
    Row("cuMemHostAlloc", Alloc, &[Out, Size]),
    Row("cuMemHostRegister_v2", Alloc, &[Address, Size]),
    Row("cuMemCreate", Alloc, &[Out, Size]),
    Row("cuMemFree_v2", Free, &[Address]),
    Row("cuMemFreeAsync", Free, &[Address, Stream]),
    Row("cuMemFreeHost", Free, &[Address]),
    Row("cuMemHostUnregister", Free, &[Address]),
    Row("cuMemRelease", Free, &[Address]),
    Row("cuModuleLoad", Load, &[]),
    Row("cuModuleLoadData", Load, &[]),
    Row("cuModuleLoadDataEx", Load, &[]),
    Row("cuModuleLoadFatBinary", Load, &[]),
    Row("cuLibraryLoadData", Load, &[]),
    Row("cuLibraryLoadFromFile", Load, &[]),
    Row("cuGraphInstantiateWithFlags", Load, &[]),
    Row("cuGraphInstantiateWithParams", Load, &[]),
];

/// A runtime function that is missing here, such as one whose signature differs between CUDA 12 and
/// 13, is seen as the driver call that it makes.
pub(super) const RUNTIME: &[Row] = &[
    Row("cudaLaunchKernel", Launch, RUNTIME_KERNEL),
    Row("cudaLaunchCooperativeKernel", Launch, RUNTIME_KERNEL),
    Row("cudaLaunchKernelExC", Launch, &[CONFIG]),
    Row("cudaLaunchCooperativeKernelMultiDevice", Launch, &[]),
    Row("cudaGraphLaunch", GraphLaunch, &[Word, Stream]),
    Row("cudaLaunchHostFunc", HostFunction, &[Stream]),
    Row("cudaLaunchHostFunc_v2", HostFunction, &[Stream]),
    Row("cudaMemcpy", Copy, &[Address, Word, Size]),
    Row("cudaMemcpyAsync", Copy, &[Address, Word, Size, Int, Stream]),
    Row("cudaMemcpyPeer", Copy, &[Address, Int, Word, Int, Size]),
    Row(
        "cudaMemcpyPeerAsync",
        Copy,
        &[Address, Int, Word, Int, Size, Stream],
    ),
    Row("cudaMemcpyToSymbol", Copy, &[Word, Word, Size]),
    Row(
        "cudaMemcpyToSymbolAsync",
        Copy,
        &[Word, Word, Size, Word, Int, Stream],
    ),
    Row("cudaMemcpyFromSymbol", Copy, &[Address, Word, Size]),
    Row(
        "cudaMemcpyFromSymbolAsync",
        Copy,
        &[Address, Word, Size, Word, Int, Stream],
    ),
    Row(
        "cudaMemcpy2D",
        Copy,
        &[Address, Word, Word, Word, Size, Size],
    ),
    Row(
        "cudaMemcpy2DAsync",
        Copy,
        &[Address, Word, Word, Word, Size, Size, Int, Stream],
    ),
    Row(
        "cudaMemcpy2DToArray",
        Copy,
        &[Word, Word, Word, Word, Word, Size, Size],
    ),
    Row(
        "cudaMemcpy2DToArrayAsync",
        Copy,
        &[Word, Word, Word, Word, Word, Size, Size, Int, Stream],
    ),
    Row(
        "cudaMemcpy2DFromArray",
        Copy,
        &[Address, Word, Word, Word, Word, Size, Size],
    ),
    Row(
        "cudaMemcpy2DFromArrayAsync",
        Copy,
        &[Address, Word, Word, Word, Word, Size, Size, Int, Stream],
    ),
    Row("cudaMemcpy3D", Copy, &[]),
    Row("cudaMemcpy3DAsync", Copy, &[Word, Stream]),
    Row("cudaMemcpy3DPeer", Copy, &[]),
    Row("cudaMemcpy3DPeerAsync", Copy, &[Word, Stream]),
    Row(
        "cudaMemcpyWithAttributesAsync",
        Copy,
        &[Address, Word, Size, Word, Stream],
    ),
    Row("cudaMemset", Memset, &[Address, Int, Size]),
    Row("cudaMemsetAsync", Memset, &[Address, Int, Size, Stream]),
    Row("cudaMemset2D", Memset, &[Address, Word, Int, Size, Size]),
    Row(
        "cudaMemset2DAsync",
        Memset,
        &[Address, Word, Int, Size, Size, Stream],
    ),
    Row("cudaDeviceSynchronize", Sync, &[]),
    Row("cudaStreamSynchronize", Sync, &[Stream]),
    Row("cudaEventSynchronize", Sync, &[]),
    Row("cudaMalloc", Alloc, &[Out, Size]),
    Row("cudaMallocPitch", Alloc, &[Out, Word, Size, Size]),
    Row("cudaMallocManaged", Alloc, &[Out, Size]),
    Row("cudaMallocAsync", Alloc, &[Out, Size, Stream]),
    Row("cudaMallocFromPoolAsync", Alloc, &[Out, Size, Word, Stream]),
    Row("cudaMallocHost", Alloc, &[Out, Size]),
    Row("cudaHostAlloc", Alloc, &[Out, Size]),
    Row("cudaHostRegister", Alloc, &[Address, Size]),
    Row("cudaFree", Free, &[Address]),
    Row("cudaFreeAsync", Free, &[Address, Stream]),
    Row("cudaFreeHost", Free, &[Address]),
    Row("cudaHostUnregister", Free, &[Address]),
];
