//! Regular expressions that are compiled on first use.

/// Compiles a literal pattern once.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new($pattern).expect("the pattern is a valid literal")
        });
        &*REGEX
    }};
}
pub(super) use regex;
