//! The released paths of `monitor_collect`, with a module here for each of its modules.

mod root {
    use monitor_collect::{
        Collector, ListenError, Options, Receipts, Sampling, Scope, Sighting, now, unix_offset,
    };

    items! {
        Collector: new, limit_overhead, pause, resume, is_paused, receipts, admit_loss,
        mark_serialized, await_first_samples, probe_failure, tick, sample, waits, presences,
        take_rows, finish
    }
    fields! { Options: scope, socket, probes, no_hook, ring_bytes, sysfs, sampling }
    items! { Receipts: settle }
    fields! { Sampling: groups, period }
    variants! { Scope: Descendants, Process, Host }
    fields! { Sighting: command, libraries, hook }
    items! { Sighting: of, variable, path_to }
}

mod probes {
    use monitor_collect::probes::{LinkKind, ProbeError, ProbeOptions, Trial};

    variants! { LinkKind: Auto, Multi, Perf }
    variants! { ProbeError: Privilege, Load, Program, Map, Multi, Attach, Open, Elf, Full, Missing }
    fields! { ProbeOptions: links, launch_layer, call_times, stacks, ring_bytes }
    fields! { Trial: has_multi_links, calls, seen, trap_ns, returns_are_safe, no_perf_records }
    items! { Trial: run }
}

mod probes_placement {
    use monitor_collect::probes::placement::place;
}

mod probes_sites {
    use monitor_collect::probes::sites::{ElfError, Site, find};

    variants! { ElfError: Parse, Machine, TooLarge }
    fields! { Site<u64>: function, entry, offset, exits }
}

mod usage {
    use monitor_collect::usage::{cpu_time, resident_bytes};
}
