//! Sums device time by program, Python stack, native stack, range and kernel, for a flame graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use monitor_core::name::shorten;
use monitor_store::read::{ReadError, Reader};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::groups::{Group, Groups, UNNAMED};
use crate::labels::{file_name, program};
use crate::python::{Line, PythonStacks};

/// Past this many paths on one host, further work is summed without its stack and range.
const MAX_PATHS: usize = 1_000_000;

/// The nanoseconds of each path, which runs from the program to the kernel.
#[derive(Debug, Default)]
pub struct Flames {
    /// Equal paths of several processes are summed.
    pub paths: BTreeMap<Vec<Arc<str>>, i64>,
    /// The time of the work that has a stack.
    pub with_stack_ns: i64,
    /// The time of the work whose stack is cut short.
    pub cut_short_ns: i64,
}

/// A path whose names have not been looked up yet.
#[derive(PartialEq, Eq, Hash)]
struct PathKey {
    process: Option<i64>,
    python_stack: Option<i64>,
    stack: Option<i64>,
    range: Option<Group>,
    name: Group,
}

/// One host's device time.
#[derive(Default)]
struct HostWork {
    names: Groups<()>,
    ranges: Groups<()>,
    times: FxHashMap<PathKey, i64>,
}

struct Frame {
    function: Arc<str>,
    /// A frame without an address is a note that the stack was cut short.
    is_note: bool,
}

/// The frames of each process and stack id. Keeping them by depth drops the rows that are repeated
/// under another date.
type Stacks = FxHashMap<(Option<i64>, Option<i64>), BTreeMap<Option<i64>, Frame>>;

impl Flames {
    /// Reads the selected work.
    pub fn of(reader: &Reader<'_>) -> Result<Self, ReadError> {
        let mut flames = Self::default();
        for host in reader.hosts() {
            flames.add(reader, host)?;
        }
        Ok(flames)
    }

    fn add(&mut self, reader: &Reader<'_>, host: &str) -> Result<(), ReadError> {
        let work = read_work(reader, host)?;
        let stacks = read_stacks(reader, host, &work)?;
        let python = PythonStacks::read(reader, host, &reader.selection)?;
        let mut python_names = FxHashMap::<&Line, Arc<str>>::default();
        for (key, time) in work.times {
            let frames = &stacks[&(key.process, key.stack)];
            if !frames.is_empty() || key.python_stack.is_some() {
                self.with_stack_ns += time;
            }
            if frames.values().any(|frame| frame.is_note) {
                self.cut_short_ns += time;
            }
            let command = key
                .process
                .and_then(|key| reader.processes.get(&key)?.command.as_deref());
            let mut path = vec![command.map_or_else(|| UNNAMED.to_owned(), program).into()];
            for frame in python.frames(key.process, key.python_stack).rev() {
                let name = python_names
                    .entry(frame)
                    .or_insert_with(|| python_name(frame).into());
                path.push(name.clone());
            }
            path.extend(frames.values().rev().map(|frame| frame.function.clone()));
            if let Some(range) = key.range {
                path.push(format!("range: {}", work.ranges.name(range)).into());
            }
            path.push(work.names.name(key.name).clone());
            let total = self.paths.entry(path).or_default();
            *total = total.saturating_add(time);
        }
        Ok(())
    }
}

fn read_work(reader: &Reader<'_>, host: &str) -> Result<HostWork, ReadError> {
    let mut work = HostWork::default();
    let source = ("activity", host, &reader.selection);
    let ints = ["process", "python_stack_id", "stack_id", "duration_ns"];
    reader.scan(source, ints, ["range", "label"], |chunk| {
        let [process, python_stack, stack, duration] = &chunk.ints;
        let [range, label] = &chunk.texts;
        let range = range.map(|name| work.ranges.of_range(name));
        let unnamed = work.names.of(UNNAMED);
        let name = label.map(|label| work.names.of_label(label));
        for row in 0..chunk.rows {
            let Some(duration) = duration.get(row) else {
                continue;
            };
            let mut key = PathKey {
                process: process.get(row),
                python_stack: python_stack.get(row),
                stack: stack.get(row),
                range: range.get(row),
                name: name.get(row).unwrap_or(unnamed),
            };
            if work.times.len() >= MAX_PATHS && !work.times.contains_key(&key) {
                key.python_stack = None;
                key.stack = None;
                key.range = None;
            }
            let time = work.times.entry(key).or_default();
            *time = time.saturating_add(duration);
        }
        Ok(())
    })?;
    Ok(work)
}

/// Reads the stacks that `work` refers to.
fn read_stacks(reader: &Reader<'_>, host: &str, work: &HostWork) -> Result<Stacks, ReadError> {
    let mut stacks = Stacks::default();
    for key in work.times.keys() {
        stacks.entry((key.process, key.stack)).or_default();
    }
    // Many stacks have the same functions, so they share one copy of each name.
    let mut functions = FxHashSet::<Arc<str>>::default();
    let source = ("stacks", host, &reader.selection);
    let ints = ["process", "stack_id", "depth", "address"];
    reader.scan(source, ints, ["function", "module"], |chunk| {
        let [process, stack, depth, address] = &chunk.ints;
        let [function, module] = &chunk.texts;
        for row in 0..chunk.rows {
            let Some(frames) = stacks.get_mut(&(process.get(row), stack.get(row))) else {
                continue;
            };
            let name: Arc<str> = match function.get(row) {
                Some(function) => shorten(function).into(),
                None => format!("[{}]", module.get(row).map_or("unknown", file_name)).into(),
            };
            let function = functions.get(&name).cloned().unwrap_or(name);
            functions.insert(function.clone());
            let is_note = address.get(row).is_none();
            frames.insert(depth.get(row), Frame { function, is_note });
        }
        Ok(())
    })?;
    Ok(stacks)
}

/// Such as `step (train.py:42)`.
fn python_name(frame: &Line) -> String {
    match &*frame.file {
        "" => frame.function.to_string(),
        file => format!("{} ({}:{})", frame.function, file_name(file), frame.line),
    }
}
