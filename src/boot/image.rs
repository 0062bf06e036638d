//! A bzImage, read as the kernel's Documentation/arch/x86/boot.rst lays it out.

use std::ffi::CStr;
use std::fs;
use std::path::Path;

use object::{LittleEndian, read::elf::ElfFile64, read::elf::ProgramHeader};

use super::tools;
use results::error::{Context, Error, Result};

const SECTOR: usize = 512;
const SETUP_SECTORS: usize = 0x1f1;
const MAGIC: usize = 0x202;
const VERSION_POINTER: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const XEN_ELFNOTE_PHYS32_ENTRY: u32 = 18;

pub struct Image {
    pub release: String,
    /// What to give QEMU's `-kernel`.
    pub bootable: Vec<u8>,
    /// The guest has to decompress it.
    pub is_packed: bool,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let bzimage = fs::read(path).context(format!("reading {}", path.display()))?;
        let release = release(&bzimage).ok_or_else(|| {
            Error::new(format!("{} is not an x86 kernel image", path.display()))
                .remedy("give a vmlinuz or bzImage file, a .deb, or a folder that holds one")
        })?;
        // An emulated CPU takes seconds to decompress a kernel, so do it here if QEMU can boot the
        // result.
        let vmlinux = payload(&bzimage).and_then(|payload| tools::decompress(payload).ok());
        let vmlinux = vmlinux.filter(|vmlinux| has_pvh_entry(vmlinux));
        Ok(Self { release, is_packed: vmlinux.is_none(), bootable: vmlinux.unwrap_or(bzimage) })
    }
}

fn field<const N: usize>(bzimage: &[u8], offset: usize) -> Option<[u8; N]> {
    bzimage.get(offset..)?.first_chunk().copied()
}

fn release(bzimage: &[u8]) -> Option<String> {
    field(bzimage, MAGIC).filter(|magic| magic == b"HdrS")?;
    let start = SECTOR + usize::from(u16::from_le_bytes(field(bzimage, VERSION_POINTER)?));
    let version = CStr::from_bytes_until_nul(bzimage.get(start..)?).ok()?.to_str().ok()?;
    version.split_whitespace().next().map(str::to_owned)
}

fn payload(bzimage: &[u8]) -> Option<&[u8]> {
    let setup = (usize::from(*bzimage.get(SETUP_SECTORS)?) + 1) * SECTOR;
    let offset = u32::from_le_bytes(field(bzimage, PAYLOAD_OFFSET)?) as usize;
    let length = u32::from_le_bytes(field(bzimage, PAYLOAD_LENGTH)?) as usize;
    let payload = bzimage.get(setup + offset..)?.get(..length)?;
    // The last four bytes are the unpacked size, which is part of the format only in gzip.
    if payload.starts_with(tools::GZIP_MAGIC) {
        Some(payload)
    } else {
        payload.get(..length.checked_sub(4)?)
    }
}

/// QEMU starts an uncompressed kernel only by the entry point that CONFIG_PVH adds.
fn has_pvh_entry(vmlinux: &[u8]) -> bool {
    let Ok(elf) = ElfFile64::<LittleEndian>::parse(vmlinux) else { return false };
    elf.elf_program_headers()
        .iter()
        .filter_map(|segment| segment.notes(LittleEndian, vmlinux).ok().flatten())
        .flat_map(|notes| notes.map_while(Result::ok))
        .any(|note| note.name() == b"Xen" && note.n_type(LittleEndian) == XEN_ELFNOTE_PHYS32_ENTRY)
}
