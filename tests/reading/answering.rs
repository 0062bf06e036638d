//! The answer that a report leads with, and the main screens at 80 columns.
//!
//! The fixtures are real results on veth. `small` and `medium` were behind policers and shapers.

use std::fs;

use results::record::Document;
use results::report::page::{cases, limits};
use results::report::render::terminal;
use results::report::sections::Page;
use results::report::{layout, summary};
use serde_json::{Value, json};

use crate::support::{Desk, assert_says, column, invocations, result, steady, with_runs};

pub const THREE: &str = "small.json medium.json large.json";

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/fixtures/screens/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn desk() -> Desk {
    let desk = Desk::new();
    for name in THREE.split(' ').chain(["sweep.json"]) {
        desk.write(name, fixture(name));
    }
    desk
}

#[track_caller]
fn assert_screen(name: &str, text: &str) {
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    insta::assert_snapshot!(name, text);
}

#[test]
fn the_screens_of_measuring_commands_fit() {
    let saved =
        |name: &str| serde_json::from_slice::<Document>(&fixture(&format!("{name}.json"))).unwrap();
    let tx = saved("tx");
    assert_screen(
        "tx",
        &layout::wrap(
            &(summary::details(&tx.runs, &tx.systems, false) + &summary::headlines(&tx.runs)),
        ),
    );
    let text = |sections: Vec<_>| terminal::render(&Page::from_iter(sections));
    for name in ["loopback", "sweep", "small"] {
        let highest = layout::wrap(&cases::highest(&saved(name)));
        assert_screen(name, &(text(cases::sections(&saved(name), false)) + &highest));
    }
    assert_screen("limits", &text(limits::sections(&saved("small").limits.unwrap())));
}

#[test]
fn a_report_opens_with_its_systems_and_what_limited_each() {
    let report = desk().text(&format!("report {THREE}"));
    assert!(report.lines().all(|line| line.chars().count() <= 80), "{report}");
    let scorecard = desk().text(&format!("report {THREE} --scorecard"));
    assert!(report.starts_with(&scorecard));
    assert_screen("scorecard", &scorecard);

    let wide =
        desk().command(&format!("report {THREE}")).env("COLUMNS", "160").output().unwrap().stdout;
    let wide = String::from_utf8(wide).unwrap();
    let widest = wide.lines().map(|line| line.chars().count()).max().unwrap();
    assert!((81..=160).contains(&widest), "{wide}");
    assert!(wide.lines().count() < report.lines().count());
}

#[test]
fn a_cap_is_named_from_ordinary_runs_too() {
    let mut medium: Value = serde_json::from_slice(&fixture("medium.json")).unwrap();
    medium["runs"].as_array_mut().unwrap().retain(|run| run["test"] == "udp");
    let desk = Desk::new();
    let report = desk.save("medium.json", &medium).json("report medium.json --html page.html");
    assert_says(report["scorecard"][0]["limit"].as_str().unwrap(), "capped at about 2");
    let page = fs::read_to_string(desk.path("page.html")).unwrap();
    assert!(page.contains("% lost</small>"));
}

#[test]
fn the_best_is_marked_only_where_the_data_supports_it() {
    let marks = |first: Value, second: Value| {
        let desk = Desk::new();
        let report =
            desk.save("a.json", &first).save("b.json", &second).json("report a.json b.json");
        column(&report["scorecard"], "/peak_pps/best")
    };
    let none = json!([false, false]);
    let several = |rates: &[f64]| invocations(&result(rates));
    assert_eq!(marks(several(&steady(1.1e5)), several(&steady(1e5))), json!([true, false]));
    assert_eq!(marks(several(&steady(1.01e5)), several(&steady(1e5))), none);
    assert_eq!(marks(several(&[1e5, 3e5, 2e5]), several(&steady(1.5e5))), none);
    // Repeats within one invocation do not show how far the next will lie.
    assert_eq!(marks(result(&steady(1.5e5)), result(&steady(1e5))), none);
    assert_eq!(marks(result(&steady(3e5)), result(&steady(1e5))), json!([true, false]));
    let longer =
        with_runs(result(&steady(1e5)), |_, run| run["parameters"]["length"] = 1400.into());
    assert_eq!(marks(result(&steady(3e5)), longer), none);
    let paced = with_runs(result(&steady(1e5)), |_, run| {
        run["parameters"]["pps"] = 1e5.into();
        run["sender"]["pps"] = 1e5.into();
    });
    assert_eq!(marks(result(&steady(3e5)), paced), none);
}

#[test]
fn a_note_of_many_runs_is_one_line_and_one_that_matters_comes_first() {
    let noted = with_runs(result(&steady(1e5)), |index, run| {
        let code = if index == 3 { "count-mismatch" } else { "cost-partial" };
        run["notes"] = json!([{"code": code, "message": format!("about {code}")}]);
    });
    let desk = Desk::new();
    let report =
        desk.save("a.json", &noted).save("b.json", &noted).text("report one=a.json two=b.json");
    assert_eq!(report.matches("one, two: about cost-partial").count(), 1, "{report}");
    let place = |text| report.find(text).unwrap();
    assert!(
        place("about count-mismatch") < place("higher is better")
            && place("higher is better") < place("about cost")
    );
}

#[test]
fn sweeps_become_curves_and_users_text_stays_text_in_every_file() {
    const HOSTILE: &str = "<script>&\"x";
    let desk = desk();
    desk.text(&format!(
        "report {HOSTILE}=sweep.json --title {HOSTILE} --html page.html --svg charts"
    ));
    let mut names: Vec<_> = fs::read_dir(desk.path("charts"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    let expected = [
        "01-peak-pps.svg",
        "02-udp-received-pps.svg",
        "03-received-pps-against-offered-pps.svg",
        "04-loss-against-offered-pps.svg",
        "05-received-pps-against-payload-bytes.svg",
    ];
    assert_eq!(names, expected);
    for name in names.iter().map(|name| format!("charts/{name}")).chain(["page.html".into()]) {
        let text = fs::read_to_string(desk.path(&name)).unwrap();
        assert!(!text.contains("<script") && text.contains("&lt;script&gt;&amp;&quot;x"), "{name}");
        assert!(
            !text.contains("NaN") && !text.replace("http://www.w3.org/2000/svg", "").contains("//"),
            "{name}"
        );
    }
    assert_says(
        &fs::read_to_string(desk.path("page.html")).unwrap(),
        "400.0 kpps asked, 49.83% lost",
    );
    let curves = fs::read_to_string(desk.path(&format!("charts/{}", expected[2]))).unwrap();
    assert_eq!(curves.matches("<path").count(), 2, "one for each length");
    assert!(curves.contains(">offered pps") && curves.contains(">100k<"));

    let markdown = desk.text(&format!("report {THREE} --markdown --title Three"));
    assert!(markdown.starts_with("# Three\n\n### Systems"));
    assert_says(&markdown, "### udp, received pps (higher is better)");
}
