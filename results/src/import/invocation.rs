//! What was asked of iperf, from the command line pasted above its output.

use itertools::Itertools;
use lexopt::Arg::{Long, Short, Value};

use super::iperf3_defaults::{DEFAULT_SECONDS, DEFAULT_UDP_BITRATE};
use super::transfer::{Asked, Tool};
use crate::text::regex;

/// Flags without a value that are visible in the output, or change only its format.
const IGNORED_SWITCHES: &str = "--bidir -V --verbose -e --enhanced -J --json --json-stream \
    --sum-only --forceflush --get-server-output -4 -6";

#[derive(Clone)]
pub struct Invocation {
    pub tool: Tool,
    /// `None` if a value cannot be read, as with a shell variable.
    pub asked: Option<Asked>,
    /// The command is in a shell loop, so it applies to every run up to the next command.
    pub repeats: bool,
}

impl Invocation {
    /// Whether `line` has at least the start of an iperf command.
    pub fn is_mentioned(line: &str) -> bool {
        line.contains("iperf") && regex!(r"iperf[23]?(?:\.exe)? [-\\]").is_match(line)
    }

    /// The client command in `line`, if there is one.
    pub fn find(line: &str) -> Option<Self> {
        if !Self::is_mentioned(line) {
            return None;
        }
        let commands = regex!(r"iperf([23]?)(?:\.exe)? (-[^;|&>`#]*)").captures_iter(line);
        let mut clients = commands
            .filter(|found| regex!(r"(?:^| )(?:-[a-zA-Z46]*c|--client)").is_match(&found[2]));
        let client = clients.next()?;
        let tool = if &client[1] == "3" { Tool::Iperf3 } else { Tool::Iperf2 };
        let asked = shlex::split(&client[2]).and_then(|words| parse(tool, words));
        let repeats = regex!(r"\bdo\b").is_match(line) && clients.next().is_none();
        Some(Self { tool, asked, repeats })
    }
}

fn parse(tool: Tool, words: Vec<String>) -> Option<Asked> {
    let mut asked = Asked { seconds: Some(DEFAULT_SECONDS.into()), ..Asked::default() };
    let mut udp = false;
    let mut rate_given = false;
    let mut parser = lexopt::Parser::from_args(words);
    while let Some(argument) = parser.next().ok()? {
        let flag = match argument {
            Short(letter) => format!("-{letter}"),
            Long(name) => format!("--{name}"),
            Value(_) => continue,
        };
        let mut value = || parser.value().ok()?.into_string().ok();
        match flag.as_str() {
            "-u" | "--udp" => udp = true,
            "-l" | "--len" | "--length" => asked.length = Some(scaled(&value()?, 1024.0)? as u32),
            "-t" | "--time" => asked.seconds = positive(scaled(&value()?, 1.0)?),
            "-O" | "--omit" => asked.omit_seconds = positive(scaled(&value()?, 1.0)?),
            "-P" | "--parallel" => asked.streams = Some(value()?.parse().ok()?),
            "-b" | "--bitrate" | "--bandwidth" => {
                read_rate(tool, &value()?, &mut asked)?;
                rate_given = true;
            }
            "-R" | "--reverse" => asked.reverse = true,
            "--gsro" => asked.offloaded = true,
            "-n" | "--bytes" | "--num" | "-k" | "--blockcount" => {
                asked.seconds = None;
                asked.flags.push(format!("{flag} {}", value()?));
            }
            // These flags are visible in the output, or change only its format.
            "-c" | "--client" | "-p" | "--port" | "-i" | "--interval" | "-f" | "--format"
            | "-T" | "--title" | "--logfile" | "-B" | "--bind" | "--cport" => drop(value()?),
            flag if IGNORED_SWITCHES.split(' ').any(|known| known == flag) => {}
            "--timestamps" => drop(parser.optional_value()),
            _ => {
                let values = parser.values().into_iter().flatten();
                let words = values.map(|word| word.to_string_lossy().into_owned());
                asked.flags.push([flag].into_iter().chain(words).join(" "));
            }
        }
    }
    if udp && !rate_given {
        asked.stream_bitrate = Some(DEFAULT_UDP_BITRATE.into());
    }
    asked.flags.sort();
    Some(asked)
}

fn read_rate(tool: Tool, text: &str, asked: &mut Asked) -> Option<()> {
    let (rate, burst) = text.split_once('/').unwrap_or((text, ""));
    if !burst.is_empty() {
        asked.burst = Some(burst.parse().ok()?);
    }
    let number = rate.strip_suffix("pps").unwrap_or(rate);
    // In iperf2, 1m is a million and 1M is 2^20.
    let is_binary = tool == Tool::Iperf2 && number.ends_with(char::is_uppercase);
    let field = if number == rate { &mut asked.stream_bitrate } else { &mut asked.stream_pps };
    *field = positive(scaled(number, if is_binary { 1024.0 } else { 1000.0 })?);
    Some(())
}

pub fn positive(value: f64) -> Option<f64> {
    (value > 0.0).then_some(value)
}

/// A number with an optional K, M, G or T, each `step` times the one before.
pub fn scaled(text: &str, step: f64) -> Option<f64> {
    let found = regex!(r"(?i)^(\d{1,15}(?:\.\d+)?) ?([kmgt]?)$").captures(text)?;
    let power = ["", "k", "m", "g", "t"].iter().position(|p| p.eq_ignore_ascii_case(&found[2]))?;
    Some(found[1].parse::<f64>().ok()? * step.powi(power as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_says_what_was_asked() {
        let plain = || Asked { seconds: Some(10.0), ..Asked::default() };
        let rate = |bits| Asked { stream_bitrate: bits, ..plain() };
        let flags = |flags: &[&str]| flags.iter().map(ToString::to_string).collect();
        for (line, expected) in [
            ("$ iperf3 -c h -i 1 -J --timestamps=%T --forceflush | tee log", plain()),
            ("iperf3 -uc h", rate(Some(1_048_576.0))),
            ("iperf3 -u -c h -b 0", rate(None)),
            ("iperf3 -c h -b 2M/8", Asked { burst: Some(8), ..rate(Some(2e6)) }),
            ("iperf -c h -b 2M", rate(Some(2_097_152.0))),
            ("iperf -c h -b 2m", rate(Some(2e6))),
            ("iperf -c h -b 5kpps", Asked { stream_pps: Some(5e3), ..plain() }),
            ("iperf3 -c h -l1K -P 4", Asked { length: Some(1024), streams: Some(4), ..plain() }),
            ("iperf3 -c h -R -O 2", Asked { reverse: true, omit_seconds: Some(2.0), ..plain() }),
            ("iperf3 -s -D; iperf3 --client=h --time=3", Asked { seconds: Some(3.0), ..plain() }),
            ("iperf3 -c h -w 4M -Z", Asked { flags: flags(&["-Z", "-w 4M"]), ..plain() }),
            ("iperf3 -c h -n 1G", Asked { flags: flags(&["-n 1G"]), ..Asked::default() }),
        ] {
            assert_eq!(Invocation::find(line).unwrap().asked, Some(expected), "{line}");
        }
    }

    /// The tool, whether its values can be read, and whether it applies to several runs.
    #[test]
    fn only_a_client_is_an_invocation() {
        for (line, expected) in [
            ("iperf3 -s", None),
            ("we used iperf3 for this", None),
            ("iperf.exe -c h", Some((Tool::Iperf2, true, false))),
            ("for n in 1 2; do iperf3 -c h; done", Some((Tool::Iperf3, true, true))),
            ("for n in 1 2; do iperf3 -c h -l $n; done", Some((Tool::Iperf3, false, true))),
            ("for n in 1 2; do iperf3 -c a; iperf3 -c b; done", Some((Tool::Iperf3, true, false))),
        ] {
            let found = Invocation::find(line);
            let found = found.map(|found| (found.tool, found.asked.is_some(), found.repeats));
            assert_eq!(found, expected, "{line}");
        }
    }
}
