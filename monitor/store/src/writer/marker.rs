//! Marks a recording as unfinished for as long as it lasts. [`Recording`] reads the mark.
//!
//! Rows matter more than the mark, so a failure here is only tried again at the next flush.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::read::{Recording, WRITERS};
use crate::store::{Store, unix_now_ns};

/// A monitor that is killed at every start must not fill the folder.
const MOST_CUT_SHORT: usize = 16;

pub(super) struct Marker {
    folder: PathBuf,
    name: String,
    /// Holds the lock.
    file: Option<File>,
}

impl Marker {
    pub(super) fn begin(store: &Store) -> Self {
        remove_oldest(store);
        let now_ns = unix_now_ns();
        let mut marker = Self {
            folder: store.root.join(WRITERS),
            name: format!("{now_ns}-{}-{}", store.host, std::process::id()),
            file: None,
        };
        marker.note_flush(now_ns);
        marker
    }

    /// Notes that the rows up to a Unix time are on their way to the disk.
    pub(super) fn note_flush(&mut self, now_ns: i64) {
        if !self.folder.join(&self.name).exists() {
            self.file = self.create().ok();
        }
        if let Some(file) = &self.file {
            // Always of one length, so that a full disk needs no new block for it.
            let _ = file.write_all_at(format!("{now_ns:20}").as_bytes(), 0);
        }
    }

    /// The file gets its name only once it is locked, or a reader could take it for a dead writer's.
    fn create(&self) -> io::Result<File> {
        let _ = fs::create_dir(&self.folder);
        let draft =
            tempfile::Builder::new().make_in(&self.folder, |path| File::create_new(path))?;
        draft.as_file().try_lock()?;
        Ok(draft.persist(self.folder.join(&self.name))?)
    }

    /// Marks the recording as finished.
    pub(super) fn end(&self) {
        let _ = fs::remove_file(self.folder.join(&self.name));
        let _ = fs::remove_dir(&self.folder);
    }
}

fn remove_oldest(store: &Store) {
    let mut cut_short = Recording::all_in(&store.root);
    cut_short.retain(|recording| !recording.is_live && recording.host == store.host);
    cut_short.sort_by_key(|recording| Reverse(recording.flushed_ns));
    for recording in cut_short.iter().skip(MOST_CUT_SHORT) {
        let _ = fs::remove_file(&recording.path);
    }
}
