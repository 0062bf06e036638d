//! Naming systems after the headings and `uname` output between runs.

use std::collections::HashMap;

use crate::record::redact;
use crate::text::regex;

/// Longer lines are prose.
const MAX_WORDS: usize = 8;
/// Chinese, Japanese and Thai put no spaces between words, which have about this many letters.
const LETTERS_PER_UNSPACED_WORD: usize = 2;
const SENTENCE_ENDS: [char; 15] =
    ['.', ',', '!', '?', '…', '。', '．', '，', '、', '！', '？', '؟', '۔', '।', '։'];
const COLONS: [char; 2] = [':', '：'];

/// What the log says of a run's system.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Label {
    /// Empty if nothing named it.
    pub name: String,
    pub kernel: Option<String>,
}

struct Heading {
    text: String,
    /// It may be a short sentence, and so yields to a kernel release.
    may_be_prose: bool,
    is_marked: bool,
}

#[derive(Default)]
pub struct Headings {
    heading: Option<Heading>,
    kernel: Option<String>,
    /// Whether the heading, and the kernel, were read since the last run.
    fresh_heading: bool,
    fresh_kernel: bool,
    /// The heading that each kernel first took the place of.
    replaced: HashMap<String, String>,
    /// The lines after a prompt are a command's output, up to the next blank one.
    in_output: bool,
    after_uname: bool,
}

impl Headings {
    /// Reads a line that belongs to no run. One that `may_be_wrapped` from the last is no heading.
    pub fn read(&mut self, line: &str, may_be_wrapped: bool) {
        let after_uname = std::mem::take(&mut self.after_uname);
        if line.is_empty() {
            self.in_output = false;
            self.after_uname = after_uname;
        } else if let Some(kernel) = kernel_release(line, after_uname) {
            self.set_kernel(kernel);
            // The output of `uname -a` is long enough to be wrapped.
            self.in_output |= line.contains(" #");
        } else if regex!(r"^(?:##+ .|# [A-Z]|==+ ?\w|\*\*\w.*\*\*:?$)").is_match(line) {
            self.set_heading(line, true);
        } else if is_prompt(line) {
            self.in_output = true;
            self.after_uname = line.contains("uname");
        } else if !self.in_output && !may_be_wrapped {
            self.read_text(line);
        }
    }

    fn read_text(&mut self, line: &str) {
        if is_heading(line) {
            self.set_heading(line, false);
        } else if let Some(heading) = self.heading.as_mut().filter(|_| self.fresh_heading) {
            // A short line above a sentence may be a greeting.
            let has_number = has_digit(&heading.text);
            heading.may_be_prose |= is_sentence(line) && !heading.is_marked && !has_number;
        }
    }

    fn set_heading(&mut self, line: &str, is_marked: bool) {
        let text = line.trim_matches(['*', '#', ':', '：', '=', ' ']);
        let text = if regex!(r"(?:^| )(?:BOOT_IMAGE|root|rd\.\S+)=").is_match(text) {
            redact::cmdline(text)
        } else if has_credential(text) {
            return;
        } else {
            text.to_owned()
        };
        self.heading =
            Some(Heading { text, may_be_prose: !is_marked && !is_name(line), is_marked });
        self.fresh_heading = true;
        if !self.fresh_kernel {
            self.kernel = None;
        }
    }

    fn set_kernel(&mut self, kernel: &str) {
        let is_another = self.kernel.as_deref().is_some_and(|known| known != kernel);
        if is_another && !self.fresh_heading {
            self.heading = None;
        }
        self.kernel = Some(kernel.to_owned());
        self.fresh_kernel = true;
    }

    /// The label of the run that starts now.
    pub fn label(&mut self) -> Label {
        self.fresh_heading = false;
        self.fresh_kernel = false;
        self.in_output = false;
        let name = match (&self.heading, &self.kernel) {
            (Some(Heading { text, may_be_prose: true, .. }), Some(kernel)) => {
                // Runs of one kernel under different headings must not pass for repeats.
                let first = self.replaced.entry(kernel.clone()).or_insert_with(|| text.clone());
                if first == text { kernel.clone() } else { format!("{kernel} ({text})") }
            }
            (Some(heading), _) => heading.text.clone(),
            (None, kernel) => kernel.clone().unwrap_or_default(),
        };
        Label { name, kernel: self.kernel.clone() }
    }
}

/// The release in the output of `uname -r`, `uname -sr` or `uname -a`, or in /proc/version.
pub fn kernel_release(line: &str, after_uname: bool) -> Option<&str> {
    if line.contains("Linux ") {
        // iperf3 -V prints this line too, after any timestamp and title.
        let pattern = regex!(concat!(
            r"(?:^|[:\d] )Linux \S+ (\d+\.\d+\S*) (?:#|\()",
            r"|^Linux (\d+\.\d+\.\d+\S*)$"
        ));
        let found = pattern.captures(line)?;
        return Some(found.get(1).or(found.get(2))?.as_str());
    }
    let is_release = regex!(r"^\d\.\d+\.\d+(?:(?:\.\d+)?[-+_]\S*)?$").is_match(line)
        || (after_uname && regex!(r"^\d+\.\d+\S*$").is_match(line));
    is_release.then_some(line)
}

/// `$ `, `user@host:~# `, `[user@host ~]$ `, `host:~ # ` or `PS C:\> `, or a bare `uname`.
fn is_prompt(line: &str) -> bool {
    regex!(r"^(?:[$#%❯➜]|\S*[@:~]\S*(?: \S+)? ?[$#%>]|\S+[$#]|PS .*>|uname)(?: |$)").is_match(line)
}

/// As `export IPERF3_PASSWORD=…`, `Cookie: …` and a URL with a user have.
fn has_credential(line: &str) -> bool {
    regex!(r"(?i)(?:passw|secret|token|cookie|credential|[_.-]key)\w* ?[=:] ?\S|://\S+@")
        .is_match(line)
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

fn word_count(line: &str) -> usize {
    let is_unspaced = |c: &char| matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}');
    let words_in =
        |word: &str| word.chars().filter(is_unspaced).count() / LETTERS_PER_UNSPACED_WORD;
    let words = line.split(' ').filter(|word| word.contains(char::is_alphanumeric));
    words.map(|word| words_in(word).max(1)).sum()
}

fn is_sentence(line: &str) -> bool {
    let words = word_count(line);
    words > MAX_WORDS || line.ends_with(SENTENCE_ENDS) || (line.ends_with(COLONS) && words > 3)
}

fn is_heading(line: &str) -> bool {
    let is_markup = line.starts_with(['`', '~', '[', '<', '^', '/', '"', '{', '}']);
    !is_sentence(line)
        && !is_markup
        && line.contains(char::is_alphanumeric)
        && !regex!(r"\d:\d\d:\d\d").is_match(line)
}

/// Whether a heading is too terse for a sentence in any language, as `After`, `mitigations off`
/// and `Oracle Linux 7.5` are.
fn is_name(line: &str) -> bool {
    let is_title_word = |word: &str| {
        has_digit(word)
            || !word.starts_with(char::is_alphabetic)
            || word.starts_with(char::is_uppercase)
    };
    match word_count(line) {
        1 => true,
        _ if !line.is_ascii() || (line.ends_with(COLONS) && !has_digit(line)) => false,
        2 => true,
        _ => line.split(' ').all(is_title_word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each `RUN` among the lines starts a run.
    #[test]
    fn a_run_is_named_after_the_lines_above_it() {
        for (lines, expected) in [
            ("RUN", ""),
            ("Before:|RUN|RUN|## After the patch|RUN", "Before|Before|After the patch"),
            ("I ran it again, with this result.|RUN", ""),
            ("$ uname -r|6.1|RUN", "6.1"),
            ("$ cat notes|tuned|RUN", ""),
            ("$ cat notes||tuned|RUN", "tuned"),
            ("Old|5.10.0-8|RUN|6.1.0-9|RUN", "Old|6.1.0-9"),
            (
                "with the patch|6.1.0|RUN|without the patch|6.1.0|RUN",
                "6.1.0|6.1.0 (without the patch)",
            ),
            ("Hello|Here is what we measured.|6.1.0|RUN", "6.1.0"),
            ("Before|TOKEN=s3|RUN", "Before"),
            ("root=/dev/s3 pti=on|RUN", "root=<hidden> pti=on"),
        ] {
            let mut headings = Headings::default();
            let mut names = Vec::new();
            for line in lines.split('|') {
                match line {
                    "RUN" => names.push(headings.label().name),
                    _ => headings.read(line, false),
                }
            }
            assert_eq!(names.join("|"), expected, "{lines}");
        }
    }

    #[test]
    fn a_kernel_release_is_told_from_other_numbers() {
        for (line, expected) in [
            ("Linux host 6.1.0-18-amd64 #1 SMP x86_64", Some("6.1.0-18-amd64")),
            ("Linux version 5.15.0 (gcc 11.2)", Some("5.15.0")),
            ("Linux 6.8.0-rc1", Some("6.8.0-rc1")),
            ("4.14.35-1.el7", Some("4.14.35-1.el7")),
            ("Oracle Linux 7.5", None),
            ("10.0.0.1", None),
            ("6.1", None),
        ] {
            assert_eq!(kernel_release(line, false), expected, "{line}");
        }
    }
}
