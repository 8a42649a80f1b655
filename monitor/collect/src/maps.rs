//! Lists the code that a process has mapped, and finds its files. Both can block for ever.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::held_file::HeldFile;

/// An executable mapping of a file.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Code {
    pub(crate) addresses: Range<u64>,
    pub(crate) offset: u64,
    pub(crate) inode: u64,
    /// As the process sees it.
    pub(crate) path: PathBuf,
}

/// The executable mappings of a process. They are parsed as bytes, so that one path that is not
/// UTF-8 does not hide the other libraries.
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
        let permissions = fields.next()?;
        if !permissions.contains('x') {
            return None;
        }
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
        })
    }

    /// The very file that is mapped, even if it is in a container or has been replaced since.
    pub(crate) fn hold(&self, pid: i32) -> io::Result<HeldFile> {
        // Each way needs less privilege than the one before.
        let Range { start, end } = self.addresses;
        let mapping = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
        if let Ok(file) = HeldFile::at(mapping.as_ref()) {
            return Ok(file);
        }
        let relative = self.path.strip_prefix("/").unwrap_or(&self.path);
        let in_root = Path::new(&format!("/proc/{pid}/root")).join(relative);
        self.hold_path(&in_root)
            .or_else(|_| self.hold_path(&self.path))
    }

    fn hold_path(&self, path: &Path) -> io::Result<HeldFile> {
        let file = HeldFile::at(path)?;
        if file.inode() != self.inode {
            return Err(io::Error::other("the file has been replaced"));
        }
        Ok(file)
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
