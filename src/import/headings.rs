//! Naming systems after the headings and `uname` output between runs.

use super::pattern::regex;
use crate::record::System;

/// Longer lines are prose.
const MAX_WORDS: usize = 8;

#[derive(Default)]
pub struct Headings {
    heading: Option<String>,
    kernel: Option<String>,
    /// Whether the heading, and the kernel, were read since the last run.
    fresh_heading: bool,
    fresh_kernel: bool,
    /// The lines after a prompt are a command's output, up to the next blank one.
    in_output: bool,
    after_uname: bool,
}

impl Headings {
    /// Reads a line that belongs to no run.
    pub fn read(&mut self, line: &str) {
        let after_uname = std::mem::take(&mut self.after_uname);
        if line.is_empty() {
            self.in_output = false;
            self.after_uname = after_uname;
        } else if let Some(kernel) = kernel_release(line, after_uname) {
            self.set_kernel(kernel);
        } else if let Some(marked) = regex!(r"^(?:##+ (.+)|# ([A-Z].*))$").captures(line) {
            self.set_heading(marked.get(1).or(marked.get(2)).map_or(line, |text| text.as_str()));
        } else if is_prompt(line) {
            self.in_output = true;
            self.after_uname = line.contains("uname");
        } else if !self.in_output && is_heading(line) {
            self.set_heading(line);
        }
    }

    fn set_heading(&mut self, text: &str) {
        self.heading =
            Some(text.trim_matches(['*', '#', ':', ' ']).replace("==", "").trim().into());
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

    /// The system of the run that starts now. Its label is empty if nothing named it.
    pub fn system(&mut self) -> System {
        self.fresh_heading = false;
        self.fresh_kernel = false;
        self.in_output = false;
        let label = self.heading.clone().or(self.kernel.clone()).unwrap_or_default();
        System { label, kernel: self.kernel.clone(), ..System::default() }
    }
}

/// The release in the output of `uname -r` or `uname -a`.
pub fn kernel_release(line: &str, after_uname: bool) -> Option<&str> {
    if let Some(all) = regex!(r"^Linux \S+ (\d+\.\d+\S*) #").captures(line) {
        return Some(all.get(1)?.as_str());
    }
    let is_release = regex!(r"^\d\.\d+\.\d+(?:(?:\.\d+)?[-+_]\S*)?$").is_match(line)
        || (after_uname && regex!(r"^\d+\.\d+\S*$").is_match(line));
    is_release.then_some(line)
}

/// `$ `, `user@host:~# `, `[user@host ~]$ `, `host:~ # ` or `PS C:\> `, or a bare `uname`.
fn is_prompt(line: &str) -> bool {
    regex!(r"^(?:[$#%❯➜]|\S*[@:~]\S*(?: \S+)? ?[$#%>]|\S+[$#]|PS .*>|uname)(?: |$)").is_match(line)
}

fn is_heading(line: &str) -> bool {
    let words = line.split(' ').count();
    let is_sentence = line.ends_with(['.', ',', '!', '?']) || (line.ends_with(':') && words > 3);
    let is_markup = line.starts_with(['`', '~', '[', '<', '^', '/']);
    words <= MAX_WORDS && !is_sentence && !is_markup && line.contains(char::is_alphanumeric)
}
