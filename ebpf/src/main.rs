//! xdpbench's programs for the kernel.

#![no_std]
#![no_main]
#![cfg_attr(not(feature = "full"), allow(unused, reason = "the full object uses the rest"))]

mod checksum;
#[cfg(feature = "full")]
mod count;
#[cfg(feature = "full")]
mod dropped;
#[cfg(feature = "full")]
mod forward;
mod frame;
#[cfg(feature = "full")]
mod live;
mod receive;
#[cfg(feature = "full")]
mod timing;

use aya_ebpf::programs::XdpContext;

/// The `N` bytes at `offset`, if the frame has them.
#[inline(always)]
fn bytes_at<const N: usize>(frame: &XdpContext, offset: usize) -> Option<*mut [u8; N]> {
    // SAFETY: the context is valid while the program runs. The reads are volatile, as LLVM would
    // otherwise keep the two pointers as 32-bit integers, which the verifier refuses.
    let (data, end) = unsafe {
        (
            (&raw const (*frame.ctx).data).read_volatile(),
            (&raw const (*frame.ctx).data_end).read_volatile(),
        )
    };
    let start = data as usize + offset;
    (start + N <= end as usize).then_some(start as *mut [u8; N])
}

/// The verifier refuses an endless loop, and so any program that could panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

// SAFETY: the loaders look for exactly this symbol in exactly this section.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
