//! The files of a store that is in a bucket. They never change, and only their footers are read until rows are needed.

use std::io::{Cursor, Write};
use std::sync::Arc;

use super::file::{Opened, Refusal};
use super::{DataFile, ReadError};
use crate::bucket::Object;
use crate::keeper::Partition;
use crate::{Bucket, BucketError};

/// Enough for the footer of every file that the daemon writes with the default fields.
const USUAL_END: u64 = 16 << 10;
/// The footer's length and the magic number.
const TRAILER: usize = 8;

/// Where a file's rows are.
pub(super) struct Remote(Arc<Bucket>, Object);

impl Remote {
    pub(super) fn read(&self) -> Result<Vec<u8>, BucketError> {
        self.0.read_end(&self.1, u64::MAX)
    }
}

pub(super) fn open_partition(
    bucket: &Arc<Bucket>,
    partition: &Partition,
    host: &str,
) -> Result<Vec<Opened>, ReadError> {
    let mut objects = bucket.objects(&partition.path(host))?;
    objects.retain(|object| {
        !object
            .key
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with(['.', '_']))
    });
    let open = |object: &Object, end: &[u8]| {
        let path = std::path::PathBuf::from(format!("{}/{}", bucket.url(), object.key));
        let file = footer_bytes(end)
            .ok_or(Refusal::NotParquet)
            .and_then(|_| DataFile::from_footer(path.clone(), partition, &mut Cursor::new(end)));
        (
            path,
            file.map(|file| DataFile {
                remote: Some(Remote(bucket.clone(), object.clone())),
                ..file
            }),
        )
    };
    let (mut opened, mut longer) = (Vec::new(), Vec::new());
    bucket.read_ends(&objects, USUAL_END, |index, end| {
        let object = &objects[index];
        match footer_bytes(end).filter(|bytes| (USUAL_END + 1..=object.bytes).contains(bytes)) {
            Some(bytes) => longer.push((object, bytes)),
            None => opened.push(open(object, end)),
        }
        Ok::<_, BucketError>(())
    })?;
    for (object, bytes) in longer {
        opened.push(open(object, &bucket.read_end(object, bytes)?));
    }
    opened.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(opened)
}

/// How much of the end of a Parquet file its footer takes.
fn footer_bytes(end: &[u8]) -> Option<u64> {
    let length = end.strip_suffix(b"PAR1")?.last_chunk()?;
    Some(u64::from(u32::from_le_bytes(*length)) + TRAILER as u64)
}

/// Copies those of `files` that are in a bucket to unnamed files, for Polars to scan.
pub(crate) fn download(files: &mut [DataFile]) -> Result<(), ReadError> {
    let bucket = |file: &DataFile| file.remote.as_ref().map(|remote| remote.0.clone());
    for run in files.chunk_by_mut(|a, b| {
        bucket(a).map(|it| Arc::as_ptr(&it)) == bucket(b).map(|it| Arc::as_ptr(&it))
    }) {
        let Some(bucket) = bucket(&run[0]) else {
            continue;
        };
        let objects: Vec<_> = run
            .iter()
            .filter_map(|file| Some(file.remote.as_ref()?.1.clone()))
            .collect();
        bucket.read_ends(&objects, u64::MAX, |index, bytes| {
            let copy =
                tempfile::tempfile().and_then(|mut copy| copy.write_all(bytes).map(|()| copy));
            run[index].held = Some(copy.map_err(|cause| ReadError::Download { cause })?);
            Ok::<_, ReadError>(())
        })?;
    }
    Ok(())
}
