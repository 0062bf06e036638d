//! What a shell command needs in a guest that has only busybox: the programs and files that it
//! names, and the modules for its qdiscs, filters and rules. A guest loads no module on demand.

use std::fs;
use std::path::Path;

use itertools::{Itertools, iproduct};

use super::guest::Guest;
use super::tools;

/// Each with the module that it needs, whatever else the command says.
const PROGRAMS: [(&str, &str); 4] =
    [("ip", "veth"), ("tc", "veth"), ("ethtool", "veth"), ("nft", "nf_tables")];
/// A word of the command after one of these may name a module, as in `sch_htb` and `nft_ct`.
const PREFIXES: [&str; 7] = ["sch_", "cls_", "act_", "nft_", "nft_chain_", "nf_", "tcp_"];
/// Words whose modules are named otherwise.
const OTHER_NAMES: [(&str, &str); 4] = [
    ("clsact", "sch_ingress"),
    ("masquerade", "nft_masq"),
    ("snat", "nft_nat"),
    ("dnat", "nft_nat"),
];
/// Before Linux 6.14, libcrc32c asks for this by name, and nf_tables depends on it.
const CRC: &str = "crc32c_generic";
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The working directory of a guest's script.
const HOME: &str = "/tmp";

impl Guest<'_> {
    pub fn provide_for(&mut self, command: &str) {
        let mut text = command.to_owned();
        for word in command.split(|c: char| c.is_whitespace() || "'\";<>()".contains(c)) {
            let is_of_kernel =
                ["/proc/", "/sys/", "/dev/"].iter().any(|folder| word.starts_with(folder));
            let is_small =
                fs::metadata(word).is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
            if let Some(contents) =
                (is_small && !is_of_kernel).then(|| fs::read(word).ok()).flatten()
            {
                text = text + " " + &String::from_utf8_lossy(&contents);
                let path = Path::new(HOME).join(word);
                self.files.push((path.components().collect(), contents));
            }
        }
        let words =
            text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').unique().collect_vec();
        let named = |table: [(&'static str, &'static str); 4]| {
            table.into_iter().filter(|(word, _)| words.contains(word))
        };
        let programs = named(PROGRAMS).map(|(program, _)| Path::new(program));
        // Busybox's shell would prefer its own `ip` and `tc`.
        self.programs.extend(programs.chain([Path::new("sh")]).filter_map(tools::find));

        let fixed = [CRC]
            .into_iter()
            .chain(named(PROGRAMS).chain(named(OTHER_NAMES)).map(|(_, module)| module));
        let guessed = iproduct!(&words, PREFIXES).map(|(word, prefix)| format!("{prefix}{word}"));
        let modules = fixed.map(String::from).chain(guessed);
        self.modules.extend(modules.filter(|name| self.kernel.has_module(name)));
    }
}
