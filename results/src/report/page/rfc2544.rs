//! The tables and plots that RFC 2544 asks for, in its section 26.

use itertools::{Itertools, chain};
use statrs::statistics::Statistics;

use crate::analysis::figures::bound;
use crate::analysis::series::{group_by, home};
use crate::record::{Document, LimitedBy, Rfc2544, Run};
use crate::report::chart::{Axis, Chart, Curve, MAX_LINES, Unit};
use crate::report::sections::{Block, Section};
use crate::report::summary::{search, status};
use crate::report::table::Table;
use crate::units::{grouped, nanoseconds, percent, si};
use crate::{framing, stats};

/// One device's result for one frame size.
type Size<'a> = (&'a Run, &'a Rfc2544);

/// One for each command that the document has the results of.
pub fn sections(document: &Document) -> Vec<Section> {
    let runs = document.runs.iter().filter_map(|run| Some((run, run.rfc2544.as_ref()?)));
    let by_system = group_by(runs, |(run, _)| run.sender.as_ref().map(|end| end.system));
    by_system.into_iter().map(|(_, sizes)| section(&sizes, document)).collect()
}

fn section(sizes: &[Size], document: &Document) -> Section {
    let first = sizes[0].0;
    let label = home(&document.systems, first).map_or("", |system| &system.label);
    let quick = if first.parameters.quick == Some(true) { ", shortened" } else { "" };
    let tables = [throughput(sizes), latency(sizes), back_to_back(sizes), loss(sizes)];
    let measured = tables.into_iter().filter(|table| !table.rows.is_empty());
    let departures = sizes.iter().flat_map(|(_, found)| &found.departures).unique();
    let departures = Section::list("Departures from RFC 2544", departures.cloned().collect());
    let parts = measured.map(|table| table.without_empty_columns().into()).chain(departures);
    let blocks = chain([Block::Curves(charts(sizes))], parts.map(Block::Section));
    Section::new(format!("RFC 2544{quick}: {label}"), blocks.collect())
}

/// `rows` gives a size's rows, without their first column.
fn table<'a, const N: usize, Rows: IntoIterator<Item = [String; N]>>(
    sizes: &[Size<'a>],
    title: &str,
    header: [&str; N],
    rows: impl Fn(&'a Run, &'a Rfc2544) -> Rows,
) -> Table {
    let of_size = |&(run, found): &Size<'a>| {
        let size = found.frame_bytes.to_string();
        rows(run, found).into_iter().map(move |row| [&[size.clone()][..], &row].concat())
    };
    Table::new(title, chain(["frame"], header), sizes.iter().flat_map(of_size), 0..N + 1)
}

fn throughput(sizes: &[Size]) -> Table {
    let header = ["throughput", "on the wire", "line rate", "of line", "limited by"];
    let failure = |(run, found): &Size| {
        let why = search::failure(run.search.as_ref()?.goals.first()?)?;
        Some(format!("{} B: {why}.", found.frame_bytes))
    };
    let caption = sizes[0].0.parameters.bidir.map_or("", |_| "in each direction").into();
    let table = table(sizes, "Throughput", header, |run, found| {
        let (pps, bound) = (found.throughput_pps, bound(is_below_line(run)));
        let bits = pps.map(|pps| pps * framing::wire_bits(found.frame_bytes.into()));
        let goal = run.search.as_ref().and_then(|search| search.goals.first());
        let limit = match goal.and_then(|goal| goal.limited_by.as_ref()) {
            Some(LimitedBy::Path) => "the device",
            Some(LimitedBy::Generator) => "this host",
            Some(LimitedBy::Ceiling) if run.parameters.line_share == Some(1.0) => "the link",
            Some(LimitedBy::Ceiling) => "the rate given",
            _ => "not settled",
        };
        let cells = [
            Some(pps.map_or("none".into(), |pps| format!("{bound}{}", si(pps, "pps")))),
            bits.map(|bits| format!("{bound}{}", si(bits, "bit/s"))),
            found.line_pps.map(|pps| si(pps, "pps")),
            pps.zip(found.line_pps).map(|(pps, line)| format!("{bound}{}", percent(pps / line))),
            Some(status(run).unwrap_or(limit).into()),
        ];
        [cells.map(Option::unwrap_or_default)]
    });
    Table { caption, remarks: sizes.iter().filter_map(failure).collect(), ..table }
}

/// Whether the throughput is a lower bound. No device forwards more than the line rate.
fn is_below_line(run: &Run) -> bool {
    let limit = run.search.as_ref().and_then(|search| search.goals.first()?.limited_by.as_ref());
    run.is_lower_bound()
        && (limit, run.parameters.line_share) != (Some(&LimitedBy::Ceiling), Some(1.0))
}

fn latency(sizes: &[Size]) -> Table {
    let header = ["rate", "mean", "median", "p99", "max", "resolution"];
    table(sizes, "One-way latency at the throughput", header, |run, found| {
        let latency = run.latency.as_ref()?;
        let time = |ns: u64| nanoseconds(ns as f64);
        Some([
            si(found.throughput_pps?, "pps"),
            nanoseconds(stats::mean(&floats(&found.latency_ns))?),
            time(latency.p50_ns),
            time(latency.p99_ns),
            time(latency.max_ns),
            latency.resolution_ns.map(time).unwrap_or_default(),
        ])
    })
}

fn loss(sizes: &[Size]) -> Table {
    table(sizes, "Frame loss", ["load", "offered", "lost"], |_, found| {
        found.loss.iter().map(|point| {
            [percent(point.load_share), si(point.offered_pps, "pps"), percent(point.loss_ratio)]
        })
    })
}

fn back_to_back(sizes: &[Size]) -> Table {
    let header = ["mean frames", "deviation", "searches", "sent at"];
    table(sizes, "Back-to-back frames", header, |_, found| {
        let bursts = found.back_to_back.as_ref()?;
        let frames = floats(&bursts.frames);
        let bound = bound(bursts.lower_bound);
        let deviation = (frames.len() > 1).then(|| frames.iter().std_dev());
        Some([
            format!("{bound}{}", grouped(stats::mean(&frames)?.round() as u64)),
            deviation.map(|value| format!("{value:.1}")).unwrap_or_default(),
            frames.len().to_string(),
            si(bursts.pps, "pps"),
        ])
    })
}

fn charts(sizes: &[Size]) -> Vec<Chart> {
    let by_size = |colour, name: &str, y: &dyn Fn(&Size) -> Option<f64>| {
        let point = |size: &Size| Some((size.1.frame_bytes.into(), y(size)?));
        line(colour, name.into(), sizes.iter().filter_map(point))
    };
    let rates = [
        by_size(0, "measured", &|(run, found)| {
            found.throughput_pps.filter(|_| !is_below_line(run))
        }),
        by_size(1, "line rate", &|(_, found)| found.line_pps),
        by_size(2, "≥ a lower bound", &|(run, found)| {
            found.throughput_pps.filter(|_| is_below_line(run))
        }),
    ];
    let latency = by_size(0, "mean", &|(_, found)| stats::mean(&floats(&found.latency_ns)));
    let curves = sizes.iter().enumerate().map(|(index, (_, found))| {
        let points = found.loss.iter().map(|point| (100.0 * point.load_share, point.loss_ratio));
        line(index % MAX_LINES, format!("{} B", found.frame_bytes), points)
    });
    let frame = Axis::new("frame bytes", Unit::Number);
    let load = Axis::new("load, in percent of the highest", Unit::Number);
    let rate = Axis::new("frames per second", Unit::Number);
    let loss = Axis::new("loss", Unit::Percent);
    let time = Axis::new("one-way time", Unit::Nanoseconds);
    let mut charts = Chart::split("Throughput", &frame, &rate, rates.into());
    charts.extend(Chart::split("Frame loss", &load, &loss, curves.collect()));
    charts.extend(Chart::split("Latency", &frame, &time, vec![latency]));
    charts
}

fn floats(counts: &[u64]) -> Vec<f64> {
    counts.iter().map(|&count| count as f64).collect()
}

fn line(colour: usize, name: String, points: impl Iterator<Item = (f64, f64)>) -> Curve {
    let mut points = Vec::from_iter(points.filter(|&(x, _)| x > 0.0));
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    Curve { name, colour, points }
}
