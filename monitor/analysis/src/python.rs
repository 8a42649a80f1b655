//! Reads a host's Python stacks, for the parts of the analysis that name a line.

use std::sync::Arc;

use monitor_core::rows::PythonFrame;
use monitor_store::read::{ReadError, Reader, Selection};
use monitor_wire::python::MAX_DEPTH;
use rustc_hash::{FxHashMap, FxHashSet};

/// A frame that many stacks share.
pub(crate) type Line = Arc<PythonFrame>;

#[derive(Default)]
struct Stack {
    /// By depth, which drops the rows that are repeated under another date.
    frames: Vec<Option<Line>>,
    own_line: Option<Line>,
}

/// The stacks, by process and id.
#[derive(Default)]
pub(crate) struct PythonStacks(FxHashMap<(i64, i64), Stack>);

/// The frame in the columns `function`, `module` and `line`. A native frame has no line.
pub(crate) fn frame_of(
    function: Option<&str>,
    file: Option<&str>,
    line: Option<i64>,
) -> Option<PythonFrame> {
    Some(PythonFrame {
        line: u32::try_from(line?).ok()?,
        file: file.unwrap_or_default().into(),
        function: function.unwrap_or_default().into(),
    })
}

impl PythonStacks {
    pub(crate) fn read(
        reader: &Reader<'_>,
        host: &str,
        selection: &Selection,
    ) -> Result<Self, ReadError> {
        let mut stacks = Self::default();
        let mut shared = FxHashSet::<Line>::default();
        let ints = ["process", "stack_id", "depth", "line"];
        reader.scan(
            ("stacks", host, selection),
            ints,
            ["function", "module"],
            |chunk| {
                let [function, module] = &chunk.texts;
                for row in 0..chunk.rows {
                    let [process, id, depth, line] = chunk.ints.each_ref().map(|it| it.get(row));
                    let depth = depth.and_then(|depth| usize::try_from(depth).ok());
                    if let Some(key) = process.zip(id)
                        && let Some(depth) = depth.filter(|depth| *depth <= MAX_DEPTH)
                        && let Some(frame) = frame_of(function.get(row), module.get(row), line)
                    {
                        let line = shared.get(&frame).cloned().unwrap_or_else(|| frame.into());
                        shared.insert(line.clone());
                        let frames = &mut stacks.0.entry(key).or_default().frames;
                        frames.resize(frames.len().max(depth + 1), None);
                        frames[depth] = Some(line);
                    }
                }
                Ok(())
            },
        )?;
        for stack in stacks.0.values_mut() {
            stack.own_line = stack
                .frames
                .iter()
                .flatten()
                .find(|it| it.is_own())
                .cloned();
        }
        Ok(stacks)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, process: Option<i64>, id: Option<i64>) -> Option<&Stack> {
        self.0.get(&process.zip(id)?)
    }

    /// A stack's frames, the innermost first.
    pub(crate) fn frames(
        &self,
        process: Option<i64>,
        id: Option<i64>,
    ) -> impl DoubleEndedIterator<Item = &Line> {
        let stack = self.get(process, id).into_iter();
        stack.flat_map(|stack| stack.frames.iter().flatten())
    }

    /// The innermost frame that is outside the installed packages.
    pub(crate) fn own_line(&self, process: Option<i64>, id: Option<i64>) -> Option<&Line> {
        self.get(process, id)?.own_line.as_ref()
    }
}
