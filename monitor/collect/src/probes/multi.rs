//! `uprobe_multi` links (Linux 6.6), which aya does not make yet: one link for all sites of a file.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya::Ebpf;
use aya::maps::Map;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

/// Loads the named programs for multi links, on the maps that aya has made. No map may have been taken.
///
/// The kernel wants the attach type at load time, so it refuses the programs as aya loads them.
pub(super) fn load<const N: usize>(ebpf: &Ebpf, names: [&str; N]) -> io::Result<Vec<OwnedFd>> {
    let mut object = aya_obj::Object::parse(monitor_ebpf::OBJECT).map_err(io::Error::other)?;
    let definitions = std::mem::take(&mut object.maps);
    let maps = definitions
        .iter()
        .filter_map(|(name, definition)| match ebpf.map(name)? {
            Map::Array(map)
            | Map::PerCpuArray(map)
            | Map::HashMap(map)
            | Map::HashOfMaps(map)
            | Map::RingBuf(map) => Some((name.as_str(), map.fd().as_fd().as_raw_fd(), definition)),
            _ => None,
        });
    let text = object
        .functions
        .keys()
        .map(|(section, _)| *section)
        .collect();
    object
        .relocate_maps(maps, &text)
        .map_err(io::Error::other)?;
    object.relocate_calls(&text).map_err(io::Error::other)?;

    let load = |name: &str| {
        let program = object.programs.get(name).ok_or(io::ErrorKind::NotFound)?;
        let code = &object.functions[&program.function_key()].instructions;
        let mut attr = zeroed_attr();
        // SAFETY: every member of the union is plain integers.
        let load = unsafe { &mut attr.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = ATTACH_TYPE;
        load.insns = code.as_ptr() as u64;
        load.insn_cnt = code.len() as u32;
        load.license = program.license.as_ptr() as u64;
        load.prog_name
            .iter_mut()
            .zip(name.bytes().take(15))
            .for_each(|(to, from)| *to = from as _);
        // SAFETY: `code` and the licence outlive the call.
        unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &attr) }
    };
    names.into_iter().map(load).collect()
}

/// Whether the kernel has multi links whose pid filter takes in every thread. The first ones saw only one.
pub(super) fn is_sound(program: BorrowedFd<'_>) -> bool {
    let errno = |pid| {
        attach(program, c"/", &[(0, 0)], pid, false)
            .err()
            .and_then(|error| error.raw_os_error())
    };
    // Neither call can attach, as "/" is no file. The fix also made a negative pid an error of its own.
    errno(std::process::id() as i32) == Some(libc::EBADF) && errno(-1) == Some(libc::EINVAL)
}

/// Links `program` to each file offset of `path`, with its cookie, in process `pid`. Closing the link blocks.
pub(super) fn attach(
    program: BorrowedFd<'_>,
    path: &CStr,
    sites: &[(u64, u64)],
    pid: i32,
    on_return: bool,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<_>, Vec<_>) = sites.iter().copied().unzip();
    let mut attr = zeroed_attr();
    // SAFETY: every member of the unions is plain integers.
    let link = unsafe { &mut attr.link_create };
    link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link.attach_type = ATTACH_TYPE;
    // SAFETY: as above.
    let multi = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
    multi.path = path.as_ptr() as u64;
    multi.offsets = offsets.as_ptr() as u64;
    multi.cookies = cookies.as_ptr() as u64;
    multi.cnt = sites.len() as u32;
    multi.flags = on_return.into();
    multi.pid = pid as u32;
    // SAFETY: the path and both lists outlive the call.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &attr) }
}

fn zeroed_attr() -> bpf_attr {
    // SAFETY: all zeroes is a valid `bpf_attr`.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The command must return a descriptor, and the addresses in `attr` must be valid for it.
unsafe fn bpf(command: bpf_cmd, attr: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise; the descriptor is new and ours.
    unsafe {
        match libc::syscall(libc::SYS_bpf, command as u32, attr, size_of::<bpf_attr>()) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}
