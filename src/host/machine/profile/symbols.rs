//! The kernel's functions by address.

use std::collections::BTreeMap;

use results::error::{Error, Result};

pub struct Symbols(BTreeMap<u64, Box<str>>);

impl Symbols {
    pub fn read() -> Result<Self> {
        Self::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    fn parse(kallsyms: &str) -> Result<Self> {
        let function = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&at| at != 0)?;
            words.next().filter(|kind| matches!(*kind, "t" | "T" | "w" | "W"))?;
            // Suffixes such as `.isra.0` differ between builds of one function.
            let name = words.next()?.split('.').next()?;
            // So does the tag in `bpf_prog_TAG_NAME`.
            let program = name.strip_prefix("bpf_prog_").and_then(|rest| rest.split_once('_'));
            let program = program.filter(|(tag, _)| u64::from_str_radix(tag, 16).is_ok());
            let untagged = program.map(|(_, name)| format!("bpf_prog_{name}").into());
            Some((address, untagged.unwrap_or_else(|| name.into())))
        };
        let functions: BTreeMap<_, _> = kallsyms.lines().filter_map(function).collect();
        if functions.is_empty() {
            return Err(Error::new("the kernel's symbols are hidden")
                .remedy("run with sudo, and with kernel.kptr_restrict below 2"));
        }
        Ok(Self(functions))
    }

    pub fn name(&self, address: u64) -> &str {
        self.0.range(..=address).next_back().map_or("unknown", |(_, name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_in_the_function_that_starts_before_it() {
        let text = "30 t nft_do_chain\t[nf_tables]\n10 T ip_rcv.isra.0\n20 D jiffies\n\
                    40 t bpf_prog_3b185187f1855c4c_drop\n50 t bpf_prog_run_xdp";
        let symbols = Symbols::parse(text).unwrap();
        let names = [0xf, 0x10, 0x2f, 0x31].map(|address| symbols.name(address));
        assert_eq!(names, ["unknown", "ip_rcv", "ip_rcv", "nft_do_chain"]);
        assert_eq!([symbols.name(0x40), symbols.name(0x50)], ["bpf_prog_drop", "bpf_prog_run_xdp"]);
    }

    #[test]
    fn hidden_addresses_are_no_symbols() {
        assert!(Symbols::parse("0000000000000000 T _stext\n").is_err());
    }
}
