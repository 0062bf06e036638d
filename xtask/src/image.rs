//! A container image with nothing but the static binary, as an archive of an OCI image layout.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

const PROGRAM: &str = "usr/bin/xdpbench";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// One image for each architecture's binary, under one name.
pub fn write(archive: &Path, version: &str, binaries: &[(&str, &Path)]) -> Result<()> {
    let name = format!("xdpbench:{version}");
    let mut layout = Builder::new(File::create(archive)?);
    let (mut manifests, mut for_docker) = (Vec::new(), Vec::new());
    for &(architecture, binary) in binaries {
        let layer = add_blob(&mut layout, LAYER, &layer(binary)?)?;
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": { "Entrypoint": [format!("/{PROGRAM}")], "Env": ["PATH=/usr/bin"] },
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let config = add_blob(&mut layout, CONFIG, config.to_string().as_bytes())?;
        for_docker
            .push(json!({ "Config": path(&config), "RepoTags": [name], "Layers": [path(&layer)] }));
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer] });
        let mut manifest = add_blob(&mut layout, MANIFEST, manifest.to_string().as_bytes())?;
        manifest["platform"] = json!({ "architecture": architecture, "os": "linux" });
        manifests.push(manifest);
    }
    let index =
        |manifests| json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": manifests });
    let mut image = add_blob(&mut layout, INDEX, index(manifests).to_string().as_bytes())?;
    image["annotations"] = json!({
        "org.opencontainers.image.ref.name": version,
        "io.containerd.image.name": format!("docker.io/library/{name}"),
    });
    for (file, contents) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", index(vec![image])),
        // Docker without containerd's image store reads only this, and holds one image for a name.
        ("manifest.json", json!(for_docker[..1])),
    ] {
        add_file(&mut layout, file, 0o644, contents.to_string().as_bytes())?;
    }
    Ok(layout.finish()?)
}

fn layer(binary: &Path) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for (folder, mode) in [("tmp", 0o1777), ("usr", 0o755), ("usr/bin", 0o755)] {
        layer.append_data(&mut header(EntryType::Directory, mode, 0), folder, io::empty())?;
    }
    add_file(&mut layer, PROGRAM, 0o755, &fs::read(binary)?)?;
    layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), "usr/bin/iperf3", "xdpbench")?;
    Ok(layer.into_inner()?)
}

/// Returns its descriptor.
fn add_blob(layout: &mut Builder<File>, media_type: &str, contents: &[u8]) -> Result<Value> {
    let digest =
        String::from_iter(Sha256::digest(contents).iter().map(|byte| format!("{byte:02x}")));
    let descriptor = json!({ "mediaType": media_type, "digest": format!("sha256:{digest}"), "size": contents.len() });
    add_file(layout, &path(&descriptor), 0o644, contents)?;
    Ok(descriptor)
}

fn path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

fn add_file(
    to: &mut Builder<impl io::Write>,
    path: &str,
    mode: u32,
    contents: &[u8],
) -> Result<()> {
    Ok(to.append_data(&mut header(EntryType::Regular, mode, contents.len()), path, contents)?)
}

/// Owned by root and with no date, so that the same binaries give the same image.
fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
