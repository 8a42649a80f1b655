//! Reads a kernel launch, and its arguments, from the parameters that CUPTI lends to a callback.

use std::ptr;

use monitor_vendor::cupti::{CallbackData, Status};

use super::functions::{Functions, text};

pub(super) const LAUNCHES: [&str; 3] = [
    "cuLaunchKernel",
    "cuLaunchKernelEx",
    "cuLaunchCooperativeKernel",
];
const INVALID_VALUE: Status = 1;
const STREAM_PER_THREAD: u64 = 2;
/// The key of the arguments' buffer in a launch's `extra`.
const BUFFER_POINTER: usize = 1;

/// `CUlaunchConfig`. The parameters of the other launches have the same after their function.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Shape {
    pub(super) sizes: [[u32; 3]; 2],
    shared_bytes: u32,
    pub(super) stream: u64,
}

pub(super) struct Launch {
    function: u64,
    pub(super) shape: Shape,
    /// A pointer to each argument; or else `extra`, a list of keys and values.
    pointers: *const *const u8,
    extra: *const [usize; 2],
}

impl Launch {
    /// # Safety
    /// `call` must be of one of [`LAUNCHES`].
    pub(super) unsafe fn of(call: &CallbackData) -> Option<Self> {
        // SAFETY: the caller's promise; each index is within that function's parameters.
        unsafe {
            let name = text(call.function_name);
            let word = |index| call.params.add(index).read();
            let (function, shape, pointers) = if name.starts_with(b"cuLaunchKernelEx") {
                (word(1), word(0) as *const Shape, 2)
            } else {
                (word(0), call.params.add(1).cast(), 6)
            };
            let extra = if name.starts_with(b"cuLaunchCooperative") {
                0
            } else {
                word(pointers + 1)
            };
            let mut shape = *shape.as_ref()?;
            if shape.stream == 0 && name.ends_with(b"_ptsz") {
                shape.stream = STREAM_PER_THREAD;
            }
            Some(Self {
                function,
                shape,
                pointers: word(pointers) as _,
                extra: extra as _,
            })
        }
    }

    /// The bytes of each argument.
    ///
    /// # Safety
    /// The launch must be in progress.
    pub(super) unsafe fn arguments(&self, api: &Functions) -> Result<Vec<Vec<u8>>, String> {
        // SAFETY: the caller's promise; the program has passed as many arguments as its kernel
        // takes.
        unsafe {
            // The runtime passes a `CUkernel` where it has not loaded the function yet.
            let layout = [api.cuFuncGetParamInfo, api.cuKernelGetParamInfo]
                .into_iter()
                .filter_map(|get| self.argument_layout(get))
                .max_by_key(Vec::len)
                .ok_or("cuFuncGetParamInfo failed")?;
            let buffer = self.argument_buffer();
            let mut arguments = Vec::new();
            for (index, (offset, size)) in layout.into_iter().enumerate() {
                let start = if self.pointers.is_null() {
                    buffer.ok_or("the launch has no arguments")?.add(offset)
                } else {
                    self.pointers.add(index).read()
                };
                arguments.push(std::slice::from_raw_parts(start, size).to_vec());
            }
            Ok(arguments)
        }
    }

    /// The offset and size of each argument, unless `get` refuses the function.
    ///
    /// # Safety
    /// `get` must be one of libcuda's two functions that describe a parameter.
    unsafe fn argument_layout(
        &self,
        get: unsafe extern "C" fn(u64, usize, *mut usize, *mut usize) -> Status,
    ) -> Option<Vec<(usize, usize)>> {
        let mut layout = Vec::new();
        loop {
            let mut offset = 0;
            let mut size = 0;
            // SAFETY: the caller's promise; the pointers are to locals.
            match unsafe { get(self.function, layout.len(), &raw mut offset, &raw mut size) } {
                0 => layout.push((offset, size)),
                INVALID_VALUE => return Some(layout),
                _ => return None,
            }
        }
    }

    /// The buffer with all arguments, if the launch passes one in `extra`.
    ///
    /// # Safety
    /// The launch must be in progress.
    unsafe fn argument_buffer(&self) -> Option<*const u8> {
        let mut pair = self.extra;
        // SAFETY: the caller's promise. The list ends with a key of 0, which has no value.
        unsafe {
            while !pair.is_null() && pair.cast::<usize>().read() != 0 {
                let [key, value] = pair.read();
                if key == BUFFER_POINTER {
                    return Some(ptr::with_exposed_provenance(value));
                }
                pair = pair.add(1);
            }
        }
        None
    }
}
