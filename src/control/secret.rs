//! The shared secret. It is proved by answering a challenge, and never sent.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use results::error::{Context, Error, Result};

pub const VARIABLE: &str = "XDPBENCH_SECRET";
const MAX_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Secret(Hmac<Sha256>);

impl Secret {
    /// From `file`, or else from the environment.
    pub fn load(file: Option<&Path>) -> Result<Option<Self>> {
        let Some(path) = file else {
            return std::env::var_os(VARIABLE)
                .map(|text| Self::new(text.as_encoded_bytes(), VARIABLE))
                .transpose();
        };
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.context(format_args!("cannot read the secret from {}", path.display()))
            .map_err(|error| error.remedy("check --secret-file"))?;
        Self::new(&bytes, &path.to_string_lossy()).map(Some)
    }

    /// White space around it, and an editor's byte order mark, are no part of it.
    pub fn new(bytes: &[u8], origin: &str) -> Result<Self> {
        let key = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes).trim_ascii();
        if key.is_empty() || bytes.len() > MAX_BYTES {
            return Err(Error::new(format!(
                "the secret in {origin} is empty, or longer than {MAX_BYTES} bytes"
            ))
            .remedy("make one: head -c 24 /dev/urandom | base64"));
        }
        Hmac::new_from_slice(key).map(Self).context("using the secret")
    }

    fn keyed(&self, challenge: &str) -> Hmac<Sha256> {
        self.0.clone().chain_update("xdpbench client ").chain_update(challenge)
    }

    pub fn prove(&self, challenge: &str) -> String {
        hex(&self.keyed(challenge).finalize().into_bytes())
    }

    /// In constant time.
    pub fn accepts(&self, challenge: &str, proof: &str) -> bool {
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let proof: Option<Vec<u8>> = proof.as_bytes().chunks(2).map(byte).collect();
        proof.is_some_and(|proof| self.keyed(challenge).verify_slice(&proof).is_ok())
    }
}

/// Bytes that no peer can guess.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).context("getrandom")?;
    Ok(bytes)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_secret_and_one_challenge() {
        let secret = |text: &str| Secret::new(text.as_bytes(), "a test").unwrap();
        let proof = secret("\u{feff}sesame\r\n").prove("00ff");
        // printf 'xdpbench client 00ff' | openssl dgst -sha256 -hmac sesame
        assert_eq!(proof, "d28fe8ca368027dfb27342460e13f9218683deba86963ffa4b4eea23ee68b477");
        assert!(secret("sesame").accepts("00ff", &proof));
        assert!(
            !secret("sesame").accepts("00fe", &proof) && !secret("sesam").accepts("00ff", &proof)
        );
        assert!(
            !secret("sesame").accepts("00ff", "")
                && !secret("sesame").accepts("00ff", &proof[..32])
        );
    }
}
