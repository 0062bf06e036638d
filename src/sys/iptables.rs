//! The tables of legacy iptables and ip6tables. Reading them needs root.
#![expect(unsafe_code, reason = "socket options whose value is both read and written")]

use std::os::fd::AsRawFd;

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

use super::{Call, CallError, CallResult, Errno, checked};

const SO_GET_INFO: i32 = 64;
const SO_GET_ENTRIES: i32 = 65;
const HOOKS: usize = 5;
const NAME_LEN: usize = 32;
/// The sizes of `struct ipt_get_entries` and `struct xt_entry_target`.
const ENTRIES_HEADER_LEN: usize = 40;
const TARGET_HEADER_LEN: usize = 32;
const DROP_VERDICT: i32 = -libc::NF_DROP - 1;
/// Each IP version's list of tables, its socket, and the size of its `struct ipt_entry`.
const VERSIONS: [(&str, Domain, i32, usize); 2] = [
    ("ip_tables_names", Domain::IPV4, libc::SOL_IP, 112),
    ("ip6_tables_names", Domain::IPV6, libc::SOL_IPV6, 168),
];

/// `struct ipt_getinfo`. A built-in chain's rules lie from its `hook_entry` to its policy, which is
/// at its `underflow`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct GetInfo {
    name: [u8; NAME_LEN],
    valid_hooks: u32,
    hook_entry: [u32; HOOKS],
    underflow: [u32; HOOKS],
    num_entries: u32,
    size: u32,
}

/// A built-in chain with a rule, or with the policy DROP.
pub struct Chain {
    /// `NF_INET_*`
    pub hook: i32,
    /// The bytes of all the rules in its table.
    pub table_size: u32,
}

/// Only the tables that exist are asked for, as asking creates them.
pub fn filtering_chains() -> CallResult<Vec<Chain>> {
    let mut chains = Vec::new();
    for (list, domain, level, entry_len) in VERSIONS {
        let names =
            match std::fs::read_to_string(format!("/proc/thread-self/net/{list}")).call(list) {
                Err(CallError { errno: Errno::NOENT, .. }) => continue,
                names => names?,
            };
        for name in names.lines() {
            let socket = Socket::new(domain, Type::DGRAM, None).call("socket")?;
            let mut info = GetInfo::zeroed();
            info.name.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
            get(&socket, level, SO_GET_INFO, bytemuck::bytes_of_mut(&mut info))?;
            let mut entries = [&info.name[..], &info.size.to_ne_bytes()].concat();
            entries.resize(ENTRIES_HEADER_LEN + info.size as usize, 0);
            get(&socket, level, SO_GET_ENTRIES, &mut entries)?;

            for hook in (0..HOOKS).filter(|hook| (info.valid_hooks >> hook) & 1 == 1) {
                let policy = info.underflow[hook];
                let verdict = ENTRIES_HEADER_LEN + policy as usize + entry_len + TARGET_HEADER_LEN;
                let drops = entries.get(verdict..verdict + 4) == Some(&DROP_VERDICT.to_ne_bytes());
                if drops || info.hook_entry[hook] != policy {
                    chains.push(Chain { hook: hook as i32, table_size: info.size });
                }
            }
        }
    }
    Ok(chains)
}

fn get(socket: &Socket, level: i32, option: i32, value: &mut [u8]) -> CallResult<()> {
    let mut len = value.len() as libc::socklen_t;
    // SAFETY: the kernel reads and writes at most `len` bytes, and both options hold no pointer.
    let returned = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, value.as_mut_ptr().cast(), &mut len)
    };
    checked(returned).map(drop).call("reading iptables")
}
