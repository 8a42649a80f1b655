//! Where each release of CPython keeps what a walk needs. The offsets are in bytes, for 64-bit builds
//! with the GIL.

/// These are the same in all releases.
pub(super) const OBJECT_TYPE: usize = 8;
pub(super) const OBJECT_LENGTH: usize = 16;
pub(super) const TYPE_SIZE: usize = 32;
pub(super) const BYTES_DATA: usize = 32;
pub(super) const TEXT_HASH: usize = 24;
pub(super) const TEXT_STATE: usize = 32;
pub(super) const THREAD_NEXT: usize = 8;

pub(super) struct Layout {
    pub(super) minor: u32,
    /// From a thread to its innermost frame, in one step or two.
    pub(super) thread_frame: (usize, Option<usize>),
    pub(super) thread_id: Option<usize>,
    pub(super) frame_previous: usize,
    pub(super) frame_code: usize,
    /// A pointer into the code, or in 3.10 the number of the instruction.
    pub(super) frame_instruction: usize,
    /// Tells the interpreter's own entry frames, which 3.12 introduced.
    pub(super) frame_owner: Option<usize>,
    /// The size of a code object. From 3.11 on, its instructions follow.
    pub(super) code_size: usize,
    /// The first instruction at which a frame is complete, from 3.11 on.
    pub(super) code_first_traceable: Option<usize>,
    /// A number that no other code object gets.
    pub(super) code_version: Option<usize>,
    pub(super) code_file: usize,
    pub(super) code_name: usize,
    pub(super) code_first_line: usize,
    pub(super) code_lines: usize,
    /// The characters of a string that is all ASCII, and of any other.
    pub(super) text_data: (usize, usize),
}

pub(super) const V3_10: Layout = Layout {
    minor: 10,
    thread_frame: (24, None),
    thread_id: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_owner: None,
    code_size: 176,
    code_first_traceable: None,
    code_version: None,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_lines: 120,
    text_data: (48, 72),
};

pub(super) const V3_11: Layout = Layout {
    minor: 11,
    thread_frame: (56, Some(8)),
    thread_id: Some(160),
    frame_previous: 48,
    frame_instruction: 56,
    code_size: 184,
    code_first_traceable: Some(168),
    code_file: 112,
    code_name: 120,
    code_first_line: 72,
    code_lines: 136,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    thread_frame: (56, Some(0)),
    thread_id: Some(144),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    code_size: 192,
    code_first_traceable: Some(176),
    code_version: Some(92),
    code_first_line: 68,
    text_data: (40, 56),
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    thread_frame: (72, None),
    thread_id: Some(160),
    code_size: 200,
    code_first_traceable: Some(184),
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame_owner: Some(74),
    code_size: 208,
    code_first_traceable: Some(192),
    ..V3_13
};

impl Layout {
    /// The layout of a final release, such as `3.12.4`.
    pub(super) fn of(release: &str) -> Option<&'static Self> {
        let (minor, patch) = release.strip_prefix("3.")?.split_once('.')?;
        patch.trim_end_matches('+').parse::<u32>().ok()?;
        let minor = minor.parse().ok();
        let all = &[V3_10, V3_11, V3_12, V3_13, V3_14];
        all.iter().find(|layout| Some(layout.minor) == minor)
    }
}
