//! Works out each switch's cost from the runs with and without it.

use std::array::from_fn;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::probe::ENGINES;
use crate::engine::Engine;
use crate::host::machine::mitigations::inherited::Inherited;
use crate::host::machine::mitigations::{ALL, Switch};
use results::record::{
    CostStatus, Document, End, EngineCost, MitigationCost, Note, NoteCode, Run, Status,
};
use results::stats;
use results::stats::blocks::{Blocks, Excess, Observation};

/// The chance that a table of costs gives any cost to a switch that has none.
const FALSE_COST_CHANCE: f64 = 0.05;
/// The time per packet of each engine, and then the time per system call.
const FIGURES: usize = ENGINES.len() + 1;

/// One boot, or one side in one round.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    /// The index of its switch. `None` is the system as booted.
    switch: Option<usize>,
    /// The index of its system in the document.
    system: usize,
    block: u32,
    /// `None` if it failed before it could tell.
    in_force: Option<BTreeMap<String, String>>,
    /// Why its figures were removed, if they were.
    withheld: Option<String>,
    times: [Option<f64>; FIGURES],
    /// The same without the slices that other work held up.
    #[serde(default)]
    undisturbed: [Option<f64>; FIGURES],
    /// What `times` would be with CPUs of its own.
    #[serde(default)]
    unshared: [Option<f64>; FIGURES],
    /// The reference loop's time beside each of those, which shows how fast the machine was.
    #[serde(default)]
    references: [Option<f64>; FIGURES],
}

/// Switches that have the same effect.
struct Effect<'a> {
    switch: &'a Switch,
    /// The mitigations that it changed.
    changed: BTreeSet<&'a String>,
    /// The samples in which it had its effect.
    samples: Vec<&'a Sample>,
    /// What stayed on in those.
    still_on: BTreeSet<&'a String>,
    /// Why it had no effect, or not all of it, in some sample.
    reason: Option<String>,
}

impl Sample {
    /// Adds `result` to `document`, corrected for what the boots before it have left on.
    pub fn append(
        document: &mut Document,
        mut result: Document,
        switch: Option<usize>,
        inherited: Option<Inherited>,
    ) -> Self {
        let in_force = result.systems.first_mut().and_then(|system| system.mitigations.as_mut());
        let withheld = inherited.and_then(|inherited| match (inherited, in_force) {
            (Inherited::AutomaticIbrs(what), Some(on)) if !on.contains_key("spectre_v2") => {
                on.insert("spectre_v2".into(), what);
                None
            }
            (Inherited::AutomaticIbrs(what) | Inherited::OnCpu0(what), _) => Some(what),
        });
        if let Some(reason) = &withheld {
            withhold(&mut result, 0, reason);
        }
        let system = result.systems.first();
        let run = |engine: &Engine| {
            let is_engines = |end: &End| end.engine.as_deref() == Some(engine.name());
            let mut complete = result.runs.iter().filter(|run| run.status == Status::Complete);
            complete.find(|run| run.sender.as_ref().is_some_and(is_engines))
        };
        let time = |figure: usize, pps: fn(&Run) -> Option<f64>| {
            let Some(engine) = ENGINES.get(figure) else { return system?.null_syscall_ns };
            pps(run(engine)?).filter(|&pps| pps > 0.0).map(|pps| 1e9 / pps)
        };
        let sample = Self {
            switch,
            system: document.systems.len(),
            block: result.runs.first().map_or(0, Run::block),
            in_force: result.runs.first().and(system).and_then(|system| system.mitigations.clone()),
            withheld,
            times: from_fn(|figure| time(figure, |run| run.sender.as_ref()?.pps)),
            undisturbed: from_fn(|figure| time(figure, Run::undisturbed_pps)),
            unshared: from_fn(|figure| time(figure, Run::unshared_pps)),
            references: from_fn(|figure| run(ENGINES.get(figure)?)?.slices.as_ref()?.reference_ns),
        };
        document.append(result);
        sample
    }

    /// Sides that took turns share the machine's drift, so a correction would only add its noise.
    #[must_use]
    pub fn in_turns(self) -> Self {
        Self { references: Default::default(), ..self }
    }
}

/// Fills in the document's costs, and removes the figures of each run whose switch had no effect.
pub fn add(document: &mut Document, switches: &[Switch], samples: &[Sample]) {
    let of_side = |switch| samples.iter().filter(move |sample| sample.switch == switch);
    let baseline = Vec::from_iter(of_side(None).filter(|sample| sample.in_force.is_some()));
    let Some(&&Sample { system, in_force: Some(ref normal), .. }) = baseline.first() else {
        return;
    };

    let mut effects: Vec<Effect<'_>> = Vec::new();
    for (index, switch) in switches.iter().enumerate() {
        let mut effect = Effect {
            switch,
            changed: BTreeSet::new(),
            samples: Vec::new(),
            still_on: BTreeSet::new(),
            reason: None,
        };
        for sample in of_side(Some(index)) {
            let Some(in_force) = &sample.in_force else { continue };
            if sample.withheld.is_some() {
                effect.reason.clone_from(&sample.withheld);
                continue;
            }
            let (with, without) =
                if switch.turns_on { (in_force, normal) } else { (normal, in_force) };
            let changed: BTreeSet<_> =
                with.keys().filter(|name| !without.contains_key(*name)).collect();
            let stayed: Vec<_> =
                switch.members.iter().filter(|name| !changed.contains(name)).collect();
            if !stayed.is_empty() {
                let described = stayed.iter().map(|&name| match in_force.get(name) {
                    Some(state) if normal.get(name) != Some(state) => format!("{name} ({state})"),
                    _ => name.clone(),
                });
                let names = Vec::from_iter(described).join(", ");
                let reason = effect.reason.insert(format!("{} did not change {names}", switch.how));
                // What `all` leaves on does not spoil the figure for the rest, whose name says so.
                if switch.name != ALL || changed.is_empty() {
                    withhold(document, sample.system, reason);
                    continue;
                }
                let note = Note::new(NoteCode::SwitchIgnored, reason);
                runs_of(document, sample.system).for_each(|run| run.notes.push(note.clone()));
            }
            effect.changed = changed;
            effect.still_on.extend(stayed);
            effect.samples.push(sample);
        }
        let is_alike =
            |other: &&mut Effect<'_>| other.switch.name != ALL && other.changed == effect.changed;
        match effects.iter_mut().find(is_alike).filter(|_| !effect.changed.is_empty()) {
            Some(alike) => alike.samples.append(&mut effect.samples),
            None => effects.push(effect),
        }
    }

    let sides: Vec<_> =
        [&baseline].into_iter().chain(effects.iter().map(|effect| &effect.samples)).collect();
    let fits: [_; FIGURES] = from_fn(|figure| fit(&sides, figure));
    // Bonferroni's correction: one table makes many comparisons.
    let significance = FALSE_COST_CHANCE / (effects.len() * FIGURES) as f64;
    let costs = effects.iter().zip(1..).map(|(effect, side)| {
        let (with, without) = if effect.switch.turns_on { (side, 0) } else { (0, side) };
        let excesses = fits.each_ref().map(|fit| fit.as_ref()?.excess(with, without));
        let is_paired =
            |one: &&&Sample| effect.samples.iter().any(|other| other.block == one.block);
        let pairs = baseline.iter().filter(is_paired).count() as u32;
        MitigationCost { system, pairs, ..effect.cost(&excesses, significance) }
    });
    let (totals, mut each): (Vec<_>, Vec<_>) = costs.partition(|cost| cost.name == ALL);
    // Measured costs come first, by their cost to `send`.
    let rank = |cost: &MitigationCost| {
        let ns = cost.engines.first().map_or(f64::MIN, |send| send.ns_per_packet.value);
        (cost.status == CostStatus::Measured, ns)
    };
    each.sort_by(|one, other| rank(other).partial_cmp(&rank(one)).unwrap_or(Ordering::Equal));
    document.mitigation_costs = each;
    document.mitigation_totals = totals;
}

/// The widest half-width of a share of the rate. A switch that has no effect needs no interval.
pub fn widest_margin(switches: &[Switch], samples: &[Sample]) -> Option<f64> {
    let mut costs = Document::new(Vec::new());
    add(&mut costs, switches, samples);
    let all = costs.mitigation_costs.iter().chain(&costs.mitigation_totals);
    let shares = all.clone().flat_map(|cost| &cost.engines).map(|cost| cost.share_of_rate.margin());
    all.clone()
        .all(|cost| cost.status != CostStatus::NotMeasured)
        .then(|| shares.fold(0.0, f64::max))
}

fn runs_of(document: &mut Document, system: usize) -> impl Iterator<Item = &mut Run> {
    let runs = document.runs.iter_mut();
    runs.filter(move |run| run.sender.as_ref().is_some_and(|end| end.system == system))
}

/// Removes the figures of a system that is not what its name says, so that `compare` has none.
fn withhold(document: &mut Document, system: usize, reason: &str) {
    if let Some(system) = document.systems.get_mut(system) {
        system.null_syscall_ns = None;
    }
    for run in runs_of(document, system).filter(|run| run.status != Status::Failed) {
        let Run { test, group, repeat, block, started, parameters, sender, .. } =
            std::mem::take(run);
        *run = Run { test, group, repeat, block, started, parameters, ..Run::default() };
        run.status = Status::Unavailable;
        run.sender =
            Some(End { system, engine: sender.and_then(|end| end.engine), ..End::default() });
        run.notes.push(Note::new(NoteCode::SwitchIgnored, reason));
    }
}

/// Of the undisturbed slices, if most samples have them, each at the machine's usual speed. Else of
/// all slices, less the usual share of their time that other work had.
fn fit(sides: &[&Vec<&Sample>], figure: usize) -> Option<Blocks> {
    let observations = |time: &dyn Fn(&Sample) -> Option<f64>| {
        Vec::from_iter(sides.iter().enumerate().flat_map(|(side, samples)| {
            samples.iter().filter_map(move |sample| {
                Some(Observation { side, block: sample.block, time: time(sample)? })
            })
        }))
    };
    let samples = sides.iter().copied().flatten();
    let usual = stats::median(samples.clone().filter_map(|sample| sample.references[figure]));
    let own = samples.filter_map(|sample| Some(sample.unshared[figure]? / sample.times[figure]?));
    let own_share = stats::median(own).map_or(1.0, |share| share.min(1.0));
    let all = observations(&|sample| Some(own_share * sample.times[figure]?));
    let undisturbed = observations(&|sample| {
        let speed = usual.zip(sample.references[figure]).map_or(1.0, |(usual, own)| usual / own);
        Some(speed * sample.undisturbed[figure]?)
    });
    Blocks::fit(if 2 * undisturbed.len() > all.len() { &undisturbed } else { &all })
}

impl Effect<'_> {
    fn cost(&self, excesses: &[Option<Excess>; FIGURES], significance: f64) -> MitigationCost {
        let is_real = |excess: &Excess| excess.p_value < significance;
        let status = if excesses.iter().flatten().any(is_real) {
            CostStatus::Measured
        } else if excesses.iter().any(Option::is_some) {
            CostStatus::NotDetected
        } else if self.reason.is_some() && self.samples.is_empty() {
            CostStatus::NotSwitched
        } else {
            CostStatus::NotMeasured
        };
        let engines = ENGINES.iter().zip(excesses).filter_map(|(engine, excess)| {
            let Excess { time, share, .. } = (*excess)?;
            Some(EngineCost {
                engine: engine.name().into(),
                ns_per_packet: time,
                share_of_rate: share,
            })
        });
        let of = |engine| excesses[ENGINES.iter().position(|known| *known == engine)?];
        let by_send = of(Engine::Send).filter(|excess| is_real(excess) && excess.time.value > 0.0);
        let avoided = by_send
            .zip(of(Engine::XdpCopy))
            .map(|(send, xdp)| 1.0 - xdp.time.value / send.time.value);
        MitigationCost {
            name: self.name(),
            switch: self.switch.how.clone(),
            status,
            reason: self.reason.clone(),
            still_on: self.still_on.iter().map(|&name| name.clone()).collect(),
            engines: engines.collect(),
            ns_per_syscall: excesses[ENGINES.len()].map(|excess| excess.time),
            avoided_by_af_xdp: avoided.map(|share| share.clamp(0.0, 1.0)),
            ..MitigationCost::default()
        }
    }

    /// The switch's own name, and whatever else went off with it.
    fn name(&self) -> String {
        let Switch { name, members, .. } = self.switch;
        let others = self.changed.iter().filter(|other| name != ALL && !members.contains(other));
        others.fold(name.clone(), |name, other| format!("{name}+{other}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::boots;
    use crate::experiment::mitigations::side_name;
    use results::record::{Estimate, System};
    use results::report::page::{self, scorecard::Scorecard};
    use results::report::render::{html, terminal};
    use results::report::sections::Page;

    /// Each mitigation's nanoseconds per system call and per packet.
    const TRUE_COSTS: [(&str, f64, f64); 6] = [
        ("idle", 0.0, 0.0),
        ("stuck", 300.0, 0.0),
        ("spectre_v2", 0.0, 150.0),
        ("pti", 1000.0, 0.0),
        ("twin", 0.0, 400.0),
        ("other_twin", 0.0, 0.0),
    ];

    fn switch(name: &str) -> Switch {
        let is_member = |entry: &&str| name == ALL || name == *entry;
        let members =
            TRUE_COSTS.iter().map(|entry| entry.0).filter(is_member).map(String::from).collect();
        Switch { name: name.into(), members, how: format!("{name}=off"), turns_on: false }
    }

    /// `stuck` never goes off, and the twins go off together.
    fn boot(off: &[String], random: &mut fastrand::Rng) -> Document {
        let is_off = |name: &str| {
            name != "stuck"
                && off.iter().any(|entry| {
                    entry == name || (entry.ends_with("twin") && name.ends_with("twin"))
                })
        };
        let on = || TRUE_COSTS.iter().filter(|entry| !is_off(entry.0));
        let mut noisy = |ns: f64| ns * (0.99 + 0.02 * random.f64());
        let per_call = 100.0 + on().map(|entry| entry.1).sum::<f64>();
        let per_packet = 1000.0 + on().map(|entry| entry.2).sum::<f64>();
        let mut result = Document::new(Vec::new());
        result.systems.push(System {
            mitigations: Some(on().map(|entry| (entry.0.into(), "on".into())).collect()),
            null_syscall_ns: Some(noisy(per_call)),
            ..System::default()
        });
        for (engine, batch) in ENGINES.into_iter().zip([1.0, 64.0, 32.0]) {
            let pps = Some(1e9 / noisy(per_packet + per_call / batch));
            let sender = Some(End { engine: Some(engine.name().into()), pps, ..End::default() });
            result.runs.push(Run { status: Status::Complete, sender, ..Run::default() });
        }
        result
    }

    /// Each boot that turns `spectre_v2` off inherits what `inherited` gives.
    fn campaign(repeats: u32, inherited: fn() -> Option<Inherited>) -> Document {
        let switches: Vec<_> =
            [ALL].into_iter().chain(TRUE_COSTS.map(|entry| entry.0)).map(switch).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut document = Document::new(Vec::new());
        let mut samples = Vec::new();
        for repeat in 0..repeats {
            for index in [None].into_iter().chain((0..switches.len()).map(Some)) {
                let switch = index.map(|index| &switches[index]);
                let off = switch.map_or(&[][..], |switch| &switch.members);
                let mut result = boot(off, &mut random);
                boots::assign(&mut result, &side_name(switch), repeat, repeat);
                let inherited = inherited().filter(|_| off.contains(&"spectre_v2".into()));
                samples.push(Sample::append(&mut document, result, index, inherited));
            }
        }
        add(&mut document, &switches, &samples);
        document
    }

    #[test]
    fn each_switch_gets_its_true_cost_or_the_reason_for_none() {
        let document = campaign(3, || None);
        let costs = &document.mitigation_costs;
        let expected = [
            ("pti", CostStatus::Measured),
            ("twin+other_twin", CostStatus::Measured),
            ("spectre_v2", CostStatus::Measured),
            ("idle", CostStatus::NotDetected),
            ("stuck", CostStatus::NotSwitched),
        ];
        assert_eq!(
            Vec::from_iter(costs.iter().map(|entry| (entry.name.as_str(), entry.status.clone()))),
            expected
        );

        let is_near = |value: f64, truth: f64| (value / truth - 1.0).abs() < 0.05;
        let send = costs[0].engine("send").unwrap();
        assert!(is_near(send.ns_per_packet.value, 1000.0), "{send:?}");
        assert!(is_near(send.share_of_rate.value, 1000.0 / 2950.0), "{send:?}");
        assert!(is_near(costs[0].ns_per_syscall.unwrap().value, 1000.0));
        assert!(is_near(costs[0].avoided_by_af_xdp.unwrap(), 31.0 / 32.0));
        assert!(is_near(document.mitigation_totals[0].engines[0].ns_per_packet.value, 1550.0));

        assert!(costs[4].engines.is_empty() && costs[4].ns_per_syscall.is_none());
        let noted = document.runs.iter().filter(|run| run.has_note(NoteCode::SwitchIgnored));
        let sides: BTreeSet<_> =
            noted.filter_map(|run| run.parameters.variant.as_deref()).collect();
        assert_eq!(sides, ["all off", "stuck off"].into());
        assert_eq!(document.mitigation_totals[0].still_on, ["stuck"]);
        assert_has_no_figure(
            &document,
            "stuck",
            "stuck: not known, as stuck=off did not change stuck",
        );
    }

    /// In the costs, in the runs, in the text and on the page.
    #[track_caller]
    fn assert_has_no_figure(document: &Document, name: &str, remark: &str) {
        let mut costs = document.mitigation_costs.iter().chain(&document.mitigation_totals);
        let cost = costs.find(|cost| cost.name == name).unwrap();
        assert_eq!((&cost.status, cost.ns_per_syscall), (&CostStatus::NotSwitched, None));
        assert!(cost.engines.is_empty());
        for end in document.runs.iter().filter_map(|run| run.sender.as_ref()) {
            let system = &document.systems[end.system];
            if system.label == format!("{name} off") {
                assert_eq!((end.pps, system.null_syscall_ns), (None, None));
            }
        }
        assert_shows(document, remark);
    }

    fn page(document: &Document) -> Page {
        page::document::page(document, &Scorecard::of(document, &[].into()))
    }

    #[track_caller]
    fn assert_shows(document: &Document, words: &str) {
        for shown in [terminal::render(&page(document)), html::render(&page(document))] {
            assert!(Vec::from_iter(shown.split_whitespace()).join(" ").contains(words), "{shown}");
        }
    }

    #[test]
    fn automatic_ibrs_that_stayed_on_gets_no_figure_and_all_says_that_it_lacks_it() {
        let document = campaign(3, || Some(Inherited::AutomaticIbrs("kexec left it on".into())));
        let remark = "not known, as spectre_v2=off did not change spectre_v2 (kexec left it on)";
        assert_has_no_figure(&document, "spectre_v2", remark);
        assert_eq!(document.mitigation_totals[0].still_on, ["spectre_v2", "stuck"]);
        assert_shows(&document, "all off but spectre_v2, stuck");
    }

    #[test]
    fn what_cpu_0_kept_takes_the_figures_of_those_boots_only() {
        let document = campaign(3, || Some(Inherited::OnCpu0("CPU 0 kept it".into())));
        assert_has_no_figure(&document, "spectre_v2", "spectre_v2: not known, as CPU 0 kept it");
        assert_has_no_figure(&document, ALL, "all off together: not known, as CPU 0 kept it");
        let first = &document.mitigation_costs[0];
        assert_eq!((first.name.as_str(), &first.status), ("pti", &CostStatus::Measured));
    }

    #[test]
    fn switches_with_one_effect_are_pooled_and_counted_once() {
        // The geometric mean of the two is 1,200.
        assert_eq!(cost_of_twins(1.0), (3, 400.0));
    }

    #[test]
    fn time_that_other_work_had_is_no_part_of_a_cost() {
        assert_eq!(cost_of_twins(0.2), (3, 400.0));
    }

    /// The pairs and the nanoseconds, where the workers had `own_share` of the time.
    fn cost_of_twins(own_share: f64) -> (u32, f64) {
        let mut document = Document::new(Vec::new());
        let samples = Vec::from_iter((0..9).map(|turn| {
            let (side, ns) = [(None, 1600.0), (Some(0), 900.0), (Some(1), 1600.0)][turn % 3];
            let on = side
                .is_none()
                .then(|| ["twin", "other_twin"].map(|name| (name.into(), "on".into())));
            let in_force = Some(on.into_iter().flatten().collect());
            let (block, times) = (turn as u32 / 3, [Some(ns); FIGURES]);
            Sample {
                switch: side,
                system: 0,
                block,
                in_force,
                withheld: None,
                times: [Some(ns / own_share); FIGURES],
                undisturbed: [Some(ns).filter(|_| own_share == 1.0); FIGURES],
                unshared: times,
                references: Default::default(),
            }
        }));
        add(&mut document, &["twin", "other_twin"].map(switch), &samples);
        let [cost] = &document.mitigation_costs[..] else { panic!("{document:?}") };
        (cost.pairs, cost.engines[0].ns_per_packet.value.round())
    }

    #[test]
    fn an_engine_whose_interval_holds_zero_gets_no_figure_beside_one_that_has() {
        let mut document = campaign(3, || None);
        let send = &mut document.mitigation_totals[0].engines[0];
        send.ns_per_packet = Estimate { value: 79e3, low: -73e3, high: 231e3 };
        send.share_of_rate = Estimate { value: 0.638, low: -0.5, high: 0.9 };
        assert_shows(&document, "-73.00 µs to 231.0 µs");
        let page = page(&document);
        assert!(!(terminal::render(&page) + &html::render(&page)).contains("63.8%"));
    }

    #[test]
    fn a_single_round_gives_no_cost() {
        let costs = campaign(1, || None).mitigation_costs;
        assert_eq!(costs.len(), 5);
        assert!(
            costs.iter().all(|cost| cost.engines.is_empty() && cost.status != CostStatus::Measured)
        );
    }
}
