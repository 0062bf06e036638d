//! Classifies kernel call chains by their function names. A chain is listed innermost first.

/// A part of the kernel. The names are those in the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Group {
    Driver,
    EntryAndThunks,
    Netfilter,
    Other,
    SkbAndAllocator,
    Softirq,
    UdpAndIp,
    User,
}

/// In place of a function, for all of this program's own code.
pub const USER_CODE: &str = "xdpbench";

impl Group {
    /// Whether sampling misses part of the group's cost. The timer cannot fire during system call
    /// entry, where interrupts are off, and a mispredicted return is attributed to other functions.
    pub fn is_undercounted(self) -> bool {
        self == Self::EntryAndThunks
    }
}

/// Prefixes of function names, after any leading underscores.
const ENTRY_PREFIXES: &str = "entry_ do_syscall_ x64_sys_call syscall_e syscall_return exit_to_user \
    x86_indirect_ x86_return_thunk srso_ retbleed_ its_ clear_bhb el0_svc el0t_ invoke_syscall";
/// The first match counts.
const GROUPS: [(Group, &str); 6] = [
    (
        Group::Netfilter,
        "nf_ nft_ ipt_ ip6t_ iptable_ ip6table_ xt_ ip_set ipv4_conntrack ipv6_conntrack",
    ),
    (
        Group::SkbAndAllocator,
        "skb_ sk_skb_ alloc_ build_skb consume_skb kfree kmalloc kmem_ slab_ free_ page_ \
         napi_alloc napi_build_skb napi_consume_skb napi_skb_ sock_alloc_ sock_wfree",
    ),
    (
        Group::UdpAndIp,
        "udp ip_ ip4_ ip6_ ipv4_ ipv6_ inet tcp_ fib neigh_ dst_ rt_ csum_ sock_send sock_recv \
         sys_send sys_recv",
    ),
    (
        Group::Driver,
        "veth_ loopback_ virtnet_ virtqueue_ vring_ igb_ igc_ ixgbe i40e iavf_ ice_ idpf_ e1000 \
         mlx ena_ gve_ mana_ netvsc_ bnxt_ efx_ vmxnet3_ dev_hard_start_xmit dev_queue_xmit \
         dev_direct_xmit xsk_ xp_ xdp_ bpf_",
    ),
    (
        Group::Softirq,
        "handle_softirqs do_softirq local_bh_enable net_rx_action net_tx_action process_backlog \
         napi_ netif_rx netif_receive enqueue_to_backlog gro_",
    ),
    // The scheduler, which would otherwise be attributed to the code that woke or slept.
    (Group::Other, "schedule try_to_wake_up wake_up"),
];

fn has_prefix(prefixes: &str, name: &str) -> bool {
    let name = name.trim_start_matches('_');
    prefixes.split(' ').any(|prefix| name.starts_with(prefix))
}

/// A helper such as `memcpy` goes with the nearest caller that has a group.
pub fn group(chain: &[&str]) -> Group {
    if chain == [USER_CODE] {
        return Group::User;
    }
    if chain.first().is_some_and(|name| has_prefix(ENTRY_PREFIXES, name)) {
        return Group::EntryAndThunks;
    }
    let matching = |name: &&str| GROUPS.iter().find(|(_, prefixes)| has_prefix(prefixes, name));
    chain.iter().find_map(matching).map_or(Group::Other, |&(group, _)| group)
}

/// Whether the chain is processing packets, on any thread.
pub fn is_network_work(chain: &[&str]) -> bool {
    chain.iter().any(|name| has_prefix("net_rx_action net_tx_action napi_threaded_poll", name))
}

/// Whether a worker was waiting for the pacer or the device, or timing such a wait.
pub fn is_waiting(chain: &[&str]) -> bool {
    let calls = ["nanosleep", "sched_yield", "getrusage", "clock_gettime"];
    chain.iter().any(|name| calls.iter().any(|call| name.ends_with(call)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_known_function_decides() {
        assert_eq!(group(&["memcmp", "nft_do_chain", "ip_output"]), Group::Netfilter);
        assert_eq!(group(&["__alloc_skb", "udp_sendmsg"]), Group::SkbAndAllocator);
        assert_eq!(group(&["_raw_spin_lock", "try_to_wake_up", "udp_rcv"]), Group::Other);
        assert_eq!(group(&["srso_return_thunk", "udp_sendmsg"]), Group::EntryAndThunks);
        assert_eq!(group(&["fdget", "do_syscall_64"]), Group::Other);
    }

    #[test]
    fn waits_and_network_work_are_recognised() {
        assert!(is_waiting(&["schedule", "__x64_sys_clock_nanosleep"]));
        assert!(is_network_work(&["veth_poll", "napi_threaded_poll_loop"]));
        assert!(!is_network_work(&["default_idle", "do_idle"]));
    }
}
