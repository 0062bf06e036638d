//! The device under test of `loopback --path xdp-redirect`: every frame goes out of one interface.

use aya_ebpf::bindings::xdp_action::XDP_DROP;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::bpf_redirect;
use aya_ebpf::macros::{btf_map, xdp};
use aya_ebpf::programs::XdpContext;

/// That interface's index.
#[btf_map]
static EGRESS: Array<u32, 1> = Array::new();

#[xdp]
fn xdpbench_forward(_: XdpContext) -> u32 {
    // SAFETY: the helper takes any index.
    EGRESS.get(0).map_or(XDP_DROP, |&egress| unsafe { bpf_redirect(egress, 0) } as u32)
}
