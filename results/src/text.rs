//! Matching, joining and escaping of text.

use std::fmt::Display;

use itertools::Itertools;

/// Compiles a literal pattern once, on first use.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new($pattern).expect("the pattern is a valid literal")
        });
        &*REGEX
    }};
}
pub(crate) use regex;

pub fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Joins the parts that are present.
pub fn join_some(parts: impl IntoIterator<Item = Option<impl Display>>, between: &str) -> String {
    parts.into_iter().flatten().join(between)
}

/// `value` after `prefix`, or nothing if there is no value.
pub fn prefixed(prefix: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!("{prefix}{value}")).unwrap_or_default()
}

/// Escapes the characters that a terminal would act on: control characters, which start escape
/// codes and forge lines, and bidirectional overrides.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A heading as a link's target or a file's name, as GitHub makes it.
pub fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_obeys_is_changed() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(printable("東京 \"é\" <b>"), "東京 \"é\" <b>");
    }
}
