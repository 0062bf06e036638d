//! The document of `iperf3 -J`, and its parts as the events of `--json-stream`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::test::{Figures, Iperf3Test, ServerOutput, TestDirection, VERSION, system_info};

pub fn document(test: &Iperf3Test) -> Value {
    let intervals = Vec::from_iter((0..test.interval_count()).map(|index| interval(test, index)));
    let mut document = json!({ "start": start(test), "intervals": intervals, "end": end(test) });
    for (key, value) in outcome(test) {
        document[key] = value;
    }
    with(document, json!({ "title": test.settings.title, "extra_data": test.settings.extra_data }))
}

/// One line of `--json-stream`. Its name comes first, as in iperf3.
pub fn event(name: &str, data: &Value) -> String {
    format!("{{\"event\":\"{name}\",\"data\":{data}}}\n")
}

/// The events that follow the last interval.
pub fn last_events(test: &Iperf3Test) -> String {
    let parts = outcome(test).chain([("end", end(test))]);
    parts.map(|(name, data)| event(name, &data)).collect()
}

/// The server's output and the error, if there are any.
fn outcome(test: &Iperf3Test) -> impl Iterator<Item = (&'static str, Value)> {
    let error =
        test.failure.iter().map(|failure| ("error", failure.message(test.at_server).into()));
    test.server_output.iter().map(ServerOutput::entry).chain(error)
}

/// `object` with those keys of `more` whose values are not null.
pub fn with(mut object: Value, more: Value) -> Value {
    if let (Some(keys), Value::Object(more)) = (object.as_object_mut(), more) {
        keys.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
    object
}

pub fn start(test: &Iperf3Test) -> Value {
    let connected = test.directions.iter().flat_map(|direction| &direction.streams).map(|stream| {
        json!({
            "socket": stream.socket,
            "local_host": stream.local.ip(),
            "local_port": stream.local.port(),
            "remote_host": stream.remote.ip(),
            "remote_port": stream.remote.port(),
        })
    });
    let always = json!({
        "connected": connected.collect::<Vec<_>>(),
        "version": VERSION,
        "system_info": system_info(),
    });
    let Some(started) = test.started else { return always };
    let settings = &test.settings;
    let more = json!({
        "timestamp": timestamp(started),
        (if test.at_server { "accepted_connection" } else { "connecting_to" }): { "host": test.host, "port": test.port },
        "cookie": test.cookie,
        "tcp_mss_default": (!settings.is_udp && settings.mss == 0).then_some(test.control_mss),
        "tcp_mss": (!settings.is_udp && settings.mss > 0).then_some(settings.mss),
        "target_bitrate": settings.bitrate,
        "fq_rate": settings.fq_rate,
        "sock_bufsize": settings.window,
        "sndbuf_actual": test.buffer_bytes[0],
        "rcvbuf_actual": test.buffer_bytes[1],
        "test_start": {
            "protocol": settings.protocol(),
            "num_streams": settings.parallel,
            "blksize": settings.length,
            "omit": settings.omit_seconds,
            "duration": settings.seconds,
            "bytes": settings.bytes,
            "blocks": settings.blocks,
            "reverse": u8::from(settings.reverse),
            "tos": settings.tos,
            "target_bitrate": settings.bitrate,
            "bidir": u8::from(settings.bidirectional),
            "fqrate": settings.fq_rate,
            "interval": test.interval.unwrap_or_default().as_secs_f64(),
            "gso": u8::from(settings.gso),
            "gro": u8::from(settings.gro),
        },
    });
    with(always, more)
}

fn timestamp(time: SystemTime) -> Value {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    json!({ "time": httpdate::fmt_http_date(UNIX_EPOCH + since), "timesecs": since.as_secs(), "timemillisecs": since.as_millis() as u64 })
}

/// `sender` is, in most places, whether the end that writes the document sent the stream.
fn basics(figures: &Figures, sender: bool) -> Value {
    let always = json!({
        "start": figures.start,
        "end": figures.end,
        "seconds": figures.seconds(),
        "bytes": figures.bytes,
        "bits_per_second": figures.bits_per_second(),
        "sender": sender,
    });
    with(always, json!({ "retransmits": figures.retransmits }))
}

fn with_loss(figures: &Figures, sender: bool) -> Value {
    let loss = json!({
        "jitter_ms": 1e3 * figures.jitter_seconds,
        "lost_packets": figures.lost,
        "packets": figures.packets,
        "lost_percent": figures.lost_percent(),
    });
    with(basics(figures, sender), loss)
}

fn suffix(test: &Iperf3Test, direction: &TestDirection) -> &'static str {
    if test.settings.bidirectional && direction.is_reverse { "_bidir_reverse" } else { "" }
}

pub fn interval(test: &Iperf3Test, index: usize) -> Value {
    let mut object = json!({});
    let mut streams = Vec::new();
    for direction in &test.directions {
        let Some(interval) = direction.intervals.get(index) else { continue };
        let row = |figures: &Figures| {
            let more = match (test.settings.is_udp, figures.tcp) {
                (true, _) if direction.is_sent => json!({ "packets": figures.packets }),
                (true, _) => with_loss(figures, false),
                (false, Some(tcp)) => json!({
                    "snd_cwnd": tcp.cwnd_bytes,
                    "snd_wnd": tcp.send_window_bytes,
                    "rtt": tcp.rtt_us,
                    "rttvar": tcp.rtt_variance_us,
                    "pmtu": tcp.path_mtu,
                    "reorder": tcp.reorderings,
                }),
                (false, None) => Value::Null,
            };
            let row = with(basics(figures, direction.is_sent), more);
            with(row, json!({ "omitted": interval.is_omitted }))
        };
        for (stream, figures) in direction.streams.iter().zip(&interval.streams) {
            streams.push(with(row(figures), json!({ "socket": stream.socket })));
        }
        object[format!("sum{}", suffix(test, direction))] = row(&Figures::sum(&interval.streams));
    }
    with(object, json!({ "streams": streams }))
}

/// iperf3's one set of UDP figures: the sender's bytes and packets, with the receiver's loss.
fn blend(sent: &Figures, received: &Figures) -> Figures {
    let packets = if sent.packets > 0 { sent.packets } else { received.packets };
    Figures { end: sent.end, bytes: sent.bytes, packets, ..*received }
}

/// Over the samples that the intervals took.
fn tcp_extremes(direction: &TestDirection, stream: usize) -> Value {
    let states =
        Vec::from_iter(direction.intervals.iter().filter_map(|each| each.streams.get(stream)?.tcp));
    let rtts = || states.iter().map(|state| u64::from(state.rtt_us));
    let Some(mean_rtt) = rtts().sum::<u64>().checked_div(states.len() as u64) else {
        return Value::Null;
    };
    json!({
        "max_snd_cwnd": states.iter().map(|state| state.cwnd_bytes).max(),
        "max_snd_wnd": states.iter().filter_map(|state| state.send_window_bytes).max(),
        "max_rtt": rtts().max(),
        "min_rtt": rtts().min(),
        "mean_rtt": mean_rtt,
        "reorder": states.last().and_then(|state| state.reorderings),
    })
}

fn end(test: &Iperf3Test) -> Value {
    let mut object = json!({});
    let mut streams = Vec::new();
    for direction in test.directions.iter().filter(|direction| !direction.own.is_empty()) {
        let [sent, received] = direction.printed_totals();
        let sender = direction.is_sent;
        for (index, (stream, (sent, received))) in
            direction.streams.iter().zip(sent.iter().zip(&received)).enumerate()
        {
            let of = |figures| with(figures, json!({ "socket": stream.socket }));
            streams.push(match test.settings.is_udp {
                true => json!({ "udp": with(of(with_loss(&blend(sent, received), sender)), json!({ "out_of_order": received.reordered })) }),
                false => json!({
                    "sender": with(of(basics(sent, sender)), tcp_extremes(direction, index)),
                    "receiver": of(basics(received, sender)),
                }),
            });
        }
        let (sent, received) = (Figures::sum(&sent), Figures::sum(&received));
        let mut add = |key, sum| object[format!("{key}{}", suffix(test, direction))] = sum;
        if test.settings.is_udp {
            add("sum", with_loss(&blend(&sent, &received), sender));
            add("sum_sent", with_loss(&sent, true));
            add("sum_received", with_loss(&received, false));
        } else {
            add("sum_sent", basics(&sent, sender));
            add("sum_received", basics(&received, sender));
        }
        let keys = ["sender_tcp_congestion", "receiver_tcp_congestion"];
        for (key, name) in keys.into_iter().zip(test.congestions(direction)) {
            if let Some(name) = name.filter(|_| object.get(key).is_none()) {
                object[key] = name.into();
            }
        }
    }
    if streams.is_empty() {
        return object;
    }
    let (own, remote) = (test.cpu, test.remote_cpu);
    let cpu = json!({
        "host_total": own.total, "host_user": own.user, "host_system": own.system,
        "remote_total": remote.total, "remote_user": remote.user, "remote_system": remote.system,
    });
    with(object, json!({ "streams": streams, "cpu_utilization_percent": cpu }))
}
