//! The one table of functions that are followed. It drives the probes and the hook's callbacks
//! alike.
//!
//! A function's id is its position in the table, and travels between the hook and the monitor. A
//! change of the table is therefore a change of [`crate::handshake::PROTOCOL`].

mod cuda;
mod rocm;
mod signature;
mod tracing;
pub mod xrt;

use std::sync::LazyLock;

use monitor_ebpf::ArgumentLayout;

use self::signature::Arg;
pub use self::tracing::Tracing;

/// The handle of the legacy default stream, in CUDA and HIP alike.
pub const LEGACY_STREAM: u64 = 1;
/// The handle that stands for the calling thread's own stream, in CUDA and HIP alike.
pub const PER_THREAD_STREAM: u64 = 2;

/// A function's number in the table. 0 is no function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ApiId(u16);

/// The maker of a device and its libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Vendor {
    /// CUDA.
    Nvidia,
    /// ROCm and XRT.
    Amd,
}

/// The library that exports a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Library {
    /// libcuda.
    CudaDriver,
    /// libcudart.
    CudaRuntime,
    /// libamdhip64.
    Hip,
    /// libhsa-runtime64, which is probed only in programs without HIP.
    Hsa,
    /// libxrt_coreutil, for NPUs.
    Xrt,
}

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Enqueues one kernel.
    Launch,
    /// Enqueues a graph, or any other number of kernels.
    GraphLaunch,
    /// Enqueues a function that runs on the host.
    HostFunction,
    /// Copies or migrates memory.
    Copy,
    /// Fills memory.
    Memset,
    /// Waits for the device.
    Sync,
    /// Allocates or pins memory.
    Alloc,
    /// Frees memory.
    Free,
    /// Loads code or instantiates a graph.
    Load,
    /// Starts to capture a stream into a graph.
    BeginCapture,
    /// Ends that.
    EndCapture,
    /// Writes or awaits a value in stream order, which may take a kernel.
    StreamOperation,
}

/// The CUDA library in which launches are followed. One is enough: each trap costs time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LaunchLayer {
    /// libcuda, which also sees a statically linked runtime.
    #[default]
    Driver,
    /// libcudart.
    Runtime,
}

/// One exported function.
#[derive(Debug)]
pub struct Api {
    /// Its number.
    pub id: ApiId,
    /// Its symbol.
    pub symbol: String,
    /// Its symbol, without C++ mangling.
    pub name: String,
    /// Its library.
    pub library: Library,
    /// What it does.
    pub class: Class,
    /// Whether its null stream is the calling thread's own.
    pub per_thread_stream: bool,
    /// Where a probe finds the arguments.
    pub registers: ArgumentLayout,
    /// Where the hook finds them in CUPTI's parameter struct.
    pub params: ArgumentLayout,
}

/// A row of the table: a symbol, what it does, and its parameters up to the last one of interest.
struct Row(&'static str, Class, &'static [Arg]);

/// What follows a symbol in each of its spellings. All but the first use the per-thread stream.
const CUDA_SUFFIXES: &[&str] = &["", "_ptsz", "_ptds"];
const HIP_SUFFIXES: &[&str] = &["", "_spt"];

/// The position of the first HSA function.
const FIRST_HSA: usize = (cuda::DRIVER.len() + cuda::RUNTIME.len()) * CUDA_SUFFIXES.len()
    + rocm::HIP.len() * HIP_SUFFIXES.len();

static APIS: LazyLock<Vec<Api>> = LazyLock::new(|| {
    let mut apis = Vec::new();
    for (library, rows, suffixes) in [
        (Library::CudaDriver, cuda::DRIVER, CUDA_SUFFIXES),
        (Library::CudaRuntime, cuda::RUNTIME, CUDA_SUFFIXES),
        (Library::Hip, rocm::HIP, HIP_SUFFIXES),
        (Library::Hsa, rocm::HSA, &[""]),
        (Library::Xrt, xrt::XRT, &[""]),
    ] {
        for Row(symbol, class, args) in rows {
            // Which spellings a library has varies by version, so all are listed and absent ones
            // are skipped.
            for suffix in suffixes {
                apis.push(Api {
                    id: ApiId(apis.len() as u16 + 1),
                    symbol: format!("{symbol}{suffix}"),
                    name: format!("{}{suffix}", unmangled(symbol)),
                    library,
                    class: *class,
                    per_thread_stream: !suffix.is_empty(),
                    registers: signature::in_registers(args),
                    params: signature::in_struct(args),
                });
            }
        }
    }
    apis
});

/// The qualified name of a C++ symbol. Each part is mangled as a length and that many letters.
fn unmangled(symbol: &str) -> String {
    let Some(mut rest) = symbol.strip_prefix("_Z") else {
        return symbol.to_owned();
    };
    let count = if rest.starts_with('N') { 3 } else { 1 };
    rest = rest.trim_start_matches(['N', 'K']);
    let mut names = Vec::new();
    for _ in 0..count {
        let Some((name, after)) = split_name(rest) else {
            break;
        };
        names.push(name);
        rest = after;
    }
    names.join("::")
}

/// Splits `3xrt3run` into `xrt` and `3run`.
fn split_name(mangled: &str) -> Option<(&str, &str)> {
    let (length, after) = mangled.split_at(mangled.find(|c: char| !c.is_ascii_digit())?);
    after.split_at_checked(length.parse().ok()?)
}

/// Stands for a packet that the hook saw submitted. HSA has no function for that.
pub fn hsa_dispatch() -> &'static Api {
    &all()[FIRST_HSA]
}

/// HSA's asynchronous copy.
pub fn hsa_copy() -> &'static Api {
    &all()[FIRST_HSA + 1]
}

/// Every function, in the order of their ids.
#[inline]
pub fn all() -> &'static [Api] {
    &APIS
}

/// The function with this symbol.
pub fn by_name(name: &str) -> Option<&'static Api> {
    all().iter().find(|api| api.symbol == name)
}

/// The function with this number, which may come from an untrusted process.
#[inline]
pub fn by_number(number: u16) -> Option<&'static Api> {
    all().get(usize::from(number).checked_sub(1)?)
}

impl ApiId {
    /// The number as it travels in events.
    pub fn number(self) -> u16 {
        self.0
    }

    /// The function.
    #[inline]
    pub fn api(self) -> &'static Api {
        &all()[usize::from(self.0) - 1]
    }
}

impl Api {
    /// Whether what it allocates or pins is the host's memory.
    pub fn takes_host_memory(&self) -> bool {
        self.name.contains("Host") || self.name.contains("_lock")
    }

    /// Whether it waits for one event, and not for a stream or for the whole device.
    pub fn waits_for_event(&self) -> bool {
        self.class == Class::Sync && self.name.contains("Event")
    }

    /// The result that the function has left in its register, as 0 for success or else an error
    /// code.
    #[inline]
    pub fn result(&self, register: i32) -> i32 {
        match self.library {
            Library::Xrt => xrt::result(&self.name, register),
            _ => register,
        }
    }

    /// Whether the function is followed when launches are followed in `layer`.
    pub fn is_followed(&self, layer: LaunchLayer) -> bool {
        self.class.can_block()
            || match self.library {
                Library::CudaDriver => layer == LaunchLayer::Driver,
                Library::CudaRuntime => layer == LaunchLayer::Runtime,
                Library::Hip | Library::Hsa | Library::Xrt => true,
            }
    }
}

impl Class {
    /// Whether the call can take long, and so is worth a return probe.
    pub fn can_block(self) -> bool {
        !matches!(self, Self::Launch | Self::HostFunction)
    }

    /// Whether the call launches kernels.
    pub fn is_launch(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch)
    }

    /// Whether the call makes device work.
    pub fn enqueues(self) -> bool {
        matches!(
            self,
            Self::Launch | Self::GraphLaunch | Self::Copy | Self::Memset
        )
    }

    /// The `category` column of `calls`.
    pub fn category(self) -> &'static str {
        match self {
            Self::Launch | Self::GraphLaunch => "launch",
            Self::HostFunction => "host_function",
            Self::Copy => "copy",
            Self::Memset => "memset",
            Self::Sync => "sync",
            Self::Alloc | Self::Free => "memory",
            Self::Load => "module",
            Self::BeginCapture | Self::EndCapture => "capture",
            Self::StreamOperation => "stream",
        }
    }
}

impl Library {
    /// The library that a file of this name is. Wheels may put a hash in the name:
    /// `libcudart-9335f6a2.so.12`.
    pub fn of_file(name: &str) -> Option<Self> {
        let (stem, _) = name.split_once(".so")?;
        match stem.split('-').next()? {
            "libcuda" => Some(Self::CudaDriver),
            "libcudart" => Some(Self::CudaRuntime),
            "libxrt_coreutil" => Some(Self::Xrt),
            "libamdhip64" => Some(Self::Hip),
            _ => stem.starts_with("libhsa-runtime64").then_some(Self::Hsa),
        }
    }

    /// Whether it is the lower of its vendor's two layers.
    pub fn is_driver(self) -> bool {
        matches!(self, Self::CudaDriver | Self::Hsa)
    }

    /// Whether the hook can trace the device work that its functions make. It cannot on an NPU.
    #[inline]
    pub fn is_traceable(self) -> bool {
        self != Self::Xrt
    }

    /// Its maker.
    #[inline]
    pub fn vendor(self) -> Vendor {
        match self {
            Self::CudaDriver | Self::CudaRuntime => Vendor::Nvidia,
            Self::Hip | Self::Hsa | Self::Xrt => Vendor::Amd,
        }
    }
}

impl Vendor {
    /// All of them, by number.
    pub const ALL: [Self; 2] = [Self::Nvidia, Self::Amd];

    /// The vendor that a value of the `vendor` column stands for.
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|vendor| vendor.as_str() == text)
    }

    /// The `vendor` column.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        }
    }
}

impl LaunchLayer {
    /// The layer's name on the command line and in the environment.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Runtime => "runtime",
        }
    }
}

impl std::str::FromStr for LaunchLayer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Driver, Self::Runtime]
            .into_iter()
            .find(|layer| layer.as_str() == text)
            .ok_or("the layers are `driver` and `runtime`")
    }
}

#[cfg(test)]
mod tests;
