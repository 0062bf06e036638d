//! Checks a datagram's IP and UDP checksums (RFC 1071).
//!
//! A one's-complement sum is the data's value modulo 65535, in either byte order and in words of
//! any even size. The data is sound if that is 0.

use core::hint::black_box;

use crate::frame::{Datagram, Frame, StampWords, UDP, word};
use abi::{STAMP_LEN, UDP_HEADER_LEN};

const BLOCK_LEN: usize = 64;

/// Whether the checksums hold. The payload is whole, and begins with `stamp`. `None` if it is longer
/// than `max_len`, a constant: the verifier's time grows with it.
///
/// A virtual device passes on CHECKSUM_PARTIAL, where UDP's field has only the pseudo-header's sum.
/// One finished checksum in 65,535 has that value too, so where the payload `has_zero_tail` behind
/// the stamp, an unfinished one holds only if that is still so.
#[inline(always)]
pub fn holds<const MULTI_BUFFER: bool>(
    frame: Frame<'_, MULTI_BUFFER>,
    datagram: &Datagram,
    stamp: StampWords,
    has_zero_tail: bool,
    max_len: usize,
) -> Option<bool> {
    let udp = datagram.payload - UDP_HEADER_LEN;
    let addresses = if datagram.is_ipv4 {
        let header = frame.read::<20>(udp - 20)?;
        if !is_zero(sum(&header)) {
            return Some(false);
        }
        sum(header.last_chunk::<8>()?)
    } else {
        sum(&frame.read::<32>(udp - 32)?)
    };
    let [length, field] = [4, 6].map(|offset| u64::from(word(&datagram.header, offset).to_be()));
    if field == 0 {
        // In IPv4 there is no checksum then. IPv6 requires one.
        return Some(datagram.is_ipv4);
    }
    let pseudo_header = addresses + u64::from(u16::from(UDP).to_be()) + length;
    let head = pseudo_header
        + sum(&datagram.header)
        + sum(&stamp[0].to_ne_bytes())
        + sum(&stamp[1].to_ne_bytes());
    let tail = sum_of_tail(frame, datagram, stamp[0], max_len)?;
    let is_unfinished = || is_zero(pseudo_header + 0xFFFF - field);
    Some(is_zero(head + tail) || ((tail == 0 || !has_zero_tail) && is_unfinished()))
}

/// The payload behind the stamp.
///
/// The sum is kept with `unknown` added, which is any 64 bits of the frame. Linux 6.1's verifier
/// would otherwise follow its bounds through the loops, and give up after a million instructions.
#[inline(always)]
fn sum_of_tail<const MULTI_BUFFER: bool>(
    frame: Frame<'_, MULTI_BUFFER>,
    datagram: &Datagram,
    unknown: u64,
    max_len: usize,
) -> Option<u64> {
    let (start, len) = (datagram.payload + STAMP_LEN, datagram.payload_len() - STAMP_LEN);
    if len == 0 {
        return Some(0);
    }
    if len > max_len - STAMP_LEN {
        return None;
    }
    // The mask bounds each offset for the verifier, which must not learn it from an earlier loop:
    // it would check all that follows once for each place where that loop can end.
    let at = |offset: usize| black_box(start.wrapping_add(offset)) & 0x3FFF;
    let mut total = black_box(unknown);
    // Nearly all payloads are zero, which takes half the instructions to see. The loops are apart,
    // as a branch inside one costs the verifier the square of its length. Each divides anew,
    // or the verifier of Linux 6.12 would check the second once for each end of the first.
    let blocks = || 0..(black_box(len) / BLOCK_LEN).min(max_len / BLOCK_LEN);
    let mut bits = 0;
    for block in blocks() {
        let bytes = frame.read::<BLOCK_LEN>(start + block * BLOCK_LEN)?;
        bits = bytes.as_chunks().0.iter().fold(bits, |all, &word| all | u64::from_ne_bytes(word));
    }
    if bits != 0 {
        for block in blocks() {
            total = total.wrapping_add(sum(&frame.read::<BLOCK_LEN>(start + block * BLOCK_LEN)?));
        }
    }
    let rest = len / BLOCK_LEN * BLOCK_LEN;
    for word in 0..black_box(len / 4) % (BLOCK_LEN / 4) {
        total = total.wrapping_add(sum(&frame.read::<4>(at(rest + 4 * word))?));
    }
    // The bytes after the last whole word are the end of the payload's last four.
    let last = u32::from_le_bytes(frame.read(at(len.wrapping_sub(4)))?);
    let odd = (u64::from(last) >> (32 - 8 * (len % 4))) as u32;
    Some(total.wrapping_sub(unknown) + u64::from(odd.to_le()))
}

#[inline(always)]
fn sum<const N: usize>(bytes: &[u8; N]) -> u64 {
    bytes.as_chunks().0.iter().map(|&word| u64::from(u32::from_ne_bytes(word))).sum()
}

/// Whether `sum` is a multiple of 65535. BPF would divide for `%`, which is slow.
#[inline(always)]
fn is_zero(sum: u64) -> bool {
    const INVERSE: u64 = 0xFFFE_FFFE_FFFE_FFFF;
    sum.wrapping_mul(INVERSE) <= u64::MAX / 0xFFFF
}
