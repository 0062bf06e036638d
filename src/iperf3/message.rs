//! The two JSON messages: the client's parameters, and each end's results. Pure.

use serde_json::{Map, Value, json};

use super::failure::{Code, Failure};
use super::json::with;
use super::plausibility::{are_counts_plausible, is_time_plausible};
use super::test::{CpuUse, Figures, Iperf3Test, ServerOutput, TestDirection, TestSettings};
use results::error::Error;
use results::import::iperf3_defaults::DEFAULT_TCP_LENGTH;

pub const MAX_STREAMS: u32 = 128;
pub const MAX_SECONDS: u32 = 86_400;
pub const MAX_OMIT_SECONDS: u32 = 600;
pub const MAX_BURST: u32 = 1000;
const MAX_TCP_LENGTH: u32 = 1 << 20;
const MAX_UDP_LENGTH: u32 = 65_507;
/// UDP_MAX_SEGMENTS: the most datagrams in one batch.
const MAX_GSO_SEGMENTS: u32 = 128;
/// Release 3.1's.
const OLD_DEFAULT_UDP_LENGTH: u32 = 8192;

/// Whole numbers come as floats too, and −1 as 2⁶⁴ − 1.
fn integer(value: &Value) -> Option<i64> {
    value
        .as_i64()
        .or(value.as_u64().map(|wrapped| wrapped as i64))
        .or(value.as_f64().map(|float| float as i64))
}

fn count(value: &Value) -> Option<u64> {
    integer(value)?.try_into().ok()
}

fn real(value: &Value) -> f64 {
    value.as_f64().filter(|real| (0.0..1e12).contains(real)).unwrap_or(0.0)
}

/// Whether an end can run `settings`.
pub fn check(settings: &TestSettings, at_server: bool) -> Result<(), Code> {
    // Old clients send shorter datagrams than our engines do.
    let only_receives = settings.directions() == [!at_server];
    let shortest = if at_server && only_receives && !settings.wide_counters { 12 } else { 16 };
    let faults = [
        (!(1..=MAX_STREAMS).contains(&settings.parallel), Code::Streams),
        (settings.seconds > MAX_SECONDS, Code::Duration),
        (settings.omit_seconds > MAX_OMIT_SECONDS, Code::Omit),
        (settings.burst > MAX_BURST, Code::Burst),
        (
            settings.is_udp && !(shortest..=MAX_UDP_LENGTH).contains(&settings.length),
            Code::UdpLength,
        ),
        (!(1..=MAX_TCP_LENGTH).contains(&settings.length), Code::BlockSize),
    ];
    faults.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, code)| Err(code))
}

/// Reads and checks what a client asks for.
pub fn parse_parameters(bytes: &[u8]) -> Result<TestSettings, Code> {
    let keys: Map<String, Value> = serde_json::from_slice(bytes).map_err(|_| Code::Parameters)?;
    // A switch is on if it is there at all.
    let has = |key| keys.contains_key(key);
    let wide = |key| keys.get(key).map_or(Ok(0), |value| count(value).ok_or(Code::Parameters));
    let narrow = |key| wide(key).map(|number| u32::try_from(number).unwrap_or(u32::MAX));
    let text = |key| keys.get(key).and_then(Value::as_str).map(String::from);
    // Releases differ in whether these are numbers or `true`.
    let is_on = |key| keys.get(key).is_some_and(|value| value == true || count(value) > Some(0));
    // To ignore one of these would be to run another test than the client reports.
    if has("sctp") || has("authtoken") || is_on("mptcp") {
        return Err(Code::Unimplemented);
    }
    let settings = TestSettings {
        is_udp: has("udp"),
        reverse: has("reverse"),
        bidirectional: has("bidirectional"),
        parallel: if has("parallel") { narrow("parallel")? } else { 1 },
        length: match narrow("len")? {
            0 if has("udp") => OLD_DEFAULT_UDP_LENGTH,
            0 => DEFAULT_TCP_LENGTH,
            length => length,
        },
        bitrate: wide("bandwidth")?,
        burst: narrow("burst")?,
        seconds: narrow("time")?,
        omit_seconds: narrow("omit")?,
        bytes: wide("num")?,
        blocks: wide("blockcount")?,
        window: narrow("window")?,
        mss: narrow("MSS")?,
        tos: wide("TOS")?.try_into().map_err(|_| Code::Parameters)?,
        no_delay: has("nodelay"),
        congestion: text("congestion"),
        wide_counters: has("udp_counters_64bit"),
        gso: is_on("gso"),
        gro: is_on("gro"),
        fq_rate: wide("fqrate")?,
        pacing_timer: narrow("pacing_timer").unwrap_or(0),
        flow_label: narrow("flowlabel")?.try_into().ok(),
        dont_fragment: is_on("dont_fragment"),
        zero_copy: is_on("zerocopy"),
        skip_rx_copy: is_on("skip_rx_copy"),
        repeating_payload: is_on("repeating_payload"),
        title: text("title"),
        extra_data: text("extra_data"),
        server_cpu: keys.get("server_affinity").and_then(|cpu| count(cpu)?.try_into().ok()),
        wants_server_output: has("get_server_output"),
    };
    check(&settings, true).map(|()| settings)
}

/// Release 3.22 ignores a key of the wrong type, so some switches are `true` and some 1.
pub fn parameters(settings: &TestSettings) -> Value {
    let always = json!({
        "omit": settings.omit_seconds,
        "time": settings.seconds,
        "parallel": settings.parallel,
        "len": settings.length,
        "client_version": concat!("xdpbench ", env!("CARGO_PKG_VERSION")),
    });
    let switch = |is_on: bool| is_on.then_some(true);
    let number = |number: u64| (number > 0).then_some(number);
    let gso_length = if settings.gso { settings.length } else { 0 };
    let gso_segments = MAX_GSO_SEGMENTS.min(MAX_UDP_LENGTH / settings.length.max(1));
    let if_given = json!({
        (if settings.is_udp { "udp" } else { "tcp" }): true,
        "reverse": switch(settings.reverse),
        "bidirectional": switch(settings.bidirectional),
        "nodelay": switch(settings.no_delay),
        "udp_counters_64bit": number(settings.wide_counters.into()),
        "get_server_output": number(settings.wants_server_output.into()),
        "bandwidth": number(settings.bitrate),
        "burst": number(settings.burst.into()),
        "num": number(settings.bytes),
        "blockcount": number(settings.blocks),
        "window": number(settings.window.into()),
        "MSS": number(settings.mss.into()),
        "TOS": number(settings.tos.into()),
        "fqrate": number(settings.fq_rate),
        "pacing_timer": number(settings.pacing_timer.into()),
        "flowlabel": settings.flow_label,
        "dont_fragment": number(settings.dont_fragment.into()),
        "zerocopy": number(settings.zero_copy.into()),
        "skip_rx_copy": number(settings.skip_rx_copy.into()),
        "repeating_payload": number(settings.repeating_payload.into()),
        "gso": number(settings.gso.into()),
        "gso_dg_size": number(gso_length.into()),
        "gso_bf_size": number((gso_length * gso_segments).into()),
        "gro": number(settings.gro.into()),
        "gro_bf_size": settings.gro.then_some(MAX_UDP_LENGTH),
        "title": settings.title,
        "extra_data": settings.extra_data,
        "congestion": settings.congestion,
        "server_affinity": settings.server_cpu,
    });
    with(always, if_given)
}

/// In the order of creation.
fn stream_ids() -> impl Iterator<Item = u64> {
    [1].into_iter().chain(3..)
}

/// What the other end counted.
#[derive(Debug, Clone, PartialEq)]
pub struct Results {
    /// In the order of creation, without what was omitted. `end` is 0 if the peer does not say.
    pub streams: Vec<Figures>,
    pub cpu: CpuUse,
    pub congestion: Option<String>,
    pub server_output: Option<ServerOutput>,
}

pub fn parse_results(bytes: &[u8], settings: &TestSettings) -> Result<Results, Code> {
    let message: Value = serde_json::from_slice(bytes).map_err(|_| Code::Results)?;
    let listed = message["streams"].as_array().ok_or(Code::Results)?;
    let has_retransmits = integer(&message["sender_has_retransmits"]) == Some(1);
    let figures = |id| {
        let stream = listed.iter().find(|stream| count(&stream["id"]) == Some(id))?;
        let bytes = count(&stream["bytes"])?;
        let omitted = |key| count(&stream[key]).unwrap_or(0) as i64;
        let lost = integer(&stream["errors"])?.saturating_sub(omitted("omitted_errors"));
        let packets = integer(&stream["packets"])?.saturating_sub(omitted("omitted_packets"));
        // Older releases do not say how many were omitted, and count in 31 bits. Their bytes are
        // right.
        let datagrams = bytes / u64::from(settings.length.max(1));
        let is_unsound = (settings.omit_seconds > 0 && count(&stream["omitted_packets"]).is_none())
            || (settings.is_udp && datagrams > i32::MAX as u64);
        Some(Figures {
            end: (real(&stream["end_time"]) - real(&stream["start_time"])).max(0.0),
            bytes,
            packets: if is_unsound {
                datagrams.saturating_add_signed(lost)
            } else {
                packets.max(0) as u64
            },
            lost,
            jitter_seconds: real(&stream["jitter"]),
            retransmits: count(&stream["retransmits"]).filter(|_| has_retransmits),
            ..Figures::default()
        })
    };
    let ids = stream_ids().take(settings.streams() as usize);
    let [total, user, system] =
        ["cpu_util_total", "cpu_util_user", "cpu_util_system"].map(|key| real(&message[key]));
    let text = |key| message.get(key).and_then(Value::as_str).map(String::from);
    let json = message.get("server_output_json").cloned().map(ServerOutput::Json);
    Ok(Results {
        streams: ids.map(figures).collect::<Option<_>>().ok_or(Code::Results)?,
        cpu: CpuUse { total, user, system },
        congestion: text("congestion_used"),
        server_output: json.or(text("server_output_text").map(ServerOutput::Text)),
    })
}

/// Whose clock times the other end's counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    /// The other end's, if it states a time that can be true.
    Reported,
    /// This end's. A stock client that is asked early has counts of now, and the time of its last
    /// interval.
    Own,
}

/// Adds the other end's results to `test`, unless its counts cannot be true.
pub(super) fn add_results(
    test: &mut Iperf3Test,
    bytes: &[u8],
    timing: Timing,
) -> Result<(), Failure> {
    let settings = &test.settings;
    let mut results = parse_results(bytes, settings)?;
    let own_streams = test.directions.iter().flat_map(|direction| {
        let streams = direction.own.iter().zip(&direction.omitted);
        streams
            .map(|(own, omitted)| (own.end, direction.is_sent.then(|| own.bytes + omitted.bytes)))
    });
    let mut has_false_time = false;
    for (remote, (own_seconds, sent_bytes)) in results.streams.iter_mut().zip(own_streams) {
        // Release 3.1 states no times.
        if timing == Timing::Own || remote.end == 0.0 {
            remote.end = own_seconds;
        } else if !is_time_plausible(remote, own_seconds, settings) {
            remote.end = own_seconds;
            has_false_time = true;
        }
        if !are_counts_plausible(remote, sent_bytes, settings) {
            let why = Error::new("the other end reported counts that cannot be true");
            return Err(Failure::Refusing(Code::Results, Some(why)));
        }
    }
    if has_false_time {
        let warning = "the other end reported a time that cannot be true, so its rates are over this end's time";
        test.warnings.push(warning.into());
    }
    let of_each = results.streams.chunks(settings.parallel as usize);
    for (direction, remote) in test.directions.iter_mut().zip(of_each) {
        direction.remote = remote.to_vec();
    }
    test.remote_cpu = results.cpu;
    test.remote_congestion = results.congestion;
    test.server_output = results.server_output.filter(|_| !test.at_server);
    Ok(())
}

/// This end's results.
pub fn results(test: &Iperf3Test, output: Option<ServerOutput>) -> Value {
    let streams = test
        .directions
        .iter()
        .flat_map(|TestDirection { own, omitted, .. }| own.iter().zip(omitted));
    let stream = |((own, omitted), id): ((&Figures, &Figures), u64)| {
        json!({
            "id": id,
            "bytes": own.bytes,
            "retransmits": own.retransmits.map_or(-1, |count| count as i64),
            "jitter": own.jitter_seconds,
            "errors": own.lost + omitted.lost,
            "omitted_errors": omitted.lost,
            "packets": own.packets + omitted.packets,
            "omitted_packets": omitted.packets,
            "start_time": 0,
            "end_time": own.seconds(),
        })
    };
    let sends = test.directions.iter().any(|direction| direction.is_sent);
    let mut message = json!({
        "cpu_util_total": test.cpu.total,
        "cpu_util_user": test.cpu.user,
        "cpu_util_system": test.cpu.system,
        "sender_has_retransmits": if sends { i32::from(!test.settings.is_udp) } else { -1 },
        "streams": streams.zip(stream_ids()).map(stream).collect::<Vec<_>>(),
    });
    if let Some((key, value)) = output.as_ref().map(ServerOutput::entry) {
        message[key] = value;
    }
    with(message, json!({ "congestion_used": test.congestion }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(text: &str) -> Result<TestSettings, Code> {
        parse_parameters(text.as_bytes())
    }

    #[test]
    fn parameters_survive_the_wire() {
        let all = r#"{"udp":true,"reverse":true,"parallel":3,"len":20,"bandwidth":5,"burst":2,"time":4,"omit":1,
            "num":6,"window":7,"MSS":8,"TOS":9,"nodelay":true,"congestion":"x","udp_counters_64bit":1,
            "fqrate":10,"pacing_timer":11,"flowlabel":12,"dont_fragment":1,"zerocopy":1,"skip_rx_copy":1,
            "repeating_payload":1,"gso":1,"gro":1,"title":"t","extra_data":"e",
            "server_affinity":0,"get_server_output":1}"#;
        let settings = asked(all).unwrap();
        assert_eq!(asked(&parameters(&settings).to_string()), Ok(settings));
    }

    #[test]
    fn senseless_parameters_get_iperf3s_codes() {
        let cases = [
            ("[]", Code::Parameters),
            (r#"{"time":-1}"#, Code::Parameters),
            (r#"{"parallel":0}"#, Code::Streams),
            (r#"{"parallel":4294967297}"#, Code::Streams),
            (r#"{"time":86401}"#, Code::Duration),
            (r#"{"len":1e12}"#, Code::BlockSize),
            (r#"{"udp":true,"len":12,"reverse":true}"#, Code::UdpLength),
            (r#"{"sctp":true}"#, Code::Unimplemented),
        ];
        for (text, code) in cases {
            assert_eq!(asked(text), Err(code), "{text}");
        }
    }

    #[test]
    fn an_older_releases_count_is_rid_of_the_omitted_time() {
        let settings = asked(r#"{"udp":true,"len":100,"omit":1}"#).unwrap();
        let message =
            br#"{"sender_has_retransmits":18446744073709551615,"streams":[{"id":1,"bytes":900,
            "retransmits":18446744073709551615,"jitter":0,"errors":1,"packets":20}]}"#;
        let expected = Figures { bytes: 900, packets: 10, lost: 1, ..Figures::default() };
        assert_eq!(parse_results(message, &settings).unwrap().streams, [expected]);
        assert_eq!(
            parse_results(message, &TestSettings { parallel: 2, ..settings }),
            Err(Code::Results)
        );
    }
}
