//! The released paths of `monitor_vendor`, with a module here for each of its modules.

mod root {
    use monitor_vendor::{is_set, lock, wrap};
}

mod cupti {
    use monitor_vendor::cupti::{
        API_ENTER, ATTRIBUTE_EVENT_TIMESTAMPS, ATTRIBUTE_LATENCY_TIMESTAMPS,
        ATTRIBUTE_THREAD_ID_TYPE, ATTRIBUTE_TIMESTAMP_CALLBACK, ATTRIBUTE_USER_DEFINED_RECORDS,
        ActivityConfig, Callback, CallbackData, Clock, Complete, CompleteInfo, CompleteV2,
        DOMAIN_DRIVER, DOMAIN_RESOURCE, DOMAIN_RUNTIME, DOMAIN_STATE, FATAL_ERROR,
        FieldLayoutEntry, FieldSelection, GRAPH_NODE_CLONED, GRAPH_NODE_CREATED, GraphData,
        MAX_LIMIT_REACHED, MULTIPLE_SUBSCRIBERS, NOT_INITIALIZED, RecordLayout, Request, RequestV2,
        ResourceData, SUCCESS, StateData, Status, Subscriber, SubscriberParams, THREAD_ID_SYSTEM,
    };

    fields! { ActivityConfig: struct_size, fields, kind_options }
    fields! { CallbackData: site, function_name, params, result, symbol_name, correlation_id }
    fields! { CompleteInfo: struct_size, layouts, count }
    fields! { FieldLayoutEntry: struct_size, field, offset, size }
    fields! { FieldSelection: struct_size, count, ids }
    fields! { GraphData: node, original_node }
    fields! { RecordLayout: struct_size, entries, count, record_size }
    fields! { ResourceData: descriptor }
    fields! { StateData: status, message }
    fields! {
        SubscriberParams: struct_size, name, old_name, old_name_size, allow_multiple, padding
    }
}

mod hsa {
    use monitor_vendor::hsa::{
        GPU_ONLY, Handle, Hsa, PACKET_DISPATCH, PACKET_INVALID, Packet, PointerInfo,
        QUEUE_COOPERATIVE, Queue, Root, SUCCESS, Signal, Status, SymbolVisitor, TableVersion,
        Visitor, collect, hsa, info, slot,
    };

    fields! {
        Hsa: hsa_init, hsa_shut_down, hsa_iterate_agents, hsa_agent_get_info, hsa_queue_create,
        hsa_queue_inactivate, hsa_queue_destroy, hsa_queue_load_read_index_scacquire,
        hsa_queue_load_write_index_scacquire, hsa_queue_store_write_index_screlease,
        hsa_queue_add_write_index_scacq_screl, hsa_queue_cas_write_index_scacq_screl,
        hsa_signal_destroy, hsa_signal_store_relaxed, hsa_signal_store_screlease,
        hsa_signal_silent_store_relaxed, hsa_signal_silent_store_screlease,
        hsa_signal_subtract_screlease, hsa_memory_copy, hsa_code_object_reader_create_from_memory,
        hsa_code_object_reader_create_from_file, hsa_executable_load_agent_code_object,
        hsa_executable_freeze, hsa_executable_destroy, hsa_executable_iterate_symbols,
        hsa_executable_symbol_get_info, hsa_amd_signal_create,
        hsa_amd_profiling_set_profiler_enabled, hsa_amd_profiling_async_copy_enable,
        hsa_amd_profiling_get_dispatch_time, hsa_amd_profiling_get_async_copy_time,
        hsa_amd_agent_iterate_memory_pools, hsa_amd_pointer_info, hsa_amd_memory_pool_get_info,
        hsa_amd_memory_async_copy, hsa_amd_memory_async_copy_on_engine,
        hsa_amd_memory_async_copy_rect
    }
    items! { Hsa: read }
    fields! { Packet: header, block, grid, kernel, arguments, signal }
    fields! { PointerInfo: size, kind, agent_base, host_base, bytes, user_data, owner }
    fields! { Queue: packets, doorbell, size }
    fields! { Root: version, core, extension }
    items! { Root: check, save_originals }
    fields! { Signal: 0 }
    items! { Signal: hand_times_to, is_doorbell, value, end_ticks }
    fields! { TableVersion: major, bytes, step }
}

mod kernels {
    use monitor_vendor::kernels::{KernelName, Kernels, list};

    items! { Kernels: name, add, forget }
}

mod loaded {
    use monitor_vendor::loaded::{is_library, libraries};
}

mod locate {
    use monitor_vendor::locate::libcupti;
}

mod slots_core {
    use monitor_vendor::slots::core::{
        hsa_agent_extension_supported, hsa_agent_get_exception_policies, hsa_agent_get_info,
        hsa_agent_iterate_caches, hsa_agent_iterate_isas, hsa_agent_iterate_regions,
        hsa_agent_major_extension_supported, hsa_cache_get_info, hsa_code_object_deserialize,
        hsa_code_object_destroy, hsa_code_object_get_info, hsa_code_object_get_symbol,
        hsa_code_object_get_symbol_from_name, hsa_code_object_iterate_symbols,
        hsa_code_object_reader_create_from_file, hsa_code_object_reader_create_from_memory,
        hsa_code_object_reader_destroy, hsa_code_object_serialize, hsa_code_symbol_get_info,
        hsa_executable_agent_global_variable_define, hsa_executable_create,
        hsa_executable_create_alt, hsa_executable_destroy, hsa_executable_freeze,
        hsa_executable_get_info, hsa_executable_get_symbol, hsa_executable_get_symbol_by_name,
        hsa_executable_global_variable_define, hsa_executable_iterate_agent_symbols,
        hsa_executable_iterate_program_symbols, hsa_executable_iterate_symbols,
        hsa_executable_load_agent_code_object, hsa_executable_load_code_object,
        hsa_executable_load_program_code_object, hsa_executable_readonly_variable_define,
        hsa_executable_symbol_get_info, hsa_executable_validate, hsa_executable_validate_alt,
        hsa_extension_get_name, hsa_init, hsa_isa_compatible, hsa_isa_from_name,
        hsa_isa_get_exception_policies, hsa_isa_get_info, hsa_isa_get_info_alt,
        hsa_isa_get_round_method, hsa_isa_iterate_wavefronts, hsa_iterate_agents,
        hsa_memory_allocate, hsa_memory_assign_agent, hsa_memory_copy, hsa_memory_deregister,
        hsa_memory_free, hsa_memory_register, hsa_queue_add_write_index_relaxed,
        hsa_queue_add_write_index_scacq_screl, hsa_queue_add_write_index_scacquire,
        hsa_queue_add_write_index_screlease, hsa_queue_cas_write_index_relaxed,
        hsa_queue_cas_write_index_scacq_screl, hsa_queue_cas_write_index_scacquire,
        hsa_queue_cas_write_index_screlease, hsa_queue_create, hsa_queue_destroy,
        hsa_queue_inactivate, hsa_queue_load_read_index_relaxed,
        hsa_queue_load_read_index_scacquire, hsa_queue_load_write_index_relaxed,
        hsa_queue_load_write_index_scacquire, hsa_queue_store_read_index_relaxed,
        hsa_queue_store_read_index_screlease, hsa_queue_store_write_index_relaxed,
        hsa_queue_store_write_index_screlease, hsa_region_get_info, hsa_shut_down,
        hsa_signal_add_relaxed, hsa_signal_add_scacq_screl, hsa_signal_add_scacquire,
        hsa_signal_add_screlease, hsa_signal_and_relaxed, hsa_signal_and_scacq_screl,
        hsa_signal_and_scacquire, hsa_signal_and_screlease, hsa_signal_cas_relaxed,
        hsa_signal_cas_scacq_screl, hsa_signal_cas_scacquire, hsa_signal_cas_screlease,
        hsa_signal_create, hsa_signal_destroy, hsa_signal_exchange_relaxed,
        hsa_signal_exchange_scacq_screl, hsa_signal_exchange_scacquire,
        hsa_signal_exchange_screlease, hsa_signal_group_create, hsa_signal_group_destroy,
        hsa_signal_group_wait_any_relaxed, hsa_signal_group_wait_any_scacquire,
        hsa_signal_load_relaxed, hsa_signal_load_scacquire, hsa_signal_or_relaxed,
        hsa_signal_or_scacq_screl, hsa_signal_or_scacquire, hsa_signal_or_screlease,
        hsa_signal_silent_store_relaxed, hsa_signal_silent_store_screlease,
        hsa_signal_store_relaxed, hsa_signal_store_screlease, hsa_signal_subtract_relaxed,
        hsa_signal_subtract_scacq_screl, hsa_signal_subtract_scacquire,
        hsa_signal_subtract_screlease, hsa_signal_wait_relaxed, hsa_signal_wait_scacquire,
        hsa_signal_xor_relaxed, hsa_signal_xor_scacq_screl, hsa_signal_xor_scacquire,
        hsa_signal_xor_screlease, hsa_soft_queue_create, hsa_status_string,
        hsa_system_extension_supported, hsa_system_get_extension_table, hsa_system_get_info,
        hsa_system_get_major_extension_table, hsa_system_major_extension_supported,
        hsa_wavefront_get_info,
    };
}

mod slots_extension {
    use monitor_vendor::slots::extension::{
        hsa_amd_agent_iterate_memory_pools, hsa_amd_agent_memory_pool_get_info,
        hsa_amd_agent_set_async_scratch_limit, hsa_amd_agents_allow_access, hsa_amd_async_function,
        hsa_amd_coherency_get_type, hsa_amd_coherency_set_type,
        hsa_amd_deregister_deallocation_callback, hsa_amd_enable_logging, hsa_amd_image_create,
        hsa_amd_interop_map_buffer, hsa_amd_interop_unmap_buffer, hsa_amd_ipc_memory_attach,
        hsa_amd_ipc_memory_create, hsa_amd_ipc_memory_detach, hsa_amd_ipc_signal_attach,
        hsa_amd_ipc_signal_create, hsa_amd_memory_async_copy, hsa_amd_memory_async_copy_on_engine,
        hsa_amd_memory_async_copy_rect, hsa_amd_memory_copy_engine_status, hsa_amd_memory_fill,
        hsa_amd_memory_lock, hsa_amd_memory_lock_to_pool, hsa_amd_memory_migrate,
        hsa_amd_memory_pool_allocate, hsa_amd_memory_pool_can_migrate, hsa_amd_memory_pool_free,
        hsa_amd_memory_pool_get_info, hsa_amd_memory_unlock, hsa_amd_pointer_info,
        hsa_amd_pointer_info_set_userdata, hsa_amd_portable_close_dmabuf,
        hsa_amd_portable_export_dmabuf, hsa_amd_profiling_async_copy_enable,
        hsa_amd_profiling_convert_tick_to_system_domain, hsa_amd_profiling_get_async_copy_time,
        hsa_amd_profiling_get_dispatch_time, hsa_amd_profiling_set_profiler_enabled,
        hsa_amd_queue_cu_get_mask, hsa_amd_queue_cu_set_mask, hsa_amd_queue_get_info,
        hsa_amd_queue_intercept_create, hsa_amd_queue_intercept_register,
        hsa_amd_queue_set_priority, hsa_amd_register_deallocation_callback,
        hsa_amd_register_system_event_handler, hsa_amd_runtime_queue_create_register,
        hsa_amd_signal_async_handler, hsa_amd_signal_create, hsa_amd_signal_value_pointer,
        hsa_amd_signal_wait_any, hsa_amd_spm_acquire, hsa_amd_spm_release,
        hsa_amd_spm_set_dest_buffer, hsa_amd_svm_attributes_get, hsa_amd_svm_attributes_set,
        hsa_amd_svm_prefetch_async, hsa_amd_vmem_address_free, hsa_amd_vmem_address_reserve,
        hsa_amd_vmem_address_reserve_align, hsa_amd_vmem_export_shareable_handle,
        hsa_amd_vmem_get_access, hsa_amd_vmem_get_alloc_properties_from_handle,
        hsa_amd_vmem_handle_create, hsa_amd_vmem_handle_release,
        hsa_amd_vmem_import_shareable_handle, hsa_amd_vmem_map, hsa_amd_vmem_retain_alloc_handle,
        hsa_amd_vmem_set_access, hsa_amd_vmem_unmap,
    };
}
