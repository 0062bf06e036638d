//! `kernels --instructions`, on changes whose answers are known.

use serde_json::Value;

use crate::bed::{Linux, on_this_host, xdpbench};

#[test]
fn the_instructions_of_hardened_usercopy_are_found_in_its_functions() {
    assert_within_intervals(check_hardened_usercopy);
}

/// Returns the changes of the other functions.
fn check_hardened_usercopy() -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let result = folder.path().join("result.json");
    let kernel = Linux::V6_12.folder();
    let flags = "--instructions --profile --repeat 1 --path lo --engine send --tag build=7";
    let sides = "--cmdline hardened_usercopy=off --cmdline hardened_usercopy=on";
    let saved = on_this_host(&format!(
        "kernels {} {flags} {sides} -o {}",
        kernel.display(),
        result.display()
    ));
    assert_eq!(saved["systems"][1]["tags"]["build"], "7");
    let groups = saved["runs"][0]["profile"]["groups"].as_array().unwrap();
    let own = groups.iter().find(|group| group["name"] == "user").unwrap();
    assert!(own["instructions_per_packet"].as_f64().unwrap() > 50.0, "{own}");

    let found = &on_this_host(&format!("compare {}", result.display()))["comparisons"][0];
    let whole = found["new"]["value"].as_f64().unwrap() - found["base"]["value"].as_f64().unwrap();
    let change = |delta: &Value| delta["change_instructions_per_packet"].as_f64().unwrap();
    let functions = found["profile"]["functions"].as_array().unwrap();
    let is_check = |name: &Value| {
        let name = name.as_str().unwrap();
        name.contains("check_") || name.contains("virt_addr_valid") || name.contains("vmalloc_addr")
    };
    let checks = Vec::from_iter(functions.iter().filter(|delta| is_check(&delta["name"])));
    let share = checks.iter().copied().map(change).sum::<f64>() / whole;
    assert!(whole > 50.0 && (0.6..1.4).contains(&share), "{share} of {whole} in {checks:?}");
    assert!(checks[0]["interval"][0].as_f64().unwrap() > 0.0, "{}", checks[0]);
    assert!(checks[0]["callers"].as_array().is_some_and(|callers| callers.len() == 3));
    assert!((functions.iter().map(change).sum::<f64>() / whole - 1.0).abs() < 0.01);

    functions.iter().filter(|delta| !is_check(&delta["name"])).cloned().collect()
}

/// One sampling period that is nearly in step with the loop moves many neighbouring functions at
/// once, so a boot's misses are not independent. A period that locks would spoil every boot.
fn assert_within_intervals(measure_untouched: fn() -> Vec<Value>) {
    let boot = || check_intervals(&measure_untouched());
    boot().or_else(|first| boot().map_err(|second| [first, second])).unwrap();
}

/// Of independent 95% intervals, so many would miss 0 once in 500 times.
fn check_intervals(untouched: &[Value]) -> Result<(), String> {
    let number = |delta: &Value, pointer| delta.pointer(pointer).unwrap().as_f64().unwrap();
    let large = Vec::from_iter(untouched.iter().filter(|delta| {
        number(delta, "/base_instructions_per_packet")
            + number(delta, "/new_instructions_per_packet")
            > 20.0
    }));
    let misses =
        |delta: &&&Value| number(delta, "/interval/0") * number(delta, "/interval/1") > 0.0;
    let outside = Vec::from_iter(large.iter().filter(misses).map(|delta| &delta["name"]));
    let expected = 0.05 * large.len() as f64;
    let most = expected + 3.0 * expected.sqrt();
    assert!(large.len() > 80, "{}", large.len());
    (outside.len() as f64 <= most).then_some(()).ok_or(format!("{outside:?} of {}", large.len()))
}

#[test]
fn a_longer_payload_changes_only_the_functions_that_copy_it() {
    assert_within_intervals(check_longer_payload);
}

/// Returns the changes of the other functions.
fn check_longer_payload() -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let files = ["16", "1400"].map(|length| folder.path().join(length).display().to_string());
    let flags = "--instructions --profile --repeat 1 --path lo --engine send -l 16,1400";
    let both = on_this_host(&format!("kernels {} {flags}", Linux::V6_12.folder().display()));
    for (index, file) in files.iter().enumerate() {
        let mut one = both.clone();
        one["runs"] = Value::Array(vec![both["runs"][index].clone()]);
        std::fs::write(file, one.to_string()).unwrap();
    }
    let found = on_this_host(&format!("compare {} --ignore length", files.join(" ")));
    let functions = found["comparisons"][0]["profile"]["functions"].as_array().unwrap();
    let moves_bytes = |delta: &&Value| {
        let name = delta["name"].as_str().unwrap();
        ["copy", "movs", "memset", "csum", "alloc", "free", "slab"]
            .iter()
            .any(|part| name.contains(part))
    };
    assert!(moves_bytes(&&functions[0]), "{}", functions[0]);
    functions.iter().filter(|delta| !moves_bytes(delta)).cloned().collect()
}

#[test]
fn counts_repeat_from_boot_to_boot_and_rise_with_the_work_of_forwarding() {
    let count = |paths: &str| {
        let kernel = Linux::V6_12.folder();
        let flags = format!("--instructions --repeat 1 --engine xdp-copy --path {paths}");
        let result = on_this_host(&format!("kernels {} {flags}", kernel.display()));
        let counts = result["runs"].as_array().unwrap().iter().map(|run| {
            assert_eq!(run["metric"]["name"], "instructions_per_packet");
            run["metric"]["value"].as_f64().unwrap()
        });
        Vec::from_iter(counts)
    };
    let counts = [count("veth,route"), count("veth,bridge,xdp-redirect")].concat();
    let [veth, route, again, bridge, redirect] = counts[..] else { panic!("{counts:?}") };
    assert!((again / veth - 1.0).abs() < 0.01, "{counts:?}");
    assert!(1000.0 < veth && veth < redirect && redirect < route.min(bridge), "{counts:?}");
}

/// Linux 6.13 finds a connected UDP socket by a hash of both addresses, and 6.12 tries each on the port.
#[test]
fn the_standard_set_finds_the_hash_of_connected_sockets_and_its_answer_fits_a_screen() {
    let folder = tempfile::tempdir().unwrap();
    let result = folder.path().join("result.json");
    let [old, new] = [Linux::V6_12, Linux::V7].map(|linux| linux.folder().display().to_string());
    let mut command =
        xdpbench(&format!("kernels {old} {new} --standard --repeat 1 -o {}", result.display()));
    let output = command.env("COLUMNS", "80").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let screen = Vec::from_iter(text.lines().rev().take(23));
    assert!(screen.iter().any(|line| line.starts_with("udp, instructions per packet")), "{text}");
    assert!(screen.iter().all(|line| line.chars().count() <= 80), "{text}");

    let compared = on_this_host(&format!("compare {}", result.display()));
    let all = compared["comparisons"].as_array().unwrap();
    assert_eq!(all.len(), 8, "{text}");
    let ratio = |found: &Value| found["ratio"].as_f64().unwrap();
    let (sockets, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|found| found["parameters"]["sockets"] == 500);
    assert!(ratio(sockets[0]) < 0.5 && others.iter().all(|found| ratio(found) > 0.5), "{text}");
    let largest = sockets[0]["profile"]["functions"][0]["name"].as_str().unwrap();
    assert!(largest.contains("udp4_lib_lookup2") || largest.contains("compute_score"), "{largest}");

    // The commands of the setups have taken effect.
    let has = |setup: &str, function: &str| {
        let found = all.iter().find(|found| found["parameters"]["setup"] == setup).unwrap();
        found["profile"]["functions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|delta| delta["name"] == function)
    };
    assert!(has("conntrack", "nf_conntrack_in") && has("fq_codel", "sch_direct_xmit"));
}
