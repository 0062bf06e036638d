//! The local time of day, as the C library formats it.
#![expect(unsafe_code, reason = "strftime")]

use std::ffi::CStr;
use std::{mem, ptr};

const MAX_BYTES: usize = 1024;

/// The present time in a format of strftime(3). Empty if the text would be too long.
pub fn format(format: &CStr) -> String {
    let mut text = [0_u8; MAX_BYTES];
    // SAFETY: zeros are a valid `tm`, every pointer is to a live value, and `strftime` writes at
    // most the given length.
    let length = unsafe {
        let now = libc::time(ptr::null_mut());
        let mut parts: libc::tm = mem::zeroed();
        libc::localtime_r(&now, &mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &parts)
    };
    String::from_utf8_lossy(&text[..length]).into()
}
