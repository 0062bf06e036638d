//! Notes: every fallback, caveat and failure of a run. docs/notes.md is generated from this file.

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Note {
    /// Stable, for scripts. The message is for people and may change.
    #[cfg_attr(test, schemars(with = "String"))]
    pub code: NoteCode,
    pub message: String,
}

impl Note {
    pub fn new(code: NoteCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// Notes with one topic say the same, but for their figures.
    pub fn topic(&self) -> String {
        match self.code {
            // The first sentence names the end and its engine.
            NoteCode::EngineFallback => self.message.split_inclusive(". ").take(1).collect(),
            _ => self.code.to_string(),
        }
    }

    /// Whether the note says why its run failed.
    pub fn is_failure(&self) -> bool {
        self.code.describe().severity == Severity::Failure
    }

    /// Whether a reader who missed it could draw a wrong conclusion from the run's figure.
    pub fn changes_conclusion(&self) -> bool {
        self.is_failure() || self.code.describe().changes_conclusion
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Failure,
}

/// What a code means in general. A note's message has the details.
pub struct Description {
    pub severity: Severity,
    pub changes_conclusion: bool,
    pub meaning: &'static str,
    /// Empty where there is nothing to do, or the message says what.
    pub remedy: &'static str,
}

macro_rules! note_codes {
    ($($name:ident = $code:literal, $severity:ident, $(changes_conclusion: $changes:literal,)?
        $meaning:literal, $remedy:literal;)*) => {
        #[derive(Debug, Clone, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
        #[derive(strum::Display, strum::EnumString, strum::EnumIter)]
        pub enum NoteCode {
            $(#[doc = $meaning] #[strum(to_string = $code)] $name,)*
            /// A code of a later release.
            #[strum(default)]
            Other(String),
        }

        impl NoteCode {
            pub fn describe(&self) -> Description {
                let (severity, meaning, remedy) = match self {
                    $(Self::$name => (Severity::$severity, $meaning, $remedy),)*
                    Self::Other(_) => (Severity::Warning, "", ""),
                };
                let changes_conclusion = match self {
                    $($(Self::$name => $changes,)?)*
                    _ => false,
                };
                Description { severity, changes_conclusion, meaning, remedy }
            }
        }
    };
}

note_codes! {
    // Failures
    LinkLost = "link-lost", Failure,
        "The interface went down or lost its carrier during the run",
        "Run again when the link is steady";
    EndLost = "end-lost", Failure,
        "An endpoint, usually the server's, stopped answering",
        "Check that the server runs and can be reached";
    NothingSent = "nothing-sent", Failure,
        "Every packet was dropped before it left",
        "Check the link, the firewall and the qdisc";
    SendFailed = "send-failed", Failure,
        "A send call failed, the device stopped taking packets, or the path's MTU is too small",
        "Follow the message, or try another engine";
    ReceiveFailed = "receive-failed", Failure,
        "A receive call failed",
        "Try another engine";
    ExchangeFailed = "exchange-failed", Failure,
        "No reply came to the requests of `rtt`",
        "Check the server, and the firewalls in both directions";
    ConnectionFailed = "connection-failed", Failure,
        "A TCP connection was closed, reset or stalled",
        "Check the other end and the path";
    EngineFailed = "engine-failed", Failure,
        "A named XDP engine moved no packets, and sockets did",
        "Use `auto` or another engine";
    SetUpFailed = "set-up-failed", Failure,
        "A test that had worked could not be set up again",
        "";
    PathStopped = "path-stopped", Failure,
        "A path that had delivered packets stopped delivering any",
        "Check the device, whose log may say why";
    CutShort = "cut-short", Failure,
        "An iperf3 test or an imported log ended early",
        "Run again";
    Unreadable = "unreadable", Failure,
        "A run of an imported log could not be read",
        "Import the log as the tool printed it";
    GuestFailed = "guest-failed", Failure,
        "`loopback` failed in a guest",
        "";
    GuestPanicked = "guest-panicked", Failure,
        "A guest's kernel panicked or reset",
        "See the note `guest-console`";
    GuestHung = "guest-hung", Failure,
        "A guest did not finish in time",
        "Raise `--timeout`, or see the note `guest-console`";
    BootFailed = "boot-failed", Failure,
        "A boot of this host by kexec gave no result",
        "Read that boot's log with `journalctl`";
    CountingFailed = "counting-failed", Failure,
        "Instructions could not be counted in a guest",
        "Run again";

    // Set-up
    Unavailable = "unavailable", Warning,
        "The test could not be set up here",
        "";
    EngineFallback = "engine-fallback", Info,
        "`auto` chose a slower engine",
        "Remove the obstacle that the message names";
    FastestEngine = "fastest-engine", Info,
        "What each engine gave when `fastest` tried it",
        "";
    FastestFlags = "fastest-flags", Info,
        "The flags that repeat what `fastest` chose",
        "";
    NicSetting = "nic-setting", Info,
        "A setting of the NIC may lower this test's rate",
        "";
    Bypassed = "bypassed", Info, changes_conclusion: true,
        "An XDP engine bypassed firewall rules, a shaping qdisc or a tc filter",
        "To measure through them, use `mmsg`";
    GenericXdp = "generic-xdp", Warning,
        "The driver refused a native XDP program",
        "";
    OffloadsOff = "offloads-off", Warning,
        "Attaching a program switched LRO or hardware GRO off until the end",
        "After SIGKILL, run the command in the message";
    NoFallbackSocket = "no-fallback-socket", Warning,
        "Packets that get past the XDP program cannot be counted",
        "Free the UDP port";
    BatchLimited = "batch-limited", Info,
        "The engine's largest batch is smaller than the one asked for",
        "";
    FewBuffers = "few-buffers", Warning,
        "The locked-memory limit allows fewer receive buffers",
        "`ulimit -l unlimited`";
    FewQueues = "few-queues", Warning,
        "Some cores have no queue to send on",
        "";
    IdleWorkers = "idle-workers", Warning,
        "Some receiving workers have no queue or socket",
        "Add queues, or use fewer workers";
    OnePeerWorker = "one-peer-worker", Warning,
        "In older results: the server could not say how many workers it had, and sent with one",
        "";
    PoorPlacement = "poor-placement", Warning,
        "Workers share a physical core, or are off the NIC's NUMA node, or a receiver shares an interrupt's CPU",
        "Choose other `--cpus`";
    DriverOnOtherCore = "driver-on-other-core", Info,
        "The driver's work ran on other cores than the workers', so the rate took more cores",
        "For a rate on the workers' cores alone, use `--busy-poll`";
    SharedCore = "shared-core", Warning,
        "A sender and a receiver share a CPU",
        "Use fewer workers, or other `--cpus`";
    CoarsePacing = "coarse-pacing", Warning,
        "Another XDP program makes each `xdp-live` call slow",
        "Detach that program";
    NoThreadedNapi = "no-threaded-napi", Warning,
        "On veth, the receive work stays on the sender's core",
        "Use Linux 5.12 or later";
    NoDestination = "no-destination", Info,
        "Only sending is measured",
        "Give `--to` or `--peer`";
    NoNic = "no-nic", Warning,
        "The destination is this host, so no NIC was used",
        "Put the far end in another namespace or host";
    SeveralRoutes = "several-routes", Warning,
        "Streams leave by several interfaces, so no device counter confirms the count",
        "Give `--iface`";
    NotSegmented = "not-segmented", Warning,
        "Nothing cut `gso`'s datagrams into packets",
        "Do not rank the run with others";
    SegmentationUnknown = "segmentation-unknown", Warning, changes_conclusion: true,
        "A lower layer may not have cut `gso`'s datagrams into packets",
        "Confirm the count with `--peer`";
    StartedLate = "started-late", Warning,
        "The run began after `--start-at`",
        "Give a later time";
    LinkReset = "link-reset", Info,
        "The link went down just after the previous test, so this one was repeated",
        "";
    NotLearned = "not-learned", Warning, changes_conclusion: true,
        "No learning frame came through the device between two ports",
        "For a router, give `--gateway`";

    // Sending
    RateNotReached = "rate-not-reached", Warning, changes_conclusion: true,
        "The rate was more than 1% below the one asked for",
        "";
    CountNotReached = "count-not-reached", Warning, changes_conclusion: true,
        "The server's time limit ended the run before `--count` was reached",
        "Raise its `--max-time`";
    ServerRateLimit = "server-rate-limit", Warning, changes_conclusion: true,
        "The server's `--max-pps` held back requests, replies or writes",
        "Raise it, or ask for a rate below it";
    SenderDropped = "sender-dropped", Warning,
        "The driver, qdisc or firewall dropped packets before they left",
        "Ask for a lower rate";
    CountedByDevice = "counted-by-device", Info,
        "The device's counter was below the sockets' count, and replaced it",
        "";
    Unconfirmed = "unconfirmed", Warning,
        "The device never completed the last frames",
        "Check the link and dmesg";
    Rejected = "rejected", Warning, changes_conclusion: true,
        "The destination answered with ICMP errors",
        "Start a receiver there";
    DroppedAsLost = "dropped-as-lost", Info,
        "iperf3's figures count the sender's own drops as loss",
        "Read the result that `-o` saves";
    Unsteady = "unsteady", Warning, changes_conclusion: true,
        "The fastest interval was over 1.5 times as fast as the slowest",
        "Use `--repeat`";

    // Receiving
    NothingReceived = "nothing-received", Warning, changes_conclusion: true,
        "No test packet arrived",
        "Check the port and the firewalls";
    Probed = "probed", Info,
        "What a few probe packets showed after nothing arrived",
        "";
    CountMismatch = "count-mismatch", Warning, changes_conclusion: true,
        "The two ends' counts disagree",
        "Check for duplication on the path, and dmesg";
    LossEstimated = "loss-estimated", Warning, changes_conclusion: true,
        "The sender's count comes from a device counter that includes other traffic",
        "Send with another engine, or at a rate that the qdisc takes";
    StillArriving = "still-arriving", Warning, changes_conclusion: true,
        "Packets were still arriving when the wait for them ended, so the loss is an upper bound",
        "Ask for a rate that the path carries";
    ReceiverStalled = "receiver-stalled", Warning, changes_conclusion: true,
        "A receiving worker did not run for over 0.2 s",
        "Run again, on idle `--cpus`";
    BadChecksum = "bad-checksum", Warning, changes_conclusion: true,
        "Packets arrived with a wrong checksum, and count as lost",
        "Check the cables, and the devices that rewrite packets";
    ReceiverOverrun = "receiver-overrun", Warning,
        "A ring or socket buffer was full",
        "Use more workers, more streams or a faster engine";
    Foreign = "foreign", Info,
        "Other UDP arrived on the port, and is counted separately",
        "";
    UnservedQueue = "unserved-queue", Warning,
        "Packets arrived on a queue without an AF_XDP socket",
        "Leave out `--queues`";
    Oversize = "oversize", Warning,
        "Packets were too long for an AF_XDP buffer",
        "Receive with `mmsg`";
    ViaStack = "via-stack", Warning,
        "Packets got past the XDP program, and were counted from a UDP socket",
        "Name their interface with `--iface`";
    OutsideWindow = "outside-window", Warning, changes_conclusion: true,
        "Packets came too late to be told from duplicates, and count as lost",
        "";
    DriverDuplicates = "driver-duplicates", Warning, changes_conclusion: true,
        "The driver can deliver a zero-copy buffer twice, so duplicates, reordering and some loss may be its own",
        "Receive with `xdp-copy` or `xdp-count`";
    Untracked = "untracked", Warning, changes_conclusion: true,
        "The stream table was full",
        "Use fewer streams";
    JoinedLate = "joined-late", Info,
        "Streams had begun before `rx` did",
        "Start `rx` first";
    SplitStreams = "split-streams", Info,
        "A stream arrived on several queues, so some reordering is not seen",
        "";
    SingleRxQueue = "single-rx-queue", Warning,
        "The NIC sends all streams to one queue",
        "";
    NoDropReasons = "no-drop-reasons", Warning, changes_conclusion: true,
        "A kernel has no drop reasons, refuses to be traced, or cannot show some of the packets",
        "";
    SharedReceiver = "shared-receiver", Info,
        "Other tests used the server's receiver at the same time",
        "Run alone for drops and cost";

    // Requests and TCP
    RepliesLost = "replies-lost", Warning, changes_conclusion: true,
        "Some requests got no reply, and are in no percentile",
        "Ask for a lower rate";
    ConnectionsRefused = "connections-refused", Warning,
        "Some connections were refused and tried again",
        "";
    TooShort = "too-short", Warning, changes_conclusion: true,
        "The TCP transfer took under 0.1 s",
        "Run longer";

    // Search
    NotConverged = "not-converged", Warning, changes_conclusion: true,
        "The trials were too noisy to settle the rate",
        "Use a longer `-t`";
    NoRatePassed = "no-rate-passed", Warning, changes_conclusion: true,
        "The path lost packets at every rate",
        "Check the path";
    GeneratorLimited = "generator-limited", Info, changes_conclusion: true,
        "The sender was the limit, not the path",
        "Use more workers or a faster engine";
    TesterDropped = "tester-dropped", Warning, changes_conclusion: true,
        "The loss that ended a search was in the tester's own ends, and not in the path or the device",
        "Use more workers, or `--rx-engine xdp-count`";
    CeilingReached = "ceiling-reached", Info, changes_conclusion: true,
        "The rate given as the ceiling passed",
        "Raise it";

    // Cost
    CostPartial = "cost-partial", Info,
        "The cost leaves out some interrupt or NAPI time",
        "Measure one direction at a time, on a quiet host";
    CostShared = "cost-shared", Info,
        "A worker counted two tests at once, so there is no cost",
        "Run alone";
    CpuQuota = "cpu-quota", Warning, changes_conclusion: true,
        "The cgroup's CPU quota stopped the workers for part of the time",
        "Raise the container's CPU limit to a whole core for each worker";
    Paused = "paused", Warning, changes_conclusion: true,
        "PAUSE frames slowed the sender, where a device would otherwise have dropped packets",
        "Run `ethtool -A IFACE rx off tx off`";
    FlowsBlocked = "flows-blocked", Warning, changes_conclusion: true,
        "Some flows got no packet through",
        "Check the firewalls' limits on flows, or use fewer";
    FlowsUnanswered = "flows-unanswered", Info,
        "The flows could not be answered beforehand, so connection tracking takes them for new",
        "Behind a stateful firewall, use the server alone, and this host's own address";
    NotRecognised = "not-recognised", Warning, changes_conclusion: true,
        "Frames arrived that were not the test's packets for this port",
        "Check whether the device wraps them in a tunnel, or sends them to another MAC address";
    SynsResent = "syns-resent", Warning, changes_conclusion: true,
        "SYNs were lost and sent again, after a second or more each",
        "Find the limit on new connections with `limits --tracking`";
    BusyCore = "busy-core", Warning, changes_conclusion: true,
        "Other work took over 10% of a worker's CPU",
        "Choose idle `--cpus`";
    LongSlices = "long-slices", Warning, changes_conclusion: true,
        "The path shapes, delays or drops packets, or a command is slow, so the sides took turns in whole runs",
        "";
    Steal = "steal", Warning, changes_conclusion: true,
        "The hypervisor took over 10% of the workers' time",
        "Run again";
    NoProfile = "no-profile", Warning,
        "The kernel could not be sampled",
        "Run as root";
    ProfileGaps = "profile-gaps", Warning,
        "The kernel dropped samples",
        "Run again";

    // Guests
    VirtualMachine = "virtual-machine", Info,
        "The figures are a KVM guest's",
        "";
    EmulatedTime = "emulated-time", Info, changes_conclusion: true,
        "The figures are of an emulated CPU",
        "";
    InstructionCounts = "instruction-counts", Info, changes_conclusion: true,
        "The figures are instructions, not time",
        "";
    GuestConsole = "guest-console", Info,
        "The last lines of a failed guest's console",
        "";

    // Mitigations
    SwitchIgnored = "switch-ignored", Warning, changes_conclusion: true,
        "A mitigation that was to be switched stayed as it was",
        "Check that this kernel knows the switch";

    // Thresholds, imports and comparisons
    Threshold = "threshold", Warning, changes_conclusion: true,
        "The run missed a threshold, such as `--min-pps` or `--max-loss`",
        "";
    ParametersUnknown = "parameters-unknown", Warning,
        "An imported log does not say what was asked",
        "Paste the command above its output";
    Recounted = "recounted", Info,
        "An imported packet count was worked out again from the bytes",
        "";
    TailLost = "tail-lost", Warning, changes_conclusion: true,
        "The last datagrams of an imported run never arrived, which iperf3 does not count as loss",
        "";
    LossIncludesOmitted = "loss-includes-omitted", Warning, changes_conclusion: true,
        "An imported run's loss includes the time of `--omit`",
        "Add the server's log";
    MetricUnknown = "metric-unknown", Warning,
        "The metric is from a later release",
        "Upgrade xdpbench";
    CoresMoved = "cores-moved", Warning,
        "A hypervisor had placed the CPUs differently for the two sides",
        "Measure again, or with one CPU in `--cpus`";
    OneBoot = "one-boot", Warning,
        "One side of a comparison comes from a single boot",
        "Reboot between repeats";
    SingleRuns = "single-runs", Warning,
        "A side of a comparison is a single invocation, which gives no interval",
        "Alternate the sides, or save several results of each";
    ZeroResult = "zero-result", Warning,
        "Some compared runs measured nothing",
        "";
    RateLimited = "rate-limited", Warning,
        "Compared runs reached the rate asked for, which hides changes above it",
        "Measure at `--pps max`";
    MitigationsUnseen = "mitigations-unseen", Warning,
        "The sides differ in mitigations, whose cost emulation and instruction counts do not show",
        "Measure on real hardware";
    ParametersDiffer = "parameters-differ", Warning,
        "Runs with different parameters were compared",
        "";
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_manual_lists_every_code() {
        let mut text = String::new();
        for (severity, heading) in [
            (Severity::Failure, "## Failures\n\nWhy a run failed or ended early."),
            (Severity::Warning, "\n## Warnings\n\nThe figures may not be what you wanted."),
            (Severity::Info, "\n## Info\n\nHow the figures were obtained."),
        ] {
            text += &format!("{heading}\n\n");
            for code in NoteCode::iter().filter(|code| !matches!(code, NoteCode::Other(_))) {
                let Description { severity: own, meaning, remedy, .. } = code.describe();
                if own == severity {
                    let sentences = [meaning, remedy].into_iter().filter(|text| !text.is_empty());
                    text += &format!("- `{code}`: {}.\n", Vec::from_iter(sentences).join(". "));
                }
            }
        }
        crate::testing::assert_generated("docs/notes.md", "results/src/record/note.rs", &text);
    }

    #[test]
    fn a_code_of_a_later_release_is_kept() {
        let text = r#"{"code":"solar-flare","message":"m"}"#;
        let note: Note = serde_json::from_str(text).unwrap();
        assert_eq!(note.code, NoteCode::Other("solar-flare".into()));
        assert_eq!(serde_json::to_string(&note).unwrap(), text);
    }
}
