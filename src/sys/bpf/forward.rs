//! The program that forwards every frame from one interface to another.

use aya::maps::Array;

use super::{Buffers, Object, XdpProgram, failed};
use crate::sys::CallResult;

pub fn load(egress: u32) -> CallResult<XdpProgram> {
    let mut object = Object::load(&[])?;
    let program = object.xdp_program("xdpbench_forward", Buffers::Single)?;
    let mut map: Array<_, u32> = object.map("EGRESS")?;
    map.set(0, egress, 0).map_err(failed("setting the egress interface"))?;
    Ok(program)
}
