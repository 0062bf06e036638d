//! Keeps secrets out of results, which people paste and servers send to their clients.
//!
//! The fields that may hold one are redacted whenever they are serialised or deserialised. So the
//! same holds for what this host records, for what a peer sends, and for a result saved long ago.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::regex;

/// Stands for what was left out. A shell refuses it, so a pasted command runs nothing by mistake.
pub const HIDDEN: &str = "<hidden>";

/// The boot parameters that choose mitigations, from the kernel's kernel-parameters.txt.
pub const MITIGATION_PARAMETERS: &str = "mitigations pti nopti kpti nospectre_v1 nospectre_v2 \
    nospectre_bhb spectre_v2 spectre_v2_user spectre_bhi spec_store_bypass_disable \
    nospec_store_bypass_disable ssbd spec_rstack_overflow retbleed l1tf l1d_flush mds \
    tsx_async_abort mmio_stale_data srbds gather_data_sampling reg_file_data_sampling \
    indirect_target_selection tsa vmscape noibrs noibpb";

/// The other boot parameters that bear on performance. A final `*` matches any ending.
const PERFORMANCE_PARAMETERS: &str = "\
    init_on_alloc init_on_free hardened_usercopy randomize_kstack_offset page_poison cfi ibt tsx \
    page_alloc.shuffle vsyscall split_lock_detect clearcpuid setcpuid mem_encrypt lockdown lsm \
    security selinux enforcing apparmor audit kfence.* kasan* slub_* slab_* debug_pagealloc \
    isolcpus nohz nohz_full rcu_nocbs rcutree.* rcupdate.* irqaffinity maxcpus nr_cpus nosmt smt \
    possible_cpus preempt skew_tick highres sched_* schedstats workqueue.* psi cgroup_disable \
    cgroup_enable cgroup_no_v1 cgroup.memory systemd.unified_cgroup_hierarchy systemd.cpu_affinity \
    idle cpuidle.* intel_idle.* processor.* haltpoll.* intel_pstate amd_pstate cpufreq.* \
    clocksource tsc tsc_early_khz hpet nmi_watchdog mce acpi apic fred \
    iommu iommu.* intel_iommu amd_iommu intremap swiotlb pci pcie_aspm pcie_aspm.* \
    mem numa numa_balancing transparent_hugepage hugepages hugepagesz default_hugepagesz \
    thash_entries uhash_entries console loglevel panic oops ftrace kvm.* kvm_intel.* kvm_amd.* \
    kvm_arm.* ipv6.disable nf_conntrack.* sysctl.net.core.* sysctl.vm.* virtio_net.* ena.* gve.* \
    hv_netvsc.* mana.* mlx4_core.* mlx4_en.* mlx5_core.* e1000e.* igb.* igc.* ixgbe.* i40e.* \
    iavf.* ice.* idpf.* bnxt_en.* sfc.*";

/// What precedes a kernel's command line in its log, and in the note of a boot that went wrong.
const CMDLINE_OPENINGS: [&str; 3] =
    ["ommand line: ", "command line parameters \"", "booted in its place, with "];

/// A kernel's command line, with the values only of the parameters that bear on performance.
pub fn cmdline(line: &str) -> String {
    let mut kept = Vec::new();
    let mut words = split_cmdline(line);
    while let Some(word) = words.next() {
        if word.trim_matches('"') == "--" {
            // Init's arguments have no syntax that tells a name from a value.
            kept.push(format!("-- {HIDDEN}"));
            break;
        }
        if word.starts_with("cc:") {
            // Nor has the YAML that cloud-init reads from here to `end_cc`.
            let _ = word.ends_with("end_cc") || words.any(|word| word.ends_with("end_cc"));
        }
        kept.push(parameter(word));
    }
    kept.join(" ")
}

/// Splits at spaces outside double quotes, as the kernel's `next_arg` does. Single quotes and
/// backslashes count too, as systemd and GRUB use them.
fn split_cmdline(line: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut is_escaped) = (None, false);
    let words = line.split(move |c: char| {
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            _ if quote == Some(c) => quote = None,
            '"' | '\'' => quote = quote.or(Some(c)),
            _ => return c.is_whitespace() && quote.is_none(),
        }
        false
    });
    words.filter(|word| !word.is_empty())
}

fn parameter(word: &str) -> String {
    let name = word.trim_start_matches('"').split('=').next().unwrap_or_default();
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    // The kernel takes dashes and underscores in a name alike.
    let plain = name.replace('-', "_");
    let mut known = MITIGATION_PARAMETERS.split(' ').chain(PERFORMANCE_PARAMETERS.split(' '));
    let is_known = known.any(|known| {
        known.strip_suffix('*').map_or(known == plain, |start| plain.starts_with(start))
    });
    if !is_name {
        HIDDEN.into()
    } else if !word.contains('=') || (is_known && !word.contains(char::is_whitespace)) {
        // No known value has a space, so one that does has taken in other words by a stray quote.
        word.into()
    } else {
        format!("{name}={HIDDEN}")
    }
}

/// A message or a console's output, with each kernel command line in it redacted.
pub fn log(text: &str) -> String {
    let redact_line = |line: &str| {
        let start = CMDLINE_OPENINGS.iter().find_map(|text| Some(line.find(text)? + text.len()));
        let (opening, rest) = line.split_at(start.unwrap_or(line.len()));
        format!("{opening}{}", cmdline(rest))
    };
    text.split('\n').map(redact_line).join("\n")
}

/// `text` without the credentials of its URLs, such as those that a CI job clones with.
fn urls(text: &str) -> String {
    let credentials = regex!(concat!(
        r"(?i)(://)[^/\s]+(@)",
        r"|([?&][\w-]*(?:token|sig|key|secret|passw|credential)[\w-]*=)[^&\s]+"
    ));
    credentials.replace_all(text, format!("${{1}}${{3}}{HIDDEN}${{2}}")).into_owned()
}

/// The value of one of our flags. A shell command may hold a password in any form.
fn argument(flag: &str, value: &str) -> String {
    match (flag, value.split_once('=')) {
        ("--variant" | "--setup", Some((name, command))) if !command.is_empty() => {
            format!("{name}={HIDDEN}")
        }
        ("--restore", _) => HIDDEN.into(),
        ("--cmdline", _) => cmdline(value),
        _ => urls(value),
    }
}

/// The type of a field that goes through [`serialize`] and [`deserialize`].
pub trait Redact {
    fn redacted(&self) -> Self;
}

/// A system's kernel command line.
impl Redact for Option<String> {
    fn redacted(&self) -> Self {
        self.as_deref().map(cmdline)
    }
}

/// A system's tags.
impl Redact for BTreeMap<String, String> {
    fn redacted(&self) -> Self {
        self.iter().map(|(key, value)| (key.clone(), urls(value))).collect()
    }
}

/// Our own command line.
impl Redact for Vec<String> {
    fn redacted(&self) -> Self {
        let previous = [""].into_iter().chain(self.iter().map(String::as_str));
        let redact_word = |(previous, word): (&str, &String)| match word.split_once('=') {
            Some((flag, value)) if flag.starts_with("--") => {
                format!("{flag}={}", argument(flag, value))
            }
            _ => argument(previous, word),
        };
        previous.zip(self).map(redact_word).collect()
    }
}

pub fn serialize<T: Redact + Serialize, S: Serializer>(
    field: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    field.redacted().serialize(serializer)
}

pub fn deserialize<'de, T: Redact + Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    T::deserialize(deserializer).map(|field| field.redacted())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::{Document, System};

    #[test]
    fn a_command_line_keeps_only_the_values_that_bear_on_performance() {
        let tuned = "ro mitigations=auto,nosmt init-on-alloc=0 isolcpus=2-5 iommu.strict=0 nopti";
        for (line, expected) in [
            (tuned, tuned),
            ("", ""),
            ("rd.iscsi.password=s3 pti=on\n", "rd.iscsi.password=# pti=on"),
            ("root=iscsi:me:s3@10.0.0.1::::t ds=nocloud;s=http://h/s3", "root=# ds=#"),
            (r#"a="s3 pti=s3 -- s3" "b=s3 s3" "s3 s3" mds=off"#, "a=# b=# # mds=off"),
            (r#"a='s3 s3' b="s3\" s3 \"s3" c=s3\ s3 "mds=off""#, r#"a=# b=# c=# "mds=off""#),
            (r#"pti="on a=s3 s3"#, "pti=#"),
            ("quiet -- --token s3 pti=s3", "quiet -- #"),
            (r#""--" s3"#, "-- #"),
            ("cc: password: s3 end_cc pti=on cc:s3end_cc ro", "# pti=on # ro"),
            ("sysctl.net.ipv4.tcp_fastopen_key=s3", "sysctl.net.ipv4.tcp_fastopen_key=#"),
        ] {
            let expected = expected.replace('#', HIDDEN);
            assert_eq!(cmdline(line), expected);
            assert_eq!(cmdline(&expected), expected, "a result is redacted each time it is read");
        }
    }

    #[test]
    fn a_command_line_in_a_log_is_redacted() {
        let console = "[0.1] Kernel command line: a=s3 pti=on\n[0.2] panic: code=9\n";
        assert_eq!(log(console), console.replace("s3", HIDDEN));
    }

    #[test]
    fn a_document_is_redacted_both_when_it_is_written_and_when_it_is_read() {
        let command = "xdpbench|--variant|a=s3|--setup=b=s3|--variant|c=|--restore|s3\
            |--restore=s3|--cmdline|key=s3 pti=on|--tag|repo=https://s3@host/a@b|-l|16";
        let (cmdline, url) = ("a=s3 pti=on", "https://s3@host/job?id=7&private_token=s3");
        let mut document = Document::new(command.split('|').map(String::from).collect());
        let tags = [("job".into(), url.into())].into();
        document.systems.push(System { cmdline: Some(cmdline.into()), tags, ..System::default() });
        let [command, cmdline, url] =
            [command, cmdline, url].map(|text| text.replace("s3", HIDDEN));

        let written = json!(document);
        assert_eq!(written["command"], json!(Vec::from_iter(command.split('|'))));
        assert_eq!(written["systems"][0]["cmdline"], cmdline);
        assert_eq!(written["systems"][0]["tags"]["job"], url);

        let old = written.to_string().replace(HIDDEN, "s3");
        let read: Document = serde_json::from_str(&old).unwrap();
        assert_eq!(read.command.join("|"), command);
        assert_eq!(read.systems[0].cmdline, Some(cmdline));
        assert_eq!(read.systems[0].tags["job"], url);
    }
}
