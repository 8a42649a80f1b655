//! Opens the files of a store that is in a bucket. They never change, so only their footers are
//! read until rows are needed.

use std::fs::File;
use std::io::{self, Cursor, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::ReadError;
use super::file::{DataFile, FileError, Opened, Remote, is_clutter, is_hidden};
use crate::bucket::{Bucket, BucketError, Object};
use crate::partition::Partition;

/// Enough for the footer of every file that the daemon writes with the default fields.
const USUAL_END: u64 = 16 << 10;
/// The bytes after the footer: its length and the magic number.
const TRAILER: u64 = 8;

/// Reads the footers of a host's files in one partition.
pub(super) fn open_partition(
    bucket: &Arc<Bucket>,
    partition: &Partition,
    host: &str,
) -> Result<Vec<Opened>, ReadError> {
    let mut objects = bucket.objects(&partition.path(host))?;
    objects.retain(|object| !is_clutter(name_of(object)));
    let mut opened = Vec::new();
    let mut with_long_footers = Vec::new();
    bucket.read_ends(&objects, USUAL_END, |index, end| {
        let object = &objects[index];
        match footer_bytes(end) {
            Some(bytes) if USUAL_END < bytes && bytes <= object.bytes => {
                with_long_footers.push((object, bytes));
            }
            _ => opened.push(open_object(bucket, partition, object, end)),
        }
        Ok::<_, BucketError>(())
    })?;
    for (object, bytes) in with_long_footers {
        let end = bucket.read_end(object, bytes)?;
        opened.push(open_object(bucket, partition, object, &end));
    }
    opened.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(opened)
}

fn name_of(object: &Object) -> &[u8] {
    let name = object.key.rsplit('/').next();
    name.unwrap_or_default().as_bytes()
}

fn open_object(bucket: &Arc<Bucket>, partition: &Partition, object: &Object, end: &[u8]) -> Opened {
    let path = PathBuf::from(format!("{}/{}", bucket.url(), object.key));
    if is_hidden(name_of(object)) {
        return (path, Err(FileError::Hidden));
    }
    if footer_bytes(end).is_none() {
        return (path, Err(FileError::NotParquet));
    }
    let mut opened = DataFile::from_footer(path.clone(), partition, &mut Cursor::new(end));
    if let Ok(file) = &mut opened {
        file.remote = Some(Remote {
            bucket: Arc::clone(bucket),
            object: object.clone(),
        });
    }
    (path, opened)
}

/// How many bytes at the end of a Parquet file are needed to read its footer.
fn footer_bytes(end: &[u8]) -> Option<u64> {
    let length = end.strip_suffix(b"PAR1")?.last_chunk()?;
    Some(u64::from(u32::from_le_bytes(*length)) + TRAILER)
}

/// Copies those of `files` that are in a bucket to unnamed temporary files, for Polars to scan.
pub fn download(files: &mut [DataFile]) -> Result<(), ReadError> {
    for run in
        files.chunk_by_mut(|a, b| bucket_of(a).map(Arc::as_ptr) == bucket_of(b).map(Arc::as_ptr))
    {
        let Some(bucket) = bucket_of(&run[0]).cloned() else {
            continue;
        };
        let objects: Vec<_> = run
            .iter()
            .filter_map(|file| Some(file.remote.as_ref()?.object.clone()))
            .collect();
        bucket.read_ends(&objects, u64::MAX, |index, bytes| {
            let copy = temporary_copy(bytes).map_err(|cause| ReadError::Download { cause })?;
            run[index].held = Some(copy);
            Ok::<_, ReadError>(())
        })?;
    }
    Ok(())
}

fn bucket_of(file: &DataFile) -> Option<&Arc<Bucket>> {
    file.remote.as_ref().map(|remote| &remote.bucket)
}

fn temporary_copy(bytes: &[u8]) -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    copy.write_all(bytes)?;
    Ok(copy)
}
