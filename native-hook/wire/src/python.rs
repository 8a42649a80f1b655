//! The frames of a Python stack, as they follow a record.

/// A deeper stack keeps its innermost frames, and ends in [`Frame::TOO_DEEP`].
pub const MAX_DEPTH: usize = 256;
/// The frames of all distinct stacks of a process. Further stacks are not recorded.
pub const MAX_FRAMES: usize = 1 << 19;
/// The threads of a process whose stacks are read while it makes no calls.
pub const MAX_THREADS: usize = 64;
/// The name of the range that a long collection is stored as.
pub const COLLECTION: &str = "Python garbage collection";

/// Leaves room in a record for its fixed part and for the last frame.
const MAX_BYTES: usize = crate::ring::MAX_PAYLOAD - 64;
const MAX_TEXT_BYTES: usize = 1024;
const HEADER_BYTES: usize = 8;

/// One frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The function's name.
    pub function: &'a [u8],
    /// Its file, as the interpreter has it.
    pub file: &'a [u8],
    /// The line that it is at, or 0 if that has none.
    pub line: u32,
}

impl Frame<'_> {
    /// Stands for the outer frames of a stack that is cut short.
    pub const TOO_DEEP: Frame<'static> = Frame {
        function: b"[too deep]",
        file: b"",
        line: 0,
    };

    fn write(&self, out: &mut Vec<u8>) {
        let texts = [self.function, self.file].map(|it| &it[..it.len().min(MAX_TEXT_BYTES)]);
        out.extend(self.line.to_le_bytes());
        for text in texts {
            out.extend((text.len() as u16).to_le_bytes());
        }
        for text in texts {
            out.extend(text);
        }
    }
}

/// The bytes of some frames, the innermost first. They fit a record.
pub fn encode<'a>(frames: impl Iterator<Item = Frame<'a>>) -> Vec<u8> {
    let mut out = Vec::new();
    for frame in frames {
        let before = out.len();
        frame.write(&mut out);
        if out.len() > MAX_BYTES {
            out.truncate(before);
            Frame::TOO_DEEP.write(&mut out);
            break;
        }
    }
    out
}

/// The frames in some bytes, as far as they are whole.
///
/// ```
/// use monitor_wire::python::{Frame, decode, encode};
///
/// let frame = Frame { function: b"step", file: b"train.py", line: 42 };
/// let bytes = encode([frame, frame].into_iter());
/// assert!(decode(&bytes).eq([frame, frame]));
/// assert!(decode(&bytes[..bytes.len() - 1]).eq([frame]));
/// ```
pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let frames = std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let length = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let (function, rest) = rest.split_at_checked(length(4))?;
        let (file, rest) = rest.split_at_checked(length(6))?;
        bytes = rest;
        Some(Frame {
            function: &function[..function.len().min(MAX_TEXT_BYTES)],
            file: &file[..file.len().min(MAX_TEXT_BYTES)],
            line: u32::from_le_bytes(*header.first_chunk()?),
        })
    });
    frames.take(MAX_DEPTH + 1)
}

/// Whether a function is the user's own, and not the interpreter's, an installed package's or generated.
///
/// ```
/// use monitor_wire::python::is_own;
///
/// assert!(is_own("/home/ada/lib/python_tools/train.py", "step") && is_own("<string>", "<module>"));
/// assert!(!is_own("/venv/lib/python3.12/site-packages/torch/_tensor.py", "backward"));
/// assert!(!is_own("/usr/lib/python3.11/threading.py", "run") && !is_own("<string>", "launcher"));
/// ```
pub fn is_own(file: &str, function: &str) -> bool {
    // `python -c` has that file too. PyTorch makes such a function for each Triton kernel.
    may_be_own(file) && (file, function) != ("<string>", "launcher")
}

/// Whether a file may have functions of the user's own.
pub fn may_be_own(file: &str) -> bool {
    const INSTALLED: [&str; 4] = [
        "site-packages/",
        "dist-packages/",
        "/lib/python3.",
        "/lib64/python3.",
    ];
    const GENERATED: [&str; 2] = ["<frozen ", "<eval_with_key>"];
    !(file.is_empty()
        || INSTALLED.iter().any(|part| file.contains(part))
        || GENERATED.iter().any(|start| file.starts_with(start))
        || is_compiled_by_torch(file))
}

/// `torch.compile` names its files by a hash, in a folder that the user may choose.
fn is_compiled_by_torch(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    let hash = name.strip_prefix('c').and_then(|it| it.strip_suffix(".py"));
    hash.is_some_and(|it| it.len() == 51 && it.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}
