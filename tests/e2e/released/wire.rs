//! The released paths of `monitor_wire`, with a module here for each of its modules.

mod root {
    use monitor_wire::{BUILT_IN_KERNEL_PREFIX, CLAIM_SYMBOL, HOOK_FILE_STEM, HOOK_ID_BIT, now_ns};
}

mod aie {
    use monitor_wire::aie::{PACKET_WORDS, find_trace, instructions, is_header};
}

mod api {
    use monitor_wire::api::{
        Api, ApiId, Class, LaunchLayer, Library, Vendor, all, by_name, by_number, hsa_copy,
        hsa_dispatch,
    };

    fields! { Api: id, symbol, name, library, class, per_thread_stream, registers, params }
    items! { Api: takes_host_memory, is_followed }
    items! { ApiId: number, api }
    variants! {
        Class: Launch, GraphLaunch, HostFunction, Copy, Memset, Sync, Alloc, Free, Load,
        BeginCapture, EndCapture, StreamOperation
    }
    items! { Class: can_block, is_launch, enqueues, category }
    variants! { LaunchLayer: Driver, Runtime }
    items! { LaunchLayer: as_str }
    variants! { Library: CudaDriver, CudaRuntime, Hip, Hsa, Xrt }
    items! { Library: of_file, is_driver, vendor }
    variants! { Vendor: Nvidia, Amd }
    items! { Vendor: ALL, as_str }
}

mod api_xrt {
    use monitor_wire::api::xrt::{ERRORS, result};
}

mod cupti {
    use monitor_wire::cupti::{
        Classic, Field, Kind, Selection, SelectionError, Type, USER_DEFINED_RECORDS, version_name,
    };

    fields! { Classic: since, offset, size, nibble }
    fields! { Field: id, name, ty, since, classic }
    items! { Field: is_time, is_selectable }
    variants! {
        Kind: Kernel, Memcpy, PeerMemcpy, Memset, GraphHostNode, Runtime, Driver,
        ExternalCorrelation, Overhead, CudaEvent, Synchronization, Environment
    }
    items! { Kind: parse, ALL, from_number, index, name, is_device_work, fields, classic_size }
    items! { Selection: parse, is_default, kinds, fields }
    variants! { SelectionError: UnknownKind, UnknownField, NoKind }
    variants! { Type: Signed, Unsigned, Float, String, Union, Pointer }
}

mod env {
    use monitor_wire::env::{
        CUPTI, FIELDS, HOOK, KINDS, LAB, LAUNCH_LAYER, RANGES, RING_BYTES, SIGNAL_POOL, SOCKET,
    };
}

mod handshake {
    use monitor_wire::handshake::{Hello, PROTOCOL, Welcome, receive, send, socket};

    fields! { Hello: protocol }
    fields! { Welcome: generation }
}

mod lab {
    use monitor_wire::lab::{
        AIE_DESIGN, AIE_TRACE, Argument, CAPTURED, Captured, HEADER_BYTES, Mode, NOTES, PLAN, Plan,
        SEEN, SWITCH, Switch, Wanted, buffer_file,
    };

    fields! { Argument: bytes, room }
    items! { Argument: address }
    fields! { Captured: number, symbol, grid, block, kernel_ns, arguments }
    variants! { Mode: Off, On, TimedOut }
    fields! { Plan: aie, patience, hook, wanted }
    items! { Switch: open, get, set }
    fields! { Wanted: kernel, dispatches, before, max_bytes, folder, deadline_ns }
}

mod loss {
    use monitor_wire::loss::{Loss, is_of_work};

    variants! {
        Loss: Call, Binding, Activity, Vendor, VendorUnknown, Disconnected, NoSignal,
        DisconnectedActivity, Unsettled, Cupti, Range, RangeOverflow
    }
    items! { Loss: ALL, describe, is_of_work }
}

mod mapping {
    use monitor_wire::mapping::Mapping;

    items! { Mapping: new, words, detach }
}

mod record {
    use monitor_wire::record::{
        Binding, CAPTURED, Call, CallbackName, ClockOffset, CuptiNodeRecord, CuptiRecord, Device,
        Gap, HOST, HsaCopy, HsaDispatch, InRange, Layout, LayoutEntry, MAX_NAME_BYTES, MAX_NAMES,
        MAX_RANGE_NAME_BYTES, MAX_TOTAL_NAME_BYTES, NO_DEPTH, Name, Range, Record, Status,
        UNLISTED, Warning,
    };

    fields! { Binding: id, end_ns, vendor_id, result, api, flags }
    fields! { Call: event, vendor_id, flags }
    fields! { CallbackName: kind, cbid }
    fields! { ClockOffset: offset_ns }
    fields! { CuptiNodeRecord: range }
    fields! { Device: vendor, ordinal, driver_version, memory_bytes, uuid, pci_bus_id }
    fields! { HsaCopy: id, start_ns, end_ns, bytes, from, to }
    fields! { HsaDispatch: id, start_ns, end_ns, name, ordinal, grid, block }
    fields! { InRange: id, range }
    fields! { Layout: kind }
    fields! { LayoutEntry: field, offset, size, nibble }
    fields! { Name: id }
    fields! { Range: id, start_ns, end_ns, tid, depth }
    fields! { Status: tracing }
}

mod ring {
    use monitor_wire::ring::{
        DEFAULT_BYTES, MAX_BYTES, MAX_PAYLOAD, MIN_BYTES, Reader, Receipt, RingError, Writer,
    };

    items! { Reader: open, take_losses, is_closed, receipt }
    items! { Receipt: sign }
    variants! { RingError: Unsealed, Size, Damaged, Io }
    items! { Writer: create, push, count, close, settled, abandon }
}
