//! The catalogue of CUPTI's record kinds and fields, and the user's selection from it.

#[rustfmt::skip]
mod catalogue;
mod selection;

pub use selection::{Selection, SelectionError};

/// The first CUPTI version whose user-defined records are complete.
pub const USER_DEFINED_RECORDS: u32 = 130_300;

/// The record kinds that the monitor understands, with CUPTI's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u32)]
pub enum Kind {
    /// A kernel, traced without serialising the device.
    Kernel = 10,
    /// A copy.
    Memcpy = 1,
    /// A copy between two devices.
    PeerMemcpy = 22,
    /// A memset.
    Memset = 2,
    /// A graph node that ran on the host.
    GraphHostNode = 56,
    /// A call of any runtime function.
    Runtime = 5,
    /// A call of any driver function.
    Driver = 4,
    /// An id that the application attached to a call.
    ExternalCorrelation = 39,
    /// Time spent in CUPTI or the driver's compiler.
    Overhead = 17,
    /// A recorded CUDA event.
    CudaEvent = 36,
    /// A wait for a context, stream or event.
    Synchronization = 38,
    /// A sample of clocks, temperature, power or cooling.
    Environment = 20,
}

/// How a field's bytes are read. Its width comes from the layout, never from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// A signed integer.
    Signed,
    /// An unsigned integer or an enumeration.
    Unsigned,
    /// A floating-point number.
    Float,
    /// A pointer to a C string, which the hook replaces with a name id.
    String,
    /// A union that another field selects from.
    Union,
    /// Any other pointer. It means nothing outside the process and cannot be selected.
    Pointer,
}

/// One field of a kind.
#[derive(Debug, PartialEq, Eq)]
pub struct Field {
    /// CUPTI's id for it within the kind.
    pub id: u16,
    /// Its name in `--fields` and as a column.
    pub name: &'static str,
    /// How to read it.
    pub ty: Type,
    /// The first version whose user-defined records have it.
    pub since: u32,
    /// Where the classic struct has it, if at all.
    pub classic: Option<Classic>,
}

/// A field's place in the classic struct. The structs only ever grew, so one place serves all
/// versions.
#[derive(Debug, PartialEq, Eq)]
pub struct Classic {
    /// The first version that has it.
    pub since: u32,
    /// Its offset in bytes.
    pub offset: u16,
    /// Its width in bytes.
    pub size: u16,
    /// As [`crate::record::LayoutEntry::nibble`].
    pub nibble: u16,
}

impl Kind {
    /// All of them, device work first.
    pub const ALL: [Self; 12] = [
        Self::Kernel,
        Self::Memcpy,
        Self::PeerMemcpy,
        Self::Memset,
        Self::GraphHostNode,
        Self::Runtime,
        Self::Driver,
        Self::ExternalCorrelation,
        Self::Overhead,
        Self::CudaEvent,
        Self::Synchronization,
        Self::Environment,
    ];

    /// The kind with CUPTI's `number`.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as u32 == number)
    }

    /// Its position in [`Self::ALL`].
    pub fn index(self) -> usize {
        Self::ALL
            .iter()
            .position(|kind| *kind == self)
            .unwrap_or_default()
    }

    /// Its name in `--kinds` and `--fields`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Memcpy => "memcpy",
            Self::PeerMemcpy => "peer_memcpy",
            Self::Memset => "memset",
            Self::GraphHostNode => "graph_host_node",
            Self::Runtime => "runtime",
            Self::Driver => "driver",
            Self::ExternalCorrelation => "external_correlation",
            Self::Overhead => "overhead",
            Self::CudaEvent => "cuda_event",
            Self::Synchronization => "synchronization",
            Self::Environment => "environment",
        }
    }

    /// Whether its records are rows of `activity`.
    pub fn is_device_work(self) -> bool {
        matches!(
            self,
            Self::Kernel | Self::Memcpy | Self::PeerMemcpy | Self::Memset
        )
    }

    /// Its fields, indexed by id. Field 0 is the kind itself.
    pub fn fields(self) -> &'static [Field] {
        catalogue::fields(self)
    }

    /// The length of its classic record in `version`, if that version has the kind.
    pub fn classic_size(self, version: u32) -> Option<u16> {
        let sizes = catalogue::classic_sizes(self);
        sizes
            .iter()
            .rev()
            .find(|(since, _)| *since <= version)
            .map(|(_, size)| *size)
    }
}

impl Field {
    /// Whether it holds a time, which is stored like every other: as nanoseconds since the Unix
    /// epoch.
    pub fn is_time(&self) -> bool {
        [
            "start",
            "end",
            "completed",
            "queued",
            "submitted",
            "timestamp",
            "device_timestamp",
        ]
        .contains(&self.name)
    }

    /// Whether the user may ask for it.
    pub fn is_selectable(&self) -> bool {
        self.id != 0 && self.ty != Type::Pointer
    }
}

/// A version number of `cuptiGetVersion` as people write it.
pub fn version_name(version: u32) -> String {
    match version {
        18 => "12.0 or 12.1".to_owned(),
        20..=24 => format!("12.{}", version - 18),
        26 => "12.8".to_owned(),
        27 | 28 => "12.9".to_owned(),
        10_000.. => format!(
            "{}.{}.{}",
            version / 10_000,
            version / 100 % 100,
            version % 100
        ),
        _ => format!("API version {version}"),
    }
}
