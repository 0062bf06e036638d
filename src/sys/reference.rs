//! A fixed piece of work, whose time shows how fast a core is just now.
#![expect(unsafe_code, reason = "empty assembly, which keeps the compiler from changing the work")]

use std::arch::asm;

use super::clock;

/// Saved results are compared by this time, so the work must never change. It touches no memory and
/// makes no call, so no kernel and no mitigation changes it. One half is bound by latency and the
/// other by throughput, which together slow down about as much as the network stack does when
/// another guest shares the core.
#[inline(never)]
pub fn loop_ns() -> u64 {
    let began = clock::now_ns();
    let [mut first, mut second, mut third] = [1_usize, 2, 3];
    for _ in 0..2000 {
        first = in_register(first.wrapping_mul(0x7f4a_7c15) ^ (first >> 29));
    }
    for _ in 0..6000 {
        first = in_register(first ^ (first >> 7));
        second = in_register(second ^ (second << 9));
        third = in_register(third ^ (third >> 5));
    }
    clock::now_ns() - began
}

#[inline(always)]
fn in_register(mut value: usize) -> usize {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(reg) value, options(nomem, nostack, preserves_flags)) };
    value
}
