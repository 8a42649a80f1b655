//! Device time by program, host stack, range and kernel.

use std::collections::BTreeMap;

use monitor_core::name::shorten;
use rustc_hash::FxHashMap;

use super::groups::{Groups, UNNAMED};
use crate::read::{ReadError, Reader};

/// Past this many on one host, further work is summed without its stack and range.
const MAX_PATHS: usize = 1_000_000;

/// The nanoseconds of each path, which runs from the program to the kernel.
#[derive(Debug, Default)]
pub struct Flames {
    /// Equal paths of several processes are summed.
    pub paths: BTreeMap<Vec<std::sync::Arc<str>>, i64>,
    /// The time of the work that has a stack.
    pub with_stack_ns: i64,
    /// The time of the work whose stack is cut short.
    pub cut_short_ns: i64,
}

impl Flames {
    /// Reads the selected work.
    pub fn of(reader: &Reader<'_>) -> Result<Self, ReadError> {
        let mut flames = Self::default();
        reader
            .hosts()
            .try_for_each(|host| flames.add(reader, host))?;
        Ok(flames)
    }

    fn add(&mut self, reader: &Reader<'_>, host: &str) -> Result<(), ReadError> {
        let (mut names, mut ranges, mut times) = (
            Groups::<()>::default(),
            Groups::<()>::default(),
            FxHashMap::<_, i64>::default(),
        );
        reader.scan(
            ("activity", host, &reader.selection),
            ["process", "stack_id", "duration_ns"],
            ["range", "label"],
            |chunk| {
                let [process, stack, duration] = &chunk.ints;
                let (range, unnamed) = (
                    chunk.texts[0].map(|name| ranges.of_range(name)),
                    names.of(UNNAMED),
                );
                let name = chunk.texts[1].map(|label| names.of_label(label));
                for (row, duration) in
                    (0..chunk.rows).filter_map(|row| Some((row, duration.get(row)?)))
                {
                    let mut key = (
                        process.get(row),
                        stack.get(row),
                        range.get(row),
                        name.get(row).unwrap_or(unnamed),
                    );
                    if times.len() >= MAX_PATHS && !times.contains_key(&key) {
                        (key.1, key.2) = (None, None);
                    }
                    times
                        .entry(key)
                        .and_modify(|time| *time = time.saturating_add(duration))
                        .or_insert(duration);
                }
                Ok(())
            },
        )?;

        // By depth, which also drops the rows that are repeated under another date.
        let mut stacks: FxHashMap<_, BTreeMap<_, _>> = times
            .keys()
            .map(|(process, stack, ..)| ((*process, *stack), BTreeMap::new()))
            .collect();
        let mut functions = rustc_hash::FxHashSet::<std::sync::Arc<str>>::default();
        reader.scan(
            ("stacks", host, &reader.selection),
            ["process", "stack_id", "depth", "address"],
            ["function", "module"],
            |chunk| {
                let ([process, stack, depth, address], [function, module]) =
                    (&chunk.ints, &chunk.texts);
                for row in 0..chunk.rows {
                    let Some(frames) = stacks.get_mut(&(process.get(row), stack.get(row))) else {
                        continue;
                    };
                    let unknown = || format!("[{}]", module.get(row).map_or("unknown", file_name));
                    let text = function.get(row).map_or_else(unknown, shorten).into();
                    let shared = functions.get(&text).cloned().unwrap_or(text);
                    functions.insert(shared.clone());
                    frames.insert(depth.get(row), (shared, address.get(row).is_none()));
                }
                Ok(())
            },
        )?;

        for ((process, stack, range, name), time) in times {
            let command = process.and_then(|key| reader.processes.get(&key)?.command.as_deref());
            let frames = &stacks[&(process, stack)];
            self.with_stack_ns += i64::from(!frames.is_empty()) * time;
            self.cut_short_ns += i64::from(frames.values().any(|(_, is_note)| *is_note)) * time;
            let mut path = vec![command.map_or_else(|| UNNAMED.to_owned(), program).into()];
            path.extend(frames.values().rev().map(|(function, _)| function.clone()));
            path.extend(range.map(|range| format!("range: {}", ranges.name(range)).into()));
            path.push(names.name(name).clone());
            self.paths
                .entry(path)
                .and_modify(|total| *total = total.saturating_add(time))
                .or_insert(time);
        }
        Ok(())
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The program of a command line, and its script if it is Python. Arguments would keep the ranks apart.
fn program(command: &str) -> String {
    let mut words = command.split(' ').map(file_name);
    let first = words.next().unwrap_or_default();
    let script = words.find(|word| first.starts_with("python") && !word.starts_with('-'));
    script.map_or_else(|| first.to_owned(), |script| format!("{first} {script}"))
}
