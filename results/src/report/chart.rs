//! Charts as data, which a page and an SVG file each draw.

use super::table::Table;
use crate::analysis::figures;
use crate::record::{Better, MetricName};
use crate::text::join_some;

/// More lines than this in one chart cannot be told apart.
pub const MAX_LINES: usize = 7;
pub const DOTS_KEY: &str = "Further left is better.";

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Curve>,
    /// Places on the x axis, each with its text.
    pub marks: Vec<(f64, String)>,
}

#[derive(Clone)]
pub struct Axis {
    pub label: String,
    pub unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Number,
    Percent,
    Nanoseconds,
    /// A place in a sequence, which is never on a logarithmic scale.
    Position,
}

#[derive(Clone)]
pub struct Curve {
    pub name: String,
    pub colour: usize,
    /// In order of x.
    pub points: Vec<(f64, f64)>,
}

impl Axis {
    pub fn new(label: impl Into<String>, unit: Unit) -> Self {
        Self { label: label.into(), unit }
    }

    pub fn of_metric(metric: &MetricName) -> Self {
        let is_time = *metric == MetricName::P99Ns;
        Self::new(figures::name(metric), if is_time { Unit::Nanoseconds } else { Unit::Number })
    }
}

impl Chart {
    /// As many charts as the lines that have points need.
    pub fn split(title: &str, x: &Axis, y: &Axis, mut lines: Vec<Curve>) -> Vec<Self> {
        lines.retain(|line| !line.points.is_empty());
        let chart = |lines: &[Curve]| Self {
            title: title.into(),
            x: x.clone(),
            y: y.clone(),
            lines: lines.into(),
            marks: Vec::new(),
        };
        lines.chunks(MAX_LINES).map(chart).collect()
    }
}

pub struct Bars {
    /// Short, for the name of a file.
    pub name: String,
    pub title: String,
    pub key: String,
    /// A longer bar is always better, so figures of which less is better are dots.
    pub has_dots: bool,
    /// Each with its heading, which may be empty.
    pub groups: Vec<(String, Vec<Bar>)>,
}

#[derive(Default)]
pub struct Bar {
    pub name: String,
    pub colour: usize,
    pub value: f64,
    pub interval: Option<(f64, f64)>,
    pub asked: Option<f64>,
    pub figure: String,
    pub remark: String,
}

impl Bars {
    pub fn new(title: String, better: Better, groups: Vec<(String, Vec<Bar>)>) -> Self {
        let has_dots = better == Better::Lower;
        let has = |part: fn(&Bar) -> bool| groups.iter().flat_map(|group| &group.1).any(part);
        let keys = [
            (has_dots, DOTS_KEY),
            (has(|bar| bar.asked.is_some()), "A tick is the rate asked for."),
            (has(|bar| bar.interval.is_some()), "A whisker is the 95% interval."),
        ];
        let key = join_some(keys.map(|(is_used, key)| is_used.then_some(key)), " ");
        Self { name: title.clone(), title, key, has_dots, groups }
    }

    /// The end of the scale.
    pub fn full(&self) -> f64 {
        // The interval of two repeats can be many times the value, and would flatten every bar.
        let end = |bar: &Bar| bar.interval.map_or(bar.value, |(_, high)| high.min(1.5 * bar.value));
        largest(self.groups.iter().flat_map(|group| &group.1).map(end))
    }
}

/// Pictures, each with a name and a figure.
pub struct Rows {
    pub title: String,
    pub key: String,
    /// What each colour means.
    pub legend: Vec<String>,
    /// Each with its heading, which may be empty.
    pub groups: Vec<(String, Vec<PictureRow>)>,
}

pub struct PictureRow {
    pub name: String,
    pub picture: Picture,
    pub figure: String,
}

/// Its coordinates are shares of the scale.
pub enum Picture {
    /// The parts of a whole: each one's place in the legend, start, end and figure.
    Parts(Vec<(usize, f64, f64, String)>),
    /// In the legend's order, each with its figure.
    Dots(Vec<(f64, String)>),
    Lines(Vec<Vec<(f64, f64)>>),
}

pub fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::MIN_POSITIVE, f64::max)
}

/// A table whose figures each have a bar.
pub struct Meters {
    /// The same for text formats.
    pub table: Table,
    pub rows: Vec<MeterRow>,
    /// Those of the table's remarks that are not about one row.
    pub remarks: Vec<String>,
    /// Its first column alone, for a file.
    pub bars: Option<Bars>,
}

pub struct MeterRow {
    pub name: String,
    /// Each figure, whether it is the best, and in a ranked column how good it is, from 0 to 1.
    pub cells: Vec<Option<(String, bool, Option<f64>)>>,
    pub remark: Option<String>,
}
