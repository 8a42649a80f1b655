//! The code that a process has mapped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// An executable mapping of a file.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Code {
    pub(crate) addresses: Range<u64>,
    pub(crate) offset: u64,
    pub(crate) inode: u64,
    /// As the process sees it.
    pub(crate) path: PathBuf,
}

/// Parsed here as bytes: one path that is not UTF-8 must not hide a process's other libraries.
pub(crate) fn code_of(pid: i32) -> io::Result<Vec<Code>> {
    Ok(fs::read(format!("/proc/{pid}/maps"))?
        .split(|byte| *byte == b'\n')
        .filter_map(Code::parse)
        .collect())
}

impl Code {
    fn parse(line: &[u8]) -> Option<Self> {
        let (head, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
        let mut fields = str::from_utf8(head).ok()?.split_ascii_whitespace();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        fields
            .next()
            .filter(|permissions| permissions.contains('x'))?;
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
        })
    }

    /// Opens the very file that is mapped, even if it is in a container or has been replaced since.
    pub(crate) fn open(&self, pid: i32) -> io::Result<File> {
        // Without blocking, in case the path has become a FIFO.
        let open = |path: &Path| {
            File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(path)
        };
        let by_path = |path: &Path| {
            let same = |metadata: fs::Metadata| metadata.is_file() && metadata.ino() == self.inode;
            if fs::metadata(path).map(same)? {
                open(path)
            } else {
                Err(io::Error::other("the file has been replaced"))
            }
        };
        // Each way needs less privilege than the one before.
        let mapped = format!(
            "/proc/{pid}/map_files/{:x}-{:x}",
            self.addresses.start, self.addresses.end
        );
        // To open a device may have effects.
        fs::metadata(&mapped)
            .and_then(|found| {
                if found.is_file() {
                    open(mapped.as_ref())
                } else {
                    Err(io::Error::other("it is no file"))
                }
            })
            .or_else(|_| {
                by_path(
                    &Path::new(&format!("/proc/{pid}/root"))
                        .join(self.path.strip_prefix("/").unwrap_or(&self.path)),
                )
            })
            .or_else(|_| by_path(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_are_kept_and_data_mappings_are_not() {
        let code =
            Code::parse(b"7f00-7f10 r-xp 00002000 fe:00 42    /my env/\xff/libcuda.so.1 (deleted)")
                .unwrap();
        let path = OsStr::from_bytes(b"/my env/\xff/libcuda.so.1").into();
        assert_eq!(
            code,
            Code {
                addresses: 0x7f00..0x7f10,
                offset: 0x2000,
                inode: 42,
                path
            }
        );
        assert_eq!(
            Code::parse(b"7f00-7f10 r--p 00000000 fe:00 42 /libcuda.so.1"),
            None
        );
        assert_eq!(Code::parse(b"7f00-7f10 r-xp 00000000 00:00 0 [vdso]"), None);
    }
}
