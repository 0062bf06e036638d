//! Maps between the wire types and those of the program that have another shape.

use super::wire;
use crate::engine::EngineOptions;
use crate::plan::{IoConfig, Limit, Stage, StageKind};
use crate::workload::endpoint::{EndpointReport, LedgerDrops};
use results::record::{Note, NoteCode};

impl From<IoConfig> for wire::IoConfig {
    fn from(IoConfig { engine, options, workers, queues, placement }: IoConfig) -> Self {
        let EngineOptions { batch, busy_poll, .. } = options;
        let verify_checksums = Some(options.verifies_checksums());
        let placement = Some(placement).filter(|asked| !asked.is_usual());
        Self { engine, batch, workers, queues, busy_poll, verify_checksums, placement }
    }
}

impl From<wire::IoConfig> for IoConfig {
    fn from(io: wire::IoConfig) -> Self {
        let wire::IoConfig {
            engine,
            batch,
            workers,
            queues,
            busy_poll,
            verify_checksums,
            placement,
        } = io;
        let options = EngineOptions { batch, busy_poll, verify_checksums };
        Self { engine, options, workers, queues, placement: placement.unwrap_or_default() }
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
            is_trial: stage.is_trial,
            interval: stage.interval,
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
            is_sliced: false,
            is_trial: stage.is_trial,
            max_stall: None,
            first_number: 0,
            interval: stage.interval,
        }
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
            spent: report.cpu,
            operations: report.operations,
            timeline: report.timeline,
            heard_streams: report.heard_streams,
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
            drops: LedgerDrops {
                nic: report.nic_drops,
                program: report.unserved,
                socket: report.socket_drops,
            },
            uncertain_packets: report.uncertain_packets,
            latency: report.latency,
            latency_resolution_ns: None,
            metric: report.metric,
            cpu: report.spent,
            operations: report.operations,
            timeline: report.timeline,
            heard_streams: report.heard_streams,
        }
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
