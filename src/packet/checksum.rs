//! Patching an Internet checksum (RFC 1071).
//!
//! A one's-complement sum of 16-bit words is the data's value modulo 65535, and the checksum is its
//! negative. So any field at an even offset can be taken into account by one subtraction.

const MODULUS: u64 = 0xFFFF;

/// The checksum after zeroed, evenly aligned `fields` are filled in. Never 0, which UDP reserves.
#[inline]
pub fn with_fields<const N: usize>(checksum: u16, fields: [u32; N]) -> u16 {
    let added: u64 = fields.into_iter().map(u64::from).sum();
    (MODULUS - (MODULUS - u64::from(checksum) + added) % MODULUS) as u16
}
