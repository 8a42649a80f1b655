//! Walks a thread's frames, and names them.

use monitor_wire::python::{Frame, MAX_DEPTH};

use super::layout::{
    BYTES_DATA, Layout, OBJECT_LENGTH, OBJECT_TYPE, TEXT_HASH, TEXT_STATE, V3_10, V3_11,
};
use super::lines;
use super::memory::Memory;

/// A frame whose owner is this or higher belongs to the interpreter, and has no code of the program.
const FIRST_INTERNAL_OWNER: u8 = 3;
/// In 3.14 a frame's reference to its code has flags in these bits.
const TAG_BITS: usize = 3;
const IS_COMPACT: u32 = 0x20;
const IS_ASCII: u32 = 0x40;
const MAX_CHARACTERS: usize = 1024;
const MAX_TABLE_BYTES: usize = 1 << 20;

/// A frame, before it is named.
#[derive(Clone, Copy)]
pub(super) struct Place {
    code: usize,
    /// Of its instruction, in bytes. It is negative before the first.
    offset: isize,
}

/// A function, as its code object names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Function {
    name: Box<[u8]>,
    pub(super) file: Box<[u8]>,
}

impl Function {
    pub(super) fn at(&self, line: u32) -> Frame<'_> {
        Frame {
            function: &self.name,
            file: &self.file,
            line,
        }
    }

    pub(super) fn is_own(&self) -> bool {
        let [file, name] = [&self.file, &self.name].map(|it| String::from_utf8_lossy(it));
        monitor_wire::python::is_own(&file, &name)
    }

    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.file.len()
    }
}

pub(super) struct Walker<M> {
    pub(super) memory: M,
    pub(super) layout: &'static Layout,
    /// The address of the type of code objects.
    pub(super) code_type: usize,
}

#[inline]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x243f_6a88_85a3_08d3) * u128::from(b ^ 0x1319_8a2e_0370_7344);
    product as u64 ^ (product >> 64) as u64
}

#[expect(clippy::inline_always, reason = "`key` needs the offsets as constants")]
impl<M: Memory> Walker<M> {
    /// A thread's frames, the innermost first. There is one more than a stack may have if it is too deep.
    #[inline]
    pub(super) fn places(&self, thread: usize) -> impl Iterator<Item = Place> {
        let previous = |frame: &usize| self.memory.pointer(*frame, self.layout.frame_previous);
        // Another thread's chain may seem to be a loop.
        let frames = std::iter::successors(self.innermost(thread), previous).take(4 * MAX_DEPTH);
        frames
            .filter_map(|frame| self.place(frame))
            .take(MAX_DEPTH + 1)
    }

    #[inline(always)]
    fn innermost(&self, thread: usize) -> Option<usize> {
        let (outer, inner) = self.layout.thread_frame;
        let first = self.memory.pointer(thread, outer)?;
        inner.map_or(Some(first), |inner| self.memory.pointer(first, inner))
    }

    #[inline(always)]
    fn place(&self, frame: usize) -> Option<Place> {
        let Self { memory, layout, .. } = self;
        if let Some(owner) = layout.frame_owner
            && memory.read::<u8>(frame, owner)? >= FIRST_INTERNAL_OWNER
        {
            return None;
        }
        let code = memory.pointer(frame, layout.frame_code)? & !TAG_BITS;
        // From 3.13 on, a frame may run something other than code.
        let is_unsure = M::MAY_BE_STALE || layout.minor >= 13;
        if is_unsure && memory.pointer(code, OBJECT_TYPE)? != self.code_type {
            return None;
        }
        let offset = if layout.minor == 10 {
            2 * memory.read::<i32>(frame, layout.frame_instruction)? as isize
        } else {
            let instruction = memory.pointer(frame, layout.frame_instruction)?;
            instruction.wrapping_sub(code.wrapping_add(layout.code_size)) as isize
        };
        Some(Place { code, offset })
    }

    /// A number that tells a thread's stack from others, or none if it has no frames. Every launch comes
    /// here, so the two releases that take most work have copies with their offsets built in.
    pub(super) fn key(&self, thread: usize) -> Option<u64>
    where
        M: Copy,
    {
        let with = |layout| Self { layout, ..*self };
        let key = match self.layout.minor {
            10 => with(&V3_10).key_as_laid_out(thread),
            11 => with(&V3_11).key_as_laid_out(thread),
            _ => self.key_as_laid_out(thread),
        };
        (key != 0).then_some(key)
    }

    #[inline(always)]
    fn key_as_laid_out(&self, thread: usize) -> u64 {
        let mut key = 0;
        let mut next = self.innermost(thread);
        let mut depth = 0;
        while let Some(frame) = next.filter(|_| depth <= MAX_DEPTH) {
            next = self.memory.pointer(frame, self.layout.frame_previous);
            let Some(Place { code, offset }) = self.place(frame) else {
                continue;
            };
            // It tells a code object from an earlier one at its address.
            let identity = match self.layout.code_version {
                Some(at) => self.memory.read::<u32>(code, at).map(u64::from),
                None => self.fingerprint(code),
            };
            key = mix(
                key ^ code.wrapping_add_signed(offset) as u64,
                identity.unwrap_or(0),
            );
            depth += 1;
        }
        key
    }

    /// A code object's name is interned, and so has a hash. Of its file and its lines, the ends must do.
    /// Those of a short object reach into the end of its header, which seldom changes.
    #[inline(always)]
    fn fingerprint(&self, code: usize) -> Option<u64> {
        let Self { memory, layout, .. } = self;
        let name: u64 = memory.read(memory.read(code, layout.code_name)?, TEXT_HASH)?;
        let first_line: u32 = memory.read(code, layout.code_first_line)?;
        let (data, length, width) = self.characters(memory.read(code, layout.code_file)?)?;
        let file_end: [u64; 2] = memory.read(data + length * width - 16, 0)?;
        let lines: usize = memory.read(code, layout.code_lines)?;
        let bytes: usize = memory.read(lines, OBJECT_LENGTH)?;
        let table_start: u64 = memory.read(lines, BYTES_DATA - 8 + bytes.min(8))?;
        let table_end: u64 = memory.read(lines, BYTES_DATA - 8 + bytes)?;
        let sizes = u64::from(first_line) << 32 | bytes as u64;
        Some(mix(name ^ file_end[1], table_end) ^ mix(file_end[0] ^ sizes, table_start))
    }

    /// A frame's function and line, unless it has not begun to run.
    pub(super) fn name(&self, place: Place) -> Option<(Function, u32)> {
        let Self { memory, layout, .. } = self;
        if let Some(first) = layout.code_first_traceable
            && place.offset < 2 * memory.read::<i32>(place.code, first)? as isize
        {
            return None;
        }
        let function = Function {
            name: self.text(memory.pointer(place.code, layout.code_name)?)?,
            file: self.file(place)?,
        };
        Some((function, self.line(place).unwrap_or(0)))
    }

    pub(super) fn file(&self, place: Place) -> Option<Box<[u8]>> {
        self.text(self.memory.pointer(place.code, self.layout.code_file)?)
    }

    fn line(&self, Place { code, offset }: Place) -> Option<u32> {
        let Self { memory, layout, .. } = self;
        let first_line = memory.read::<i32>(code, layout.code_first_line)?.into();
        let lines = memory.pointer(code, layout.code_lines)?;
        let mut table = vec![0; MAX_TABLE_BYTES.min(memory.read(lines, OBJECT_LENGTH)?)];
        memory.fill(lines.wrapping_add(BYTES_DATA), &mut table)?;
        let line = match usize::try_from(offset) {
            Err(_) => first_line,
            Ok(offset) if layout.minor == 10 => lines::in_pairs(&table, first_line, offset)?,
            Ok(offset) => lines::in_locations(&table, first_line, offset)?,
        };
        line.try_into().ok()
    }

    /// The address of a string's characters, their number and their width. A subclass of `str` keeps
    /// them elsewhere, and is taken for empty.
    #[inline(always)]
    fn characters(&self, text: usize) -> Option<(usize, usize, usize)> {
        let state: u32 = self.memory.read(text, TEXT_STATE)?;
        let (ascii, other) = self.layout.text_data;
        if state & IS_COMPACT == 0 {
            return Some((text.wrapping_add(ascii), 0, 1));
        }
        let data = text.wrapping_add(if state & IS_ASCII == 0 { other } else { ascii });
        let length = self.memory.read(text, OBJECT_LENGTH)?;
        Some((data, length, (state >> 2 & 7) as usize))
    }

    /// A string as UTF-8. A byte of a file's name that was not UTF-8 is that byte again.
    fn text(&self, text: usize) -> Option<Box<[u8]>> {
        let (data, length, width @ (1 | 2 | 4)) = self.characters(text)? else {
            return None;
        };
        let mut units = vec![0; length.min(MAX_CHARACTERS) * width];
        self.memory.fill(data, &mut units)?;
        let mut bytes = Vec::with_capacity(units.len());
        for unit in units.chunks(width) {
            let number = unit
                .iter()
                .rfold(0, |sum, byte| sum << 8 | u32::from(*byte));
            match char::from_u32(number) {
                Some(it) => bytes.extend(it.encode_utf8(&mut [0; 4]).bytes()),
                None => bytes.push(number as u8),
            }
        }
        Some(bytes.into())
    }
}
