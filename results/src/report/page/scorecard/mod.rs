//! The first thing in a report: each system, its main figures, and what limited it.

mod figure;
mod scores;

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use self::figure::Figure;
use self::scores::{Column, Scores};
use crate::analysis::figures::{bound, compact};
use crate::analysis::series::{SystemResults, group_by};
use crate::record::{Better, Document};
use crate::report::chart::{Bar, Bars, MeterRow, Meters, largest};
use crate::report::sections::{Block, Section};
use crate::report::table::Table;
use crate::stats;
use crate::text::{join_some, prefixed};
use crate::units::{grouped, nanoseconds};

const BEST_MARK: &str = "*";

pub struct Scorecard<'a> {
    /// In the order of the rows, which the whole report keeps.
    pub sides: Vec<SystemResults<'a>>,
    pub rows: Vec<Scores>,
}

impl Column {
    fn name(self) -> &'static str {
        match self {
            Self::PeakPps => "peak pps",
            Self::FlowPps => "flow pps",
            Self::ReversePps => "reverse pps",
            Self::NoLossPps => "no-loss pps",
            Self::BitsPerSecond => "peak bit/s",
            Self::TcpBitsPerSecond => "TCP bit/s",
            Self::NewFlowsPerSecond => "new flows per second",
            Self::P50Ns => "median latency",
            Self::P99Ns => "p99 latency",
            Self::PpsPerCore => "pps per core",
            Self::NsPerPacket => "cost per packet",
            Self::PpsPerPrice => "pps per price",
            Self::BitsPerPrice => "bit/s per price",
        }
    }

    fn better(self) -> Better {
        match self {
            Self::P50Ns | Self::P99Ns | Self::NsPerPacket => Better::Lower,
            _ => Better::Higher,
        }
    }

    fn text(self, figure: &Figure) -> String {
        let format = if self.better() == Better::Higher { compact } else { nanoseconds };
        let mark = if figure.best { BEST_MARK } else { "" };
        format!("{}{}{mark}", bound(figure.lower_bound), format(figure.value))
    }
}

impl<'a> Scorecard<'a> {
    /// `prices` are per hour, by the systems' names.
    pub fn of(document: &'a Document, prices: &BTreeMap<String, f64>) -> Self {
        let sides = SystemResults::of_report(document);
        let scores = |side: &SystemResults<'_>| Scores::of(side, prices.get(&side.name).copied());
        let mut card = Self { rows: sides.iter().map(scores).collect(), sides };
        if card.is_ranked(Column::PeakPps) && !SystemResults::are_boots(&card.sides) {
            let peak =
                |row: &Scores| row.figures.get(&Column::PeakPps).map_or(0.0, |peak| peak.value);
            let both = card.rows.into_iter().zip(card.sides);
            (card.rows, card.sides) =
                both.sorted_by(|a, b| peak(&b.0).total_cmp(&peak(&a.0))).unzip();
        }
        for column in Column::iter() {
            let best = card.best(column).and_then(|row| card.rows[row].figures.get_mut(&column));
            best.into_iter().for_each(|figure| figure.best = true);
        }
        card
    }

    fn figures_in(&self, column: Column) -> impl Iterator<Item = &Figure> + Clone {
        self.rows.iter().filter_map(move |row| row.figures.get(&column))
    }

    /// Those in which some system has a figure.
    fn columns(&self) -> Vec<Column> {
        Column::iter().filter(|&column| self.figures_in(column).next().is_some()).collect()
    }

    fn is_ranked(&self, column: Column) -> bool {
        self.figures_in(column).count() > 1 && Figure::are_alike(self.figures_in(column))
    }

    /// The row whose figure beats every other's for certain.
    fn best(&self, column: Column) -> Option<usize> {
        let count = self.is_ranked(column).then(|| self.figures_in(column).count())?;
        let leader = self.figures_in(column).max_by(|a, b| match column.better() {
            Better::Higher => a.value.total_cmp(&b.value),
            Better::Lower => b.value.total_cmp(&a.value),
        })?;
        let beaten = self.figures_in(column).filter(|other| leader.beats(other, column.better()));
        let is_leader =
            |row: &Scores| row.figures.get(&column).is_some_and(|own| own.value == leader.value);
        (beaten.count() + 1 == count).then(|| self.rows.iter().position(is_leader))?
    }

    /// When, on what and by which command each system was measured. `None` if nothing says.
    pub fn systems(&self) -> Option<Section> {
        let facts = |row: &&Scores| {
            let price = row.price.map(|price| price.to_string());
            [&row.date, &row.kernel, &row.cpu, &price].map(|fact| fact.clone().unwrap_or_default())
        };
        let rows = group_by(&self.rows, facts).into_iter();
        let rows = rows.map(|(facts, alike)| chain([names(&alike)], facts));
        let header = ["system", "date", "kernel", "CPU", "price per hour"];
        let mut table = Table::new("Systems", header, rows, 4..5).without_empty_columns();
        let commands = group_by(&self.rows, |row| &row.command).into_iter();
        table.remarks.extend(commands.filter_map(|(command, alike)| match alike.len() {
            all if all == self.rows.len() => Some(format!("Measured by: {}", command.as_ref()?)),
            _ => Some(format!("{}: {}", names(&alike), command.as_ref()?)),
        }));
        (table.header.len() > 1).then(|| table.into())
    }

    /// `None` if no system has any of the figures.
    pub fn figures(&self) -> Option<Section> {
        let columns = Some(self.columns()).filter(|columns| !columns.is_empty())?;
        let causes = group_by(&self.rows, |row| &row.limit).into_iter();
        let causes =
            causes.filter_map(|(limit, alike)| Some((limit.as_ref()?, alike))).collect_vec();
        let sentence =
            |(limit, alike): &(&String, Vec<&Scores>)| format!("{}: {limit}.", names(alike));
        let remarks = chain(self.limits_time(), self.unranked()).collect_vec();
        let table = Table {
            remarks: chain(causes.iter().map(sentence), remarks.clone()).collect(),
            ..self.table(&columns)
        };

        // In a browser, a cause stands below its row, unless many rows have it.
        let shared = causes.iter().filter(|(_, alike)| alike.len() > 2).collect_vec();
        let scales = columns.iter().map(|&column| {
            let values = self.figures_in(column).map(|figure| figure.value);
            (column, stats::range(values).filter(|_| self.is_ranked(column)))
        });
        let scales = scales.collect_vec();
        let cell = |row: &Scores, &(column, range): &(Column, Option<(f64, f64)>)| {
            let figure = row.figures.get(&column)?;
            let share = range.map(|(least, most)| match column.better() {
                Better::Higher => figure.value / largest([most]),
                Better::Lower => least / largest([figure.value]),
            });
            Some((column.text(figure), figure.best, share))
        };
        let rows = self.rows.iter().map(|row| MeterRow {
            name: row.system.clone(),
            cells: scales.iter().map(|scale| cell(row, scale)).collect(),
            remark: row.limit.clone().filter(|own| shared.iter().all(|(limit, _)| *limit != own)),
        });
        let remarks = chain(shared.iter().copied().map(sentence), remarks).collect();
        let meters = Meters { table, rows: rows.collect(), remarks, bars: self.bars(columns[0]) };
        Some(Section {
            caption: self.key(),
            ..Section::new("Scorecard", vec![Block::Meters(meters)])
        })
    }

    /// What the marks mean, as far as there are any.
    fn key(&self) -> String {
        let figures = || self.rows.iter().flat_map(|row| row.figures.values());
        let is_one_sided = self.figures_in(Column::PeakPps).any(Figure::is_one_sided);
        let marks = [
            (figures().any(|figure| figure.best), "* best, beyond the noise"),
            (figures().any(|figure| figure.lower_bound), "≥ a lower bound"),
            (is_one_sided, "with no receiver, the peak is what was sent"),
        ];
        join_some(marks.map(|(is_used, mark)| is_used.then_some(mark)), "; ")
    }

    fn limits_time(&self) -> Option<String> {
        let (least, most) = stats::range(self.rows.iter().filter_map(|row| row.limits_seconds))?;
        let time = span(least.round() as u64, most.round() as u64);
        Some(format!("The limits were tried for {time} s. A burst allowance may outlast that."))
    }

    /// Why some columns are not ranked.
    fn unranked(&self) -> Vec<String> {
        let why = |column: Column| {
            let rows = self.rows.iter().filter_map(|row| Some((row, row.figures.get(&column)?)));
            let bases = group_by(rows.clone(), |(_, figure)| &figure.basis);
            if bases.len() == 1 {
                let lossy = rows.filter(|(_, figure)| figure.counts_lost).map(|(row, _)| row);
                return format!(
                    "lost packets may cost less, and there was loss on {}",
                    names(&lossy.collect_vec())
                );
            }
            let each = bases.into_iter().map(|(basis, alike)| {
                format!("{} ({basis})", names(&alike.into_iter().map(|(row, _)| row).collect_vec()))
            });
            format!("the tests differ: {}", each.format(", "))
        };
        let is_unranked =
            |&column: &Column| self.figures_in(column).count() > 1 && !self.is_ranked(column);
        let reasons =
            group_by(Column::iter().filter(is_unranked), |&column| why(column)).into_iter();
        let sentence = |(why, columns): (String, Vec<Column>)| {
            format!(
                "Not ranked by {}, as {why}.",
                columns.into_iter().map(Column::name).join(" or ")
            )
        };
        reasons.map(sentence).collect()
    }

    /// `None` unless a longer bar would be better.
    fn bars(&self, column: Column) -> Option<Bars> {
        let bars = self.rows.iter().zip(0..).filter_map(|(row, colour)| {
            let figure = row.figures.get(&column)?;
            let (name, value) = (row.system.clone(), figure.value);
            Some(Bar { name, colour, value, figure: column.text(figure), ..Bar::default() })
        });
        (column.better() == Better::Higher && Figure::are_alike(self.figures_in(column))).then(
            || {
                Bars::new(
                    column.name().into(),
                    Better::Higher,
                    vec![(String::new(), bars.collect())],
                )
            },
        )
    }

    fn table(&self, columns: &[Column]) -> Table {
        let heading = |&column: &Column| {
            let flows = self.figures_in(column).filter_map(|figure| figure.flows).minmax();
            let flows = flows.into_option().map(|(least, most)| match most {
                1 => "1 flow".into(),
                _ => format!("{} flows", span(least, most)),
            });
            column.name().to_owned() + &prefixed(", ", flows)
        };
        let has_best =
            columns.iter().map(|&column| self.figures_in(column).any(|figure| figure.best));
        let has_best = has_best.collect_vec();
        let cell =
            |row: &Scores, (column, &has_best): (&Column, &bool)| match row.figures.get(column) {
                // The digits stay in line with those before the mark.
                Some(figure) if has_best && !figure.best => column.text(figure) + " ",
                Some(figure) => column.text(figure),
                None => "-".into(),
            };
        let rows = self.rows.iter().map(|row| {
            chain(
                [row.system.clone()],
                columns.iter().zip(&has_best).map(|column| cell(row, column)),
            )
        });
        let header = chain(["system".into()], columns.iter().map(heading));
        Table::new("", header, rows, 1..columns.len() + 1)
    }

    /// A header, and a row for each system. It has every column, so that a script can rely on them.
    pub fn cells(&self) -> Vec<Vec<Value>> {
        const FIRST: [&str; 6] = ["system", "date", "kernel", "cpu", "command", "price"];
        let of_column = |column: Column| {
            let parts = ["lower_bound", "flows"].map(|part| format!("{column}/{part}"));
            chain([format!("{column}/value")], parts)
        };
        let figures = Column::iter().flat_map(of_column);
        let last = ["limits_seconds", "limit"].map(String::from);
        let paths = chain!(FIRST.map(String::from), figures, last).collect_vec();
        let header =
            paths.iter().map(|path| path.trim_end_matches("/value").replace('/', "_").into());
        let rows = self.rows.iter().map(|row| json!(row)).map(|row| {
            let cell = |path| row.pointer(&format!("/{path}")).cloned().unwrap_or_default();
            paths.iter().map(cell).collect()
        });
        chain([header.collect()], rows).collect()
    }
}

fn names(rows: &[&Scores]) -> String {
    rows.iter().map(|row| &row.system).join(", ")
}

fn span(least: u64, most: u64) -> String {
    [least, most].into_iter().dedup().map(grouped).join(" to ")
}
