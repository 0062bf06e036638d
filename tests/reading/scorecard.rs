//! The scorecard's columns, what it ranks, and the page around it.

use std::fs;

use serde_json::{Value, json};

use crate::answering::{THREE, desk, fixture};
use crate::support::{Desk, assert_says, column, log, result, steady, with_runs};

fn saved(name: &str) -> Value {
    serde_json::from_slice(&fixture(name)).unwrap()
}

fn page(desk: &Desk, arguments: &str) -> String {
    desk.text(&format!("report {arguments} --html page.html"));
    fs::read_to_string(desk.path("page.html")).unwrap()
}

/// The widths of the bars in `html`, in percent.
fn widths(html: &str) -> Vec<f64> {
    let styles = html.split("class=\"bar").skip(1).filter_map(|rest| rest.split_once("width:"));
    styles.map(|(_, rest)| rest.split('%').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn each_figure_is_the_runs_own_and_says_its_flows() {
    let (small, row) = (saved("small.json"), &desk().json("report small.json")["scorecard"][0]);
    for (key, limit, flows) in [
        ("peak_pps", "pps", 128),
        ("flow_pps", "flow_pps", 1),
        ("bits_per_second", "bits_per_second", 128),
    ] {
        assert_eq!(row[key]["value"], small["limits"][limit]["value"]);
        assert_eq!(row[key]["flows"], flows);
    }
    let runs = small["runs"].as_array().unwrap();
    let rtt = runs.iter().find(|run| run["test"] == "rtt").unwrap();
    assert_eq!(row["p50_ns"]["value"].as_f64().map(f64::round), rtt["latency"]["p50_ns"].as_f64());
    let trials = runs.iter().filter_map(|run| run["limit"]["trials"].as_array()).flatten();
    let seconds: f64 = trials.map(|trial| trial["seconds"].as_f64().unwrap()).sum();
    assert!((row["limits_seconds"].as_f64().unwrap() - seconds).abs() < 1e-6);
    assert!(row["reverse_pps"].is_null() && row["pps_per_price"].is_null());
}

#[test]
fn a_hosts_limit_is_one_figure_everywhere() {
    // One flow delivered more than the host's own floods did.
    let raised = with_runs(saved("large.json"), |_, run| {
        if run["parameters"]["limit"] == "flow_pps" {
            (run["limit"]["value"], run["metric"]["value"]) = (2e6.into(), 2e6.into());
        }
    });
    let report = Desk::new().save("a.json", &raised).text("report a.json");
    assert_says(&report, "no cap on the host up to 2.000 Mpps");
    assert!(!report.contains("1.372"), "{report}");
    assert_says(&report, "1 flow 1 flow 1 flow 128 flows");
    let both = desk().save("a.json", &raised).json("report small.json a.json");
    assert_eq!(both["scorecard"][0]["peak_pps"]["best"], true);
}

#[test]
fn a_single_p99_is_best_only_by_a_factor_of_five() {
    let is_best = |factor: u64| {
        let desk = Desk::new();
        for (name, ns) in [("a.json", 100_000), ("b.json", 100_000 * factor)] {
            let side = with_runs(saved("small.json"), |_, run| {
                run.get_mut("latency").into_iter().for_each(|all| all["p99_ns"] = ns.into());
            });
            desk.save(name, &side);
        }
        desk.json("report a=a.json b=b.json")["scorecard"][0]["p99_ns"]["best"].take()
    };
    assert_eq!([4, 6].map(is_best), [false, true]);
}

#[test]
fn a_load_is_no_peak_and_the_latency_under_it_is_left_out() {
    let row = &Desk::new().save("a.json", &saved("../results-1/rtt.json")).json("report a.json");
    let row = row["scorecard"][0].as_object().unwrap();
    assert!(row.contains_key("system"));
    assert!(!row.contains_key("peak_pps") && !row.contains_key("p99_ns"), "{row:?}");
}

#[test]
fn a_curve_ends_at_the_load_that_was_really_offered() {
    let short = with_runs(result(&[1e4, 4e4]), |index, run| {
        run["parameters"]["pps"] = [1e4, 1e5][index].into();
        run["sender"] = json!({ "system": 0, "packets": ([10_000, 40_000][index]), "seconds": 1 });
    });
    let html = page(Desk::new().save("a.json", &short), "a.json");
    assert!(html.contains(">40k<") && !html.contains(">100k<"), "{html}");
}

#[test]
fn prices_give_packets_and_bits_for_the_money() {
    let desk = desk();
    let prices = format!("report {THREE} --price small=0.01 --price medium=0.25");
    let rows = &desk.json(&prices)["scorecard"];
    assert_eq!(column(rows, "/price"), json!([null, 0.25, 0.01]));
    let value = |key: &str| rows[2][key]["value"].as_f64().unwrap();
    assert_eq!(value("pps_per_price"), value("peak_pps") / 0.01);
    assert_eq!(value("bits_per_price"), value("bits_per_second") / 0.01);
    assert_eq!(column(rows, "/pps_per_price/best"), json!([null, false, true]));

    let csv = desk.text(&format!("{prices} --scorecard --csv"));
    let cells = |line: usize| Vec::from_iter(csv.lines().nth(line).unwrap().split(','));
    let at = cells(0).iter().position(|name| *name == "pps_per_price").unwrap();
    assert_eq!((csv.lines().count(), cells(3)[0]), (4, "small"));
    assert_eq!(cells(3)[at].parse::<f64>().unwrap(), value("pps_per_price"));
    let markdown = desk.text(&format!("{prices} --scorecard --markdown"));
    assert_eq!(
        Vec::from_iter(markdown.lines().filter(|line| line.starts_with('#'))),
        ["### Systems", "### Scorecard"]
    );

    for (price, words) in [
        ("tiny=1", "name one of large, medium, small"),
        ("small=1 --price small=2", "given twice"),
        ("small", "NAME=AMOUNT"),
        ("small=$1", "no currency"),
        ("small=0,5", "with a point"),
        ("small=0", "above 0"),
        ("small=nan", "above 0"),
    ] {
        let refused = desk.run(&format!("report {THREE} --price {price}"));
        assert_eq!((refused.status, refused.stdout.as_str()), (2, ""));
        assert_says(&refused.stderr, words);
    }
}

#[test]
fn only_like_is_ranked_with_like() {
    let desk = desk();
    desk.write("loopback.json", fixture("loopback.json"))
        .write("lo.txt", log("iperf-3.9-client.txt"));
    let report = desk.text("report iperf3=lo.txt ours=loopback.json --scorecard");
    assert_says(&report, "Not ranked by peak pps, as the tests differ:");
    assert!(
        !report.contains('*')
            && widths(&page(&desk, "lo.txt loopback.json --scorecard")).is_empty()
    );

    // The most throttled has the cheapest packets, as most are dropped early.
    let report = desk.text(&format!("report {THREE} --scorecard"));
    assert_says(
        &report,
        "Not ranked by pps per core or cost per packet, as lost packets may cost less",
    );
}

#[test]
fn a_longer_bar_is_better_and_lost_packets_add_nothing_to_it() {
    let desk = desk();
    let html = page(&desk, THREE);
    let cells = html.split("<td").filter(|cell| cell.contains("data-name=\"p99 latency"));
    assert_eq!(Vec::from_iter(cells.flat_map(widths)), [100.0, 57.61, 11.44]);

    let lossy = with_runs(result(&[1e5]), |_, run| {
        run["sender"] = json!({ "system": 0, "engine": "mmsg", "packets": 900_000, "pps": 9e5 });
        run["receiver"] = json!({ "system": 0, "packets": 100_000, "lost": 800_000 });
    });
    desk.save("lossy.json", &lossy).save("clean.json", &result(&[2e5]));
    let html = page(&desk, "lossy.json clean.json");
    assert_eq!(widths(html.split("<h2>udp").nth(1).unwrap()), [100.0, 50.0]);
}

#[test]
fn times_and_costs_are_dots_or_shares_and_never_a_longer_bar() {
    let desk = desk();
    for name in ["kernels", "mitigations", "rtt"] {
        fs::write(desk.path("in.json"), fixture(&format!("../results-1/{name}.json"))).unwrap();
        let html = page(&desk, "in.json");
        let sections = html.split("<section").filter(|part| part.contains("Further left"));
        let sections = Vec::from_iter(sections);
        assert!(sections.iter().any(|section| section.contains("class=\"dot")), "{name}");
        for row in sections.iter().flat_map(|section| section.split("class=\"track")) {
            let length: f64 = widths(row).iter().sum();
            assert!([0.0, 100.0].contains(&length.round()), "{name}: {row}");
        }
    }
}

#[test]
fn the_page_leads_with_the_limits_keeps_one_order_and_folds_the_rest() {
    let html = page(&desk(), THREE);
    let (open, folded) = html.split_once("<details><summary><h2>").unwrap();
    let headings = open.split("<h2>").skip(1).map(|rest| rest.split('<').next().unwrap());
    assert_eq!(Vec::from_iter(headings), ["Systems", "Scorecard", "Warnings", "Limits"]);
    assert_eq!(folded.matches("<h2>").count(), folded.matches("<summary><h2>").count());

    let names =
        html.split("<span class=\"name\">").skip(1).map(|rest| rest.split('<').next().unwrap());
    let names = Vec::from_iter(names);
    assert!(names.len() > 30 && names.chunks(3).all(|group| group == ["large", "medium", "small"]));

    let text = desk().text(&format!("report {THREE} sweep.json --markdown")).replace('\\', "");
    for key in ["_seconds", "max_loss", "_ns", "settings.", "cpu.", "nic.", "peer."] {
        assert!(
            text.split("### Notes")
                .next()
                .unwrap()
                .lines()
                .all(|line| !line.contains(key) || !line.starts_with('|')),
            "{key}"
        );
    }
}

#[test]
fn a_stall_shows_in_the_timeline() {
    let stalled = with_runs(result(&[1e5]), |_, run| {
        let spans = (0..9).map(|second| (second, 1)).chain([(9, 3)]);
        let interval = |(start, seconds)| json!({ "start_seconds": start, "seconds": seconds, "received": 90_000 });
        run["intervals"] = spans.map(interval).collect();
    });
    assert_says(&page(Desk::new().save("a.json", &stalled), "a.json"), "30.00 kpps to 90.00 kpps");
}

#[test]
fn each_engine_that_auto_took_is_named() {
    let noted = with_runs(result(&steady(1e5)), |index, run| {
        let engine = if index < 5 { "xdp-copy" } else { "mmsg" };
        let message = format!("sender: auto chose {engine}. Not xdp-zerocopy: repeat {index}.");
        run["notes"] = json!([{ "code": "engine-fallback", "message": message }]);
    });
    let report = Desk::new().save("a.json", &noted).text("report a.json");
    assert_eq!(["chose xdp-copy", "chose mmsg"].map(|words| report.matches(words).count()), [1, 1]);
}

#[test]
fn what_af_xdp_avoids_is_in_the_open_in_every_format() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/results-1/mitigations.json");
    let mut costs: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    costs["mitigation_costs"][0]["status"] = "measured".into();
    costs["mitigation_costs"][0]["avoided_by_af_xdp"] = 0.93.into();
    let desk = Desk::new();
    let html = page(desk.save("costs.json", &costs), "costs.json");
    let open = html.split("<details>").next().unwrap().into();
    for text in [open, desk.text("report costs.json"), desk.text("report costs.json --markdown")] {
        assert_says(&text.replace('\\', ""), "AF_XDP avoids 93% of the cost");
    }
}
