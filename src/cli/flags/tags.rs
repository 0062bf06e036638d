//! `--tag`

use results::record::System;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Tags {
    /// Record this with the system, such as commit=3f2a1c9. Give it once for each key
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
}

fn tag(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(key, value)| !key.is_empty() && !value.is_empty());
    parts.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| {
        "write a key and a value, such as commit=3f2a1c9; neither may be empty".into()
    })
}

impl Tags {
    pub fn add_to<'a>(&self, systems: impl IntoIterator<Item = &'a mut System>) {
        systems.into_iter().for_each(|system| system.tags.extend(self.tags.clone()));
    }

    /// The same flags for another xdpbench.
    pub fn arguments(&self) -> impl Iterator<Item = String> {
        self.tags.iter().map(|(key, value)| format!("--tag={key}={value}"))
    }
}
