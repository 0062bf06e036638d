//! Maps between the wire types and the program's own. Renaming a field elsewhere fails to compile
//! here, and cannot change the protocol.

use super::wire;
use crate::engine::{Engine, EngineOptions};
use crate::host::machine::cpu_time::CpuTime;
use crate::host::net::napi::NapiThread;
use crate::plan::{IoConfig, Limit, Payload, Stage, StageKind, TcpKind, TcpPlan, Tuning, Workers};
use crate::worker::counters::Counts;
use crate::worker::meter::Usage;
use crate::workload::cpu::CpuAccounting;
use crate::workload::endpoint::{Drops, EndpointReport, Operations, Progress};
use results::error::Error;
use results::record::{Note, NoteCode};

/// Both conversions for a type that has the same fields or variants as its namesake in [`wire`].
/// A field can name a function that converts its value.
macro_rules! same_shape {
    (struct $name:ident { $($field:ident $(: $map:expr)?),* $(,)? }) => {
        same_shape!(@struct $name, wire::$name, $($field $(: $map)?),*);
        same_shape!(@struct wire::$name, $name, $($field $(: $map)?),*);
    };
    (enum $name:ident { $($variant:ident $(($value:ident))?),* $(,)? }) => {
        same_shape!(@enum $name, wire::$name, $($variant $(($value))?),*);
        same_shape!(@enum wire::$name, $name, $($variant $(($value))?),*);
    };
    (@struct $from:ty, $to:ty, $($field:ident $(: $map:expr)?),*) => {
        impl From<$from> for $to {
            fn from(from: $from) -> Self {
                Self { $($field: $($map)?(from.$field)),* }
            }
        }
    };
    (@enum $from:ty, $to:ty, $($variant:ident $(($value:ident))?),*) => {
        impl From<$from> for $to {
            fn from(from: $from) -> Self {
                type Source = $from;
                match from { $(Source::$variant $(($value))? => Self::$variant $(($value))?),* }
            }
        }
    };
}

same_shape!(
    enum Engine {
        Send,
        Mmsg,
        Gso,
        XdpCopy,
        XdpLive,
        XdpZerocopy,
        XdpCount,
    }
);
same_shape!(
    enum Workers {
        Default,
        Count(count),
        All,
        Cpus(cpus),
    }
);
same_shape!(
    enum Payload {
        Bytes(length),
        Imix,
    }
);
same_shape!(
    enum TcpKind {
        Stream,
        Connect,
        Http,
        Rtt,
    }
);
same_shape!(struct Tuning { window_bytes, mss, nodelay, congestion });
same_shape!(struct Progress { counts: optional, is_over });
same_shape!(struct Operations { name, count });
same_shape!(struct NapiThread { id, cpu, cpu_ns });
same_shape!(struct CpuTime { cpu, user_ns, system_ns, irq_ns, steal_ns });
same_shape!(struct Usage {
    user_ns, kernel_ns, syscalls, context_switches, cycles_and_instructions, gross_ns, gross_kernel_ns, is_split_timed });
same_shape!(struct CpuAccounting {
    boot_id, elapsed_ns, tick_ns, unit_ns, workers: per_cpu, napi_threads: optional_list, cpus: list
});

fn optional<A: Into<B>, B>(value: Option<A>) -> Option<B> {
    value.map(Into::into)
}

fn list<A: Into<B>, B>(values: Vec<A>) -> Vec<B> {
    values.into_iter().map(Into::into).collect()
}

fn optional_list<A: Into<B>, B>(values: Option<Vec<A>>) -> Option<Vec<B>> {
    values.map(list)
}

fn per_cpu<A: Into<B>, B>(values: Vec<(u32, A)>) -> Vec<(u32, B)> {
    values.into_iter().map(|(cpu, value)| (cpu, value.into())).collect()
}

impl From<IoConfig> for wire::IoConfig {
    fn from(IoConfig { engine, options, workers, queues }: IoConfig) -> Self {
        let EngineOptions { batch, busy_poll, .. } = options;
        let verify_checksums = Some(options.verifies_checksums());
        Self {
            engine: optional(engine),
            batch,
            workers: workers.into(),
            queues,
            busy_poll,
            verify_checksums,
        }
    }
}

impl From<wire::IoConfig> for IoConfig {
    fn from(io: wire::IoConfig) -> Self {
        let wire::IoConfig { engine, batch, workers, queues, busy_poll, verify_checksums } = io;
        let options = EngineOptions { batch, busy_poll, verify_checksums };
        Self { engine: optional(engine), options, workers: workers.into(), queues }
    }
}

impl From<Stage> for wire::Stage {
    fn from(stage: Stage) -> Self {
        Self {
            run: stage.run,
            is_warmup: stage.kind == StageKind::Warmup,
            pps: stage.rate,
            burst: stage.burst,
            seconds: stage.limit.time,
            count: stage.limit.count,
        }
    }
}

impl From<wire::Stage> for Stage {
    fn from(stage: wire::Stage) -> Self {
        Self {
            kind: if stage.is_warmup { StageKind::Warmup } else { StageKind::Measure },
            run: stage.run,
            rate: stage.pps,
            burst: stage.burst,
            limit: Limit { time: stage.seconds, count: stage.count },
            max_rate: None,
        }
    }
}

impl From<TcpPlan> for wire::TcpPlan {
    fn from(TcpPlan { kind, streams, length, tuning }: TcpPlan) -> Self {
        Self { workload: kind.into(), streams, length, tuning: tuning.into() }
    }
}

impl From<wire::TcpPlan> for TcpPlan {
    fn from(wire::TcpPlan { workload, streams, length, tuning }: wire::TcpPlan) -> Self {
        Self { kind: workload.into(), streams, length, tuning: tuning.into() }
    }
}

impl From<Counts> for wire::Counts {
    fn from(Counts { packets, bytes, dropped, gaps, foreign, transactions, .. }: Counts) -> Self {
        Self { packets, bytes, dropped, gaps, foreign, transactions }
    }
}

impl From<wire::Counts> for Counts {
    fn from(counts: wire::Counts) -> Self {
        let wire::Counts { packets, bytes, dropped, gaps, foreign, transactions } = counts;
        Self { packets, bytes, dropped, gaps, foreign, transactions, ..Self::default() }
    }
}

impl From<EndpointReport> for wire::EndpointReport {
    fn from(report: EndpointReport) -> Self {
        Self {
            end: report.end,
            has_failed: report.failure.is_some(),
            notes: report.notes.into_iter().chain(report.failure).collect(),
            runs_in_interrupts: report.runs_in_interrupts,
            nic_drops: report.drops.nic,
            unserved: report.drops.program,
            socket_drops: report.drops.socket,
            uncertain_packets: report.uncertain_packets,
            latency: report.latency,
            metric: report.metric,
            spent: optional(report.cpu),
            operations: optional(report.operations),
        }
    }
}

impl From<wire::EndpointReport> for EndpointReport {
    fn from(mut report: wire::EndpointReport) -> Self {
        let failure =
            report.has_failed.then(|| match report.notes.iter().position(Note::is_failure) {
                Some(place) => report.notes.remove(place),
                None => Note::new(NoteCode::EndLost, "the server's end failed"),
            });
        Self {
            engine: report.end.engine.as_ref().and_then(|name| name.parse().ok()),
            end: report.end,
            notes: report.notes,
            failure,
            runs_in_interrupts: report.runs_in_interrupts,
            drops: Drops {
                nic: report.nic_drops,
                program: report.unserved,
                socket: report.socket_drops,
            },
            uncertain_packets: report.uncertain_packets,
            latency: report.latency,
            latency_resolution_ns: None,
            metric: report.metric,
            cpu: optional(report.spent),
            operations: optional(report.operations),
        }
    }
}

impl From<Error> for wire::Reply {
    fn from(error: Error) -> Self {
        Self::Refused { cause: error.cause, remedy: error.remedy }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, to_value};

    use super::*;

    #[test]
    fn a_recorded_report_survives_the_programs_own_types() {
        let recordings = [
            include_str!("../../tests/fixtures/control-1.jsonl"),
            include_str!("../../tests/fixtures/control-1-tcp.jsonl"),
        ];
        let lines = recordings.iter().flat_map(|text| text.lines());
        let finished = lines
            .map(|line| line.parse::<Value>().unwrap())
            .filter(|line| line["type"] == "finished");
        let mut count = 0;
        for line in finished {
            let sent: wire::EndpointReport = from_value(line["outcome"].clone()).unwrap();
            let again = wire::EndpointReport::from(EndpointReport::from(sent.clone()));
            assert_eq!(to_value(again).unwrap(), to_value(sent).unwrap());
            count += 1;
        }
        assert!(count >= 7, "{count} reports");
    }
}
