//! Kernel images, as the kernel's Documentation/arch/x86/boot.rst and arm64/booting.rst lay them out.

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
const ARM64_MAGIC: usize = 0x38;
// From drivers/firmware/efi/libstub/zboot-header.S.
const ZBOOT_MAGIC: usize = 4;
const ZBOOT_OFFSET: usize = 8;
const ZBOOT_LENGTH: usize = 12;

pub struct Image {
    pub release: String,
    pub is_arm64: bool,
    /// What to give QEMU's `-kernel`.
    pub bootable: Vec<u8>,
    /// The guest has to decompress it.
    pub is_packed: bool,
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let image = fs::read(path).context(format!("reading {}", path.display()))?;
        let image = unpack_arm64(&image)?.unwrap_or(image);
        if let Some(release) = arm64_release(&image) {
            return Ok(Self { release, is_arm64: true, is_packed: false, bootable: image });
        }
        let release = release(&image).ok_or_else(|| {
            Error::new(format!("{} is not an x86 kernel image", path.display()))
                .remedy("give a vmlinuz or bzImage file, a .deb, or a folder that holds one")
        })?;
        // An emulated CPU takes seconds to decompress a kernel, so do it here if QEMU can boot the
        // result.
        let vmlinux = payload(&image).and_then(|payload| tools::decompress(payload).ok());
        let vmlinux = vmlinux.filter(|vmlinux| has_pvh_entry(vmlinux));
        let is_packed = vmlinux.is_none();
        Ok(Self { release, is_arm64: false, is_packed, bootable: vmlinux.unwrap_or(image) })
    }
}

/// The bare Image in a gzip or EFI zboot file, which Arm's boot loaders unpack and kexec does not.
/// `None` for any other file.
pub fn unpack_arm64(file: &[u8]) -> Result<Option<Vec<u8>>> {
    if field(file, ZBOOT_MAGIC) != Some(*b"zimg") {
        return file.starts_with(tools::GZIP_MAGIC).then(|| tools::decompress(file)).transpose();
    }
    let number = |offset| field(file, offset).map(|bytes| u32::from_le_bytes(bytes) as usize);
    let payload = || file.get(number(ZBOOT_OFFSET)?..)?.get(..number(ZBOOT_LENGTH)?);
    let cut_short = || Error::new("the kernel's image is cut short").remedy("install it again");
    tools::decompress(payload().ok_or_else(cut_short)?).map(Some)
}

fn arm64_release(image: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    field(image, ARM64_MAGIC).filter(|magic| magic == b"ARMd")?;
    let start = image.windows(BANNER.len()).position(|text| text == BANNER)? + BANNER.len();
    String::from_utf8(image[start..].split(|&byte| byte == b' ').next()?.into()).ok()
}

fn field<const N: usize>(image: &[u8], offset: usize) -> Option<[u8; N]> {
    image.get(offset..)?.first_chunk().copied()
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

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn an_arm64_image_comes_out_of_gzip_and_zboot() {
        let bare = [&[0; ARM64_MAGIC][..], b"ARMd..Linux version 6.17.1-300.fc43.aarch64 (a@b)"];
        let (bare, mut gzip) = (bare.concat(), Vec::new());
        GzEncoder::new(&bare[..], Compression::fast()).read_to_end(&mut gzip).unwrap();
        let [offset, length] = [32, gzip.len() as u32].map(u32::to_le_bytes);
        let header = [&b"MZ\0\0zimg"[..], &offset, &length, &[0; 8], b"gzip\0\0\0\0"].concat();
        let zboot = [&header, &gzip, &b"the decompressor"[..]].concat();
        for packed in [&gzip, &zboot] {
            assert_eq!(unpack_arm64(packed).unwrap().unwrap(), bare);
        }
        assert_eq!(unpack_arm64(&bare).unwrap(), None);
        assert!(unpack_arm64(&zboot[..40]).unwrap_err().cause.contains("cut short"));
        assert_eq!(arm64_release(&bare).unwrap(), "6.17.1-300.fc43.aarch64");
    }
}
