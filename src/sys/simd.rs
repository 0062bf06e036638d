//! Runs a loop with the widest vector instructions that this CPU has.
#![cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "calling code for AVX2"))]

/// `work` must be inlined, with all that it calls. SSE2 has no multiplication of 32-bit lanes.
#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the CPU has the feature.
        return unsafe { with_avx2(work) };
    }
    work();
}
