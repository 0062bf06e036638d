//! iperf3's two JSON messages: the parameters of a test, and then its results.
#![no_main]

use xdpbench::iperf3::message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = bytes.splitn(2, |&byte| byte == b'\n');
    let Ok(settings) = message::parse_parameters(lines.next().unwrap_or_default()) else { return };
    if message::check(&settings, true).is_ok() {
        let again =
            message::parse_parameters(message::parameters(&settings).to_string().as_bytes());
        assert!(again.is_ok(), "our own parameters were refused");
        let _ = message::parse_results(lines.next().unwrap_or_default(), &settings);
    }
});
