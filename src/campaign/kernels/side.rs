//! The sides of a comparison between kernels, and their names.

use crate::boot::Kernel;

/// One kernel with one set of boot flags.
pub struct Side<'a> {
    /// Its systems' label and its runs' variant. No two sides share one.
    pub name: String,
    pub kernel: &'a Kernel,
    pub cmdline: String,
}

impl<'a> Side<'a> {
    /// Every kernel with every command line.
    pub fn combinations(kernels: &'a [Kernel], cmdlines: &[String]) -> Vec<Self> {
        let mut sides: Vec<Self> = Vec::new();
        for kernel in kernels {
            for cmdline in cmdlines {
                let plain = format!("{} {}", kernel.release(), cmdline.trim()).trim().to_owned();
                // Two builds of one tree often have the same release.
                let (mut name, mut number) = (plain.clone(), 1);
                while sides.iter().any(|side| side.name == name) {
                    number += 1;
                    name = format!("{plain} #{number}");
                }
                sides.push(Self { name, kernel, cmdline: cmdline.clone() });
            }
        }
        sides
    }
}
