//! The functions of libcuda and libcupti that snapshots use.
//!
//! Each is called with the type that its header gives, and with pointers to locals. That is what
//! makes each `unsafe` sound.

use std::ffi::{CStr, c_char, c_void};

use libloading::os::unix::Library;
use monitor_vendor::cupti::{Callback, Complete, Request, Status};

use crate::capture::Memory;

macro_rules! functions {
    ($($library:ident { $($name:ident($($argument:ty),*);)* })*) => {
        #[expect(non_snake_case, reason = "the vendor's own names")]
        pub(super) struct Functions {
            $($(pub(super) $name: unsafe extern "C" fn($($argument),*) -> Status,)*)*
        }

        impl Functions {
            pub(super) fn find($($library: &Library),*) -> Result<Self, String> {
                // SAFETY: see the module.
                unsafe { Ok(Self { $($($name: find($library, stringify!($name))?,)*)* }) }
            }
        }
    };
}

/// # Safety
/// `T` must be the function's type.
unsafe fn find<T: Copy>(library: &Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller's promise.
    match unsafe { library.get::<T>(name) } {
        Ok(function) => Ok(*function),
        Err(_) => Err(format!(
            "{name} is missing; snapshots need a driver for CUDA 12.4 or later"
        )),
    }
}

functions! {
    driver {
        cuCtxSynchronize();
        cuStreamIsCapturing(u64, *mut u32);
        cuFuncGetParamInfo(u64, usize, *mut usize, *mut usize);
        cuKernelGetParamInfo(u64, usize, *mut usize, *mut usize);
        cuMemGetAddressRange_v2(*mut u64, *mut u64, u64);
        cuMemcpyDtoH_v2(*mut u8, u64, usize);
    }
    cupti {
        cuptiSubscribe(*mut usize, Callback, *mut c_void);
        cuptiEnableCallback(u32, usize, u32, u32);
        cuptiGetCallbackName(u32, u32, *mut *const c_char);
        cuptiActivityRegisterCallbacks(Request, Complete);
        cuptiActivityEnable(u32);
        cuptiActivityGetNextRecord(*mut u8, usize, *mut *mut u8);
        cuptiActivityFlushAll(u32);
    }
}

pub(super) fn check(what: &str, status: Status) -> Result<(), String> {
    if status == 0 {
        Ok(())
    } else {
        Err(format!("{what} failed with error {status}"))
    }
}

/// # Safety
/// The pointer must be null or to a C string.
pub(super) unsafe fn text<'a>(pointer: *const c_char) -> &'a [u8] {
    if pointer.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_bytes()
}

impl Memory for Functions {
    fn room(&self, address: u64) -> Option<u64> {
        let mut base = 0;
        let mut size = 0;
        // SAFETY: see the module.
        let status =
            unsafe { (self.cuMemGetAddressRange_v2)(&raw mut base, &raw mut size, address) };
        (status == 0).then(|| base + size - address)
    }

    fn read(&self, address: u64, to: &mut [u8]) -> Result<(), String> {
        // SAFETY: see the module.
        check("cuMemcpyDtoH", unsafe {
            (self.cuMemcpyDtoH_v2)(to.as_mut_ptr(), address, to.len())
        })
    }
}
