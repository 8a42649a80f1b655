use super::*;
use crate::handshake::{OLDEST_PROTOCOL, PROTOCOL};

/// The table as the hooks of one protocol know it.
#[derive(Debug, PartialEq, Eq)]
struct Pinned {
    protocol: u32,
    functions: usize,
    /// The [`digest`] of their symbols.
    digest: u64,
}

/// Jobs outlive an upgrade of the monitor, so a row never changes once its protocol is released.
const PINNED: &[Pinned] = &[
    Pinned {
        protocol: 1,
        functions: 647,
        digest: 0x76a2_7e96_d3ff_8f7c,
    },
    Pinned {
        protocol: 2,
        functions: 647,
        digest: 0x76a2_7e96_d3ff_8f7c,
    },
];

/// FNV-1a of the symbols in the order of their ids, each followed by a newline.
fn digest(apis: &[Api]) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for api in apis {
        for byte in api.symbol.bytes().chain(*b"\n") {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    hash
}

#[test]
fn the_table_is_that_of_the_current_protocol() {
    let current = Pinned {
        protocol: PROTOCOL,
        functions: all().len(),
        digest: digest(all()),
    };
    assert!(
        PINNED.last() == Some(&current),
        "The API table does not match the one pinned for protocol {PROTOCOL}. A function's id is \
         its position, so a running job's calls could get the wrong names. Raise \
         `handshake::PROTOCOL` above that of the last row of `PINNED`, keep the rows that are \
         there, and add one for it with `functions: {}, digest: {:#018x}`.",
        current.functions,
        current.digest,
    );
}

#[test]
fn the_ids_of_every_served_protocol_keep_their_functions() {
    for protocol in OLDEST_PROTOCOL..=PROTOCOL {
        let rows: Vec<_> = PINNED
            .iter()
            .filter(|row| row.protocol == protocol)
            .collect();
        let [pinned] = rows[..] else {
            panic!("Protocol {protocol} is served, so it needs exactly one row in `PINNED`.");
        };
        assert!(
            all().get(..pinned.functions).map(digest) == Some(pinned.digest),
            "A function of protocol {protocol} has been moved, renamed or removed, so the calls \
             of a job with that hook would get the wrong names. Put new functions after all \
             others, in a group of their own at the end of `APIS`. Or stop serving that hook, by \
             raising `handshake::OLDEST_PROTOCOL` above {protocol}."
        );
    }
}

#[test]
fn names_are_unique_and_ids_fit_the_probes_table() {
    let names: std::collections::HashSet<_> = all().iter().map(|api| &api.symbol).collect();
    assert_eq!(names.len(), all().len());
    assert!(all().len() < monitor_ebpf::MAX_APIS as usize);
    assert_eq!(
        [&hsa_dispatch().name, &hsa_copy().name],
        ["hsa_dispatch", "hsa_amd_memory_async_copy"]
    );
    assert!(by_number(0).is_none() && by_number(u16::MAX).is_none());
}

#[test]
fn libraries_are_known_by_file_name() {
    assert_eq!(
        Library::of_file("libcuda.so.595.45.04"),
        Some(Library::CudaDriver)
    );
    assert_eq!(
        Library::of_file("libcudart-9335f6a2.so.12"),
        Some(Library::CudaRuntime)
    );
    assert_eq!(Library::of_file("libcudadebugger.so.1"), None);
}
