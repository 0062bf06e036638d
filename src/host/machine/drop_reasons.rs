//! The running kernel's names for why it drops a packet, and the layout of its skbs, from BTF.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use btfparse::{Integer32Value, Offset, Readable, TypeInformation, TypeVariant};

use abi::DropFilter;
use results::error::{Error, Result};

const BTF: &str = "/sys/kernel/btf/vmlinux";
/// Newer kernels have the qdiscs' reasons in an enum of their own.
const ENUMS: [&str; 2] = ["qdisc_drop_reason", "skb_drop_reason"];

pub struct KernelReasons {
    names: BTreeMap<u32, String>,
    pub layout: DropFilter,
}

struct Bytes(Vec<u8>);

impl Readable for Bytes {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self.0.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        let cut_short = || btfparse::Error::new(btfparse::ErrorKind::EOF, "it is cut short");
        buffer.copy_from_slice(bytes.ok_or_else(cut_short)?);
        Ok(())
    }
}

impl KernelReasons {
    pub fn get() -> Result<&'static Self> {
        static READ: LazyLock<Result<KernelReasons>> = LazyLock::new(KernelReasons::read);
        READ.as_ref().map_err(Error::clone)
    }

    /// Such as `NETFILTER_DROP`. A module's own reason has only its number.
    pub fn name(&self, reason: u32) -> String {
        self.names.get(&reason).cloned().unwrap_or_else(|| format!("{reason:#x}"))
    }

    fn read() -> Result<Self> {
        let unreadable = |why: &str| {
            Error::new(format!("the kernel's BTF cannot be read from {BTF} ({why})"))
                .remedy("it needs CONFIG_DEBUG_INFO_BTF")
        };
        let bytes = std::fs::read(BTF).map_err(|error| unreadable(&error.to_string()))?;
        let types =
            TypeInformation::new(&Bytes(bytes)).map_err(|error| unreadable(error.message()))?;
        let mut names = BTreeMap::new();
        for name in ENUMS {
            let found = types.id_of(name).and_then(|id| types.from_id(id));
            let Some(TypeVariant::Enum(reasons)) = found else { continue };
            for reason in reasons.named_value_list() {
                let number = match reason.value {
                    Integer32Value::Signed(number) => number as u32,
                    Integer32Value::Unsigned(number) => number,
                };
                names.insert(number, reason.name.trim_start_matches("SKB_DROP_REASON_").to_owned());
            }
        }
        if names.is_empty() {
            return Err(Error::new("this kernel gives no reasons").remedy("they need Linux 5.17"));
        }
        let skb = types.id_of("sk_buff");
        let offset = |member: &str| match skb.map(|skb| types.offset_of(skb, member)) {
            Some(Ok((_, Offset::ByteOffset(offset)))) => Ok(offset),
            _ => Err(unreadable(&format!("sk_buff has no {member}"))),
        };
        let layout = DropFilter {
            run: 0,
            head: offset("head")?,
            tail: offset("tail")?,
            mac_header: offset("mac_header")?,
            network_header: offset("network_header")?,
        };
        Ok(Self { names, layout })
    }
}
