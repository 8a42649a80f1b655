use proptest::prelude::*;

use super::*;

#[test]
fn a_symbol_is_demangled_and_shortened() {
    let name = Name::of_kernel(b"_ZN2at6native6kernelILi4EfEEviPT0_");
    assert_eq!(
        &*name.full,
        "void at::native::kernel<4, float>(int, float*)"
    );
    assert_eq!(
        (&*name.short, name.category),
        ("at::native::kernel", Category::Compute)
    );
}

#[test]
fn noise_of_real_names_is_dropped() {
    for (full, short) in [
        (
            "void at::(anonymous namespace)::cat<f(int)::{lambda()#1}, (2>1)>(float*)",
            "at::cat",
        ),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P)",
            "internal::gemvx::kernel",
        ),
        ("ampere_sgemm_128x64_tn", "ampere_sgemm_128x64_tn"),
        ("my kernel", "my kernel"),
        ("(odd)", "(odd)"),
    ] {
        assert_eq!(shorten(full), short);
    }
}

#[test]
fn nccl_kernels_are_collectives() {
    let name = Name::of_kernel(
        b"ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
    );
    assert_eq!(name.category, Category::Collective);
}

#[test]
fn a_symbol_that_would_explode_stays_mangled() {
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY";
    let doublings: String = digits
        .chars()
        .flat_map(|digit| format!("S_IS{digit}_S{digit}_E").into_bytes())
        .map(char::from)
        .collect();
    let symbol = format!("_Z1f1AIiiE{doublings}");
    assert_eq!(&*Name::of_kernel(symbol.as_bytes()).full, symbol);
    assert!(
        Name::of_kernel(b"_Z1f1AIiiES_IS0_S0_E")
            .full
            .starts_with("f(A<int, int>, A<A<int, int>")
    );
}

fn label(name: &str) -> String {
    Name::of_kernel(name.as_bytes()).label.into()
}

fn class(name: &str) -> &'static str {
    Name::of_kernel(name.as_bytes()).class.as_str()
}

#[test]
fn a_label_is_the_functor_within_a_wrapper() {
    for (name, expected) in [
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>, std::array<char*, 1ul> >(int)",
            "FillFunctor<float> (vectorized)",
        ),
        (
            "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda(c10::BFloat16)#1}>(at::TensorIteratorBase&)::{lambda(int)#1}>(int)",
            "direct_copy_kernel_cuda<bf16> (nocast)",
        ),
        (
            "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<TensorListMetadata<1>, BinaryOpScalarFunctor<float, 1, 1, 0>, std::divides<float>, float>()",
            "divides<float> (multi tensor scalar)",
        ),
        (
            "void at::native::reduce_kernel<512, 1, ReduceOp<float, MeanOps<float, float>, unsigned int, 4> >()",
            "MeanOps<float> (reduce)",
        ),
        (
            "_ZN7cutlass13device_kernelIN4demo9AttentionEEEvNT_6ParamsE",
            "Attention",
        ),
        (
            "void cutlass::Kernel2<cutlass_80_tensorop_gemm_64x64_nn>(T1::Params)",
            "cutlass_80_tensorop_gemm_64x64_nn",
        ),
        (
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::Forward<flash::Loop<cute::tuple<cute::C<128>, cute::C<176>, cute::C<64> >, cutlass::half_t> > > >()",
            "Forward<half, 128x176x64>",
        ),
        (
            "void Kokkos::Impl::cuda_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<md::Pairs<Kokkos::Cuda>, Kokkos::RangePolicy<Kokkos::Cuda, md::Forces>, Kokkos::Cuda> >()",
            "Pairs<Forces>",
        ),
        (
            "void Kokkos::Impl::hip_parallel_launch_constant_memory<Kokkos::Impl::ParallelFor<Grid::relax()::{lambda(int, int)#2}, Kokkos::MDRangePolicy<>, Kokkos::HIP> >()",
            "Grid::relax#2<2D>",
        ),
        (
            "void RAJA::policy::cuda::impl::forall_cuda_kernel<RAJA::policy::cuda::cuda_exec_explicit<(int)128>, RAJA::Iterators::numeric_iterator<long>, void daxpy(int)::[lambda(long) (instance 4)], long>(T3)",
            "daxpy#4",
        ),
        (
            "_ZN4RAJA4expt17launch_global_fcnIZ4mainEUlNS0_13LaunchContextEE_EEvS2_T_",
            "main#1",
        ),
        (
            "void thrust::cuda_cub::core::_kernel_agent<thrust::cuda_cub::__parallel_for::ParallelForAgent<thrust::cuda_cub::__transform::unary_transform_f<Body*, Body*, thrust::cuda_cub::__transform::no_stencil_tag, Gravity>, long>, long>()",
            "Gravity (transform)",
        ),
        (
            "void cub::detail::for_each::static_kernel<cub::detail::for_each::policy_hub_t::policy_500_t, long, thrust::cuda_cub::__fill::functor<thrust::device_ptr<int>, int> >()",
            "fill::functor<int>",
        ),
        // A wrapper that no list could have.
        (
            "void physics::sweep_cells<advance(Mesh&)::{lambda(int)#1}>(int)",
            "advance (sweep cells)",
        ),
    ] {
        assert_eq!(label(name), expected, "{name}");
    }
}

#[test]
fn any_other_kernel_keeps_its_own_name() {
    for (name, expected) in [
        ("_ZN4demo7forwardEPfPKfS2_j", "demo::forward"),
        (
            "triton_poi_fused_add_cos_sin_0",
            "triton_poi_fused_add_cos_sin_0",
        ),
        ("my kernel", "my kernel"),
        (
            "void at::native::(anonymous namespace)::softmax_warp_forward<c10::Half, float, 4, false>(int)",
            "softmax_warp_forward<half>",
        ),
        (
            "void k_bin_bcast<&(op_add(float, float)), float, float>(float const*)",
            "k_bin_bcast<op_add, float>",
        ),
        ("void kernel<4>(int)", "kernel"),
        (
            "void mul_mat_vec_q<(ggml_type)12, 1, false>(void const*, float*)",
            "mul_mat_vec_q<ggml_type 12>",
        ),
        // The demangler does not know this spelling of bfloat16.
        (
            "_ZN5aiter18add_rmsnorm_kernelIDF16bLi256ELb0EEEvPT_S2_i",
            "aiter::add_rmsnorm_kernel<bf16>",
        ),
    ] {
        assert_eq!(label(name), expected, "{name}");
    }
}

#[test]
fn long_names_that_differ_in_the_middle_stay_apart_at_any_width() {
    for parts in [
        ["MT64x32x256", "MT16x16x512"],
        ["forward", "backward"],
        ["v1", "v2"],
    ] {
        let labels = parts.map(|part| {
            label(&format!("library_gemm_bf16_with_bias_and_user_args_and_so_on_and_so_forth_{part}_options_that_all_share"))
        });
        assert_ne!(labels[0], labels[1]);
        for width in [20, 28, 48] {
            let cuts = cut_apart(&[&labels[0], &labels[1]], width);
            assert_ne!(cuts[0], cuts[1], "{labels:?}");
        }
    }
    let tiled = label(
        "library_gemm_bf16_with_bias_and_user_args_MT64x32x256_more_options_that_every_variant_shares",
    );
    assert!(cut(&tiled, 28).contains("MT64x32x256"), "{tiled}");
    assert_eq!(
        cut("pytorch_flash::flash_bwd_convert_dq_kernel<bf16>", 24),
        "…flash_bwd_convert_dq…"
    );
}

#[test]
fn communication_is_known_outside_nccl() {
    for name in [
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "void two_shot_all_reduce_kernel_inplace<float, 16, 8>(float**)",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)",
        "void deep_ep::internode::combine<false, 4>(int*)",
        "void dpsk::ep::intranode::notify_dispatch<8>(int const*)",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "void quickreduce::allreduce_prototype_twoshot<quickreduce::AllReduceTwoshot<__half>, __half>()",
        "void flashinfer::trtllm_allreduce::oneShotAllReduceKernel<float, 2>()",
        "void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<8>()",
        "void (anonymous namespace)::dispatchKernel<10u, true, false>(int*, unsigned long, std::byte*)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        "nvshmemi_proxy_rma_entrypoint_blocking(void*)",
        "void mscclpp::executionKernel<float>(int)",
        "allreduce7",
        "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)",
        "kuserbuffers_pushsendrecv(int*)",
        "void aiter::allgather_vec<float, 8>()",
        "ncclSymkDevKernel_ReduceScatter_LL_sum_bf16",
        "rccl_main_kernel(ncclDevComm*)",
    ] {
        let name = Name::of_kernel(name.as_bytes());
        assert_eq!(
            (name.class, name.category),
            (KernelClass::Communication, Category::Collective),
            "{}",
            name.full
        );
    }
}

#[test]
fn local_work_with_a_like_name_is_no_communication() {
    for name in [
        "small_reduce_kernel",
        "triton_poi_fused_all_reduce_wait_tensor_0",
        "triton_red_fused_all_gather_into_tensor_mean_3",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "void flashinfer::trtllm_allreduce::lamport_initialize_kernel<float>(float*)",
        "void flash::flash_fwd_splitkv_combine_kernel<Traits<64> >()",
        "void cutlass::device_kernel<flash::FlashAttnFwdSm90<flash::CollectiveMainloopFwdSm90<2> > >()",
        "void at::native::_scatter_gather_elementwise_kernel<128, 8, ReduceAdd>(int)",
        "void moe::dispatchKernel<float>(float*)",
        "dispatch",
    ] {
        assert_eq!(
            Name::of_kernel(name.as_bytes()).category,
            Category::Compute,
            "{name}"
        );
    }
}

#[test]
fn a_class_follows_from_the_words_of_a_name() {
    for (name, expected) in [
        ("ampere_sgemm_128x64_tn", "matmul"),
        ("nvjet_tst_192x8_64x8_4x1_v_bz_TNT", "matmul"),
        (
            "_ZN7cutlass13device_kernelIN4demo11GroupedGemmEEEvNT_6ParamsE",
            "matmul",
        ),
        (
            "_ZN7cutlass13device_kernelIN4demo9AttentionEEEvNT_6ParamsE",
            "attention",
        ),
        (
            "fmha_cutlassB_bf16_aligned_64x64_k32_dropout_sm80",
            "attention",
        ),
        ("sm80_xmma_fprop_implicit_gemm_tf32f32", "convolution"),
        (
            "void vllm::rms_norm_kernel<c10::BFloat16>(int)",
            "normalization",
        ),
        (
            "void at::native::vectorized_elementwise_kernel<4, index_put_functor<float> >(int)",
            "elementwise",
        ),
        (
            "void multi_tensor_apply_kernel<TensorListMetadata<4>, FusedAdamMathFunctor<float, 4> >()",
            "optimizer",
        ),
        ("void fbgemm_gpu::offsets_range_kernel<int>(long)", "other"),
        ("large_mma_setup", "other"),
        ("__amd_rocclr_copyBuffer", "copy"),
    ] {
        assert_eq!(class(name), expected, "{name}");
    }
}

#[test]
fn deep_nesting_is_bounded() {
    assert!(label(&"kernel<".repeat(2000)).chars().count() <= LABEL_WIDTH);
    assert!(label(&"f<{lambda(".repeat(1500)).chars().count() <= LABEL_WIDTH);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(13), ..ProptestConfig::default() })]

    #[test]
    fn any_text_gets_a_label_that_fits(
        name in "(_Z)?(kernel|Op|é行|[a-zA-Z0-9]{1,9}|[<>(){}\\[\\],&*# _]|::|lambda|operator|DF16b|…){1,
        60}",
        width in 0..70_usize,
    ) {
        let label = label(&name);
        prop_assert!(
            (1..=LABEL_WIDTH).contains(&label.chars().count()),
            "{}",
            label
        );
        prop_assert!(cut(&label, width).chars().count() <= width);
    }
}
