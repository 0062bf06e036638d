//! `cargo xtask casebook [CASE...]`: whether `kernels --standard` finds known changes between Debian's
//! kernels. It keeps each kernel's result in target/casebook, until the binary changes.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell;

struct Case {
    name: &'static str,
    /// Each is a kernel's folder, and any boot flags after a space.
    sides: [&'static str; 2],
    /// The values of [`KEYS`] that the workload has.
    workload: &'static str,
    /// The end whose count the change moves, if that is not the whole.
    end: Option<&'static str>,
    rises: bool,
    /// Parts of names, one of which must be among the three functions that changed most.
    functions: &'static [&'static str],
}

const KEYS: [&str; 6] = ["path", "engine", "sockets", "setup", "two_cpus", "overload"];
/// An end's count has no interval, so it has to move by far more than boots differ.
const LEAST_SHARE_OF_END: f64 = 0.05;

const CASES: [Case; 5] = [
    Case {
        name: "deferred-free-lists",
        sides: ["6.17.13", "6.18.5"],
        workload: "lo send",
        end: None,
        rises: true,
        functions: &["_find_next_bit", "skb_defer_free_flush"],
    },
    Case {
        name: "udp-4-tuple-hash",
        sides: ["6.12", "6.16.3"],
        workload: "lo send 500",
        end: None,
        rises: false,
        functions: &["udp4_lib_lookup2", "compute_score"],
    },
    Case {
        name: "ksoftirqd",
        sides: ["6.1", "6.12"],
        workload: "veth gso overload",
        end: None,
        rises: true,
        functions: &[],
    },
    Case {
        name: "udp-deferred-free",
        sides: ["6.17.13", "6.18.5"],
        workload: "lo send two_cpus",
        end: Some("receiver"),
        rises: false,
        functions: &[],
    },
    Case {
        name: "hardened-usercopy",
        sides: ["6.17.13 hardened_usercopy=off", "6.17.13"],
        workload: "lo send",
        end: None,
        rises: true,
        functions: &["check_object_size", "check_heap_object", "virt_addr_valid"],
    },
];

pub fn run(names: &[&str]) -> Result<()> {
    let all = CASES.each_ref().map(|case| case.name);
    ensure!(names.iter().all(|name| all.contains(name)), "the cases are {}", all.join(", "));
    let cases =
        Vec::from_iter(CASES.iter().filter(|case| names.is_empty() || names.contains(&case.name)));
    shell::set_up("casebook")?;
    shell::run(shell::cargo().args(["build", "--locked", "--release", "--bin=xdpbench"]))?;
    fs::create_dir_all(shell::root().join("target/casebook"))?;

    // Two at a time, as the last of a kernel's boots would leave the other cores idle.
    let sides = Vec::from_iter(BTreeSet::from_iter(cases.iter().flat_map(|case| case.sides)));
    for pair in sides.chunks(2) {
        thread::scope(|scope| {
            let threads = Vec::from_iter(pair.iter().map(|side| scope.spawn(|| measure(side))));
            threads.into_iter().try_for_each(|thread| thread.join().ok().context("a panic")?)
        })?;
    }

    let mut out = io::stdout();
    writeln!(
        out,
        "| Case | Kernels | Workload | Instructions | Largest changes | Found |\n|---|---|---|---|---|---|"
    )?;
    let mut missed = Vec::new();
    for case in cases {
        let (row, is_found) = judge(case)?;
        writeln!(
            out,
            "| {} | {} | {} | {row} | {} |",
            case.name,
            case.sides.join(" to "),
            case.workload,
            if is_found { "yes" } else { "no" }
        )?;
        missed.extend((!is_found).then_some(case.name));
    }
    ensure!(missed.is_empty(), "not found: {}", missed.join(", "));
    Ok(())
}

fn xdpbench() -> std::process::Command {
    shell::command(shell::root().join("target/release/xdpbench"))
}

fn result_of(side: &str) -> PathBuf {
    shell::root().join(format!("target/casebook/{side}.json"))
}

fn measure(side: &str) -> Result<()> {
    let modified = |file: &Path| file.metadata().and_then(|metadata| metadata.modified()).ok();
    if modified(&result_of(side)) > modified(xdpbench().get_program().as_ref()) {
        return Ok(());
    }
    let home = env::home_dir().map(|home| home.join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or(home)
        .context("no home folder")?
        .join("xdpbench");
    let (kernel, flags) = side.split_once(' ').unwrap_or((side, ""));
    let mut command = xdpbench();
    command.env("XDPBENCH_QEMU", cache.join("qemu/qemu-system-x86_64"));
    command.arg("kernels").arg(cache.join("kernels").join(kernel));
    // A run that fails saves what it has, which must not pass for a result.
    let partial = result_of(&format!("{side} partial"));
    shell::output(command.args(["--standard", "--cmdline", flags, "-o"]).arg(&partial))?;
    Ok(fs::rename(partial, result_of(side))?)
}

fn is_of(case: &Case, run: &Value) -> bool {
    let word = |key: &str| match &run["parameters"][key] {
        Value::Null => None,
        Value::Bool(_) => Some(key.to_owned()),
        other => Some(other.to_string().replace('"', "")),
    };
    Vec::from_iter(KEYS.into_iter().filter_map(word)).join(" ") == case.workload
}

fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

fn count_of_end(case: &Case, file: &Path, end: &str) -> Result<f64> {
    let result: Value = fs::read_to_string(file)?.parse()?;
    let run = items(&result, "/runs").find(|run| is_of(case, run));
    run.and_then(|run| run[end]["cost"]["instructions_per_packet"].as_f64())
        .context("an end has no count")
}

/// The cells for the count and the functions, and whether they show the change.
fn judge(case: &Case) -> Result<(String, bool)> {
    let files = case.sides.map(result_of);
    let compared: Value =
        shell::output(xdpbench().args(["compare", "--json"]).args(&files))?.parse()?;
    let found = items(&compared, "/comparisons").find(|found| is_of(case, found));
    let found = found.with_context(|| format!("{} has no figures", case.name))?;
    let [base, new] = match case.end {
        Some(end) => [count_of_end(case, &files[0], end)?, count_of_end(case, &files[1], end)?],
        None => ["base", "new"].map(|side| found[side]["value"].as_f64().unwrap_or(f64::NAN)),
    };
    let change = new / base - 1.0;
    let has_moved = match case.end {
        Some(_) => change.abs() > LEAST_SHARE_OF_END && (change > 0.0) == case.rises,
        None => found["verdict"] == if case.rises { "slower" } else { "faster" },
    };

    let top = items(found, "/profile/functions").take(3);
    let top = Vec::from_iter(top.filter_map(|delta| {
        delta["name"].as_str().zip(delta["change_instructions_per_packet"].as_f64())
    }));
    let is_right = |&(name, change): &(&str, f64)| {
        case.functions.iter().any(|part| name.contains(part)) && (change > 0.0) == case.rises
    };
    let has_function = case.functions.is_empty() || top.iter().any(is_right);
    let functions =
        Vec::from_iter(top.iter().map(|(name, change)| format!("`{name}` {change:+.0}")))
            .join(", ");
    let of_end = case.end.map(|end| format!(" at the {end}")).unwrap_or_default();
    Ok((
        format!("{base:.0} to {new:.0}{of_end}, {:+.1}% | {functions}", 100.0 * change),
        has_moved && has_function,
    ))
}
