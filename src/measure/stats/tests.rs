use std::f64::consts::TAU;

use super::*;

const BASE: [f64; 10] = [100.0, 103.0, 98.0, 101.0, 60.0, 99.0, 102.0, 104.0, 97.0, 100.5];
const NEW: [f64; 10] = [91.0, 92.0, 88.0, 93.0, 90.0, 87.0, 94.0, 90.2, 89.0, 140.0];
const SIMULATIONS: usize = 2000;

#[track_caller]
fn assert_close(ours: Option<Estimate>, expected: [f64; 3]) {
    let ours = ours.unwrap();
    for (figure, expected) in [ours.value, ours.low, ours.high].into_iter().zip(expected) {
        assert!((figure / expected - 1.0).abs() < 1e-7, "{ours:?} against {expected}");
    }
}

fn unpaired(base: &[f64], new: &[f64]) -> Option<Estimate> {
    unpaired_ratio(Sample::of_repeats(base)?, Sample::of_repeats(new)?)
}

/// Each comment names the call in SciPy 1.17.1. Ratios are of logarithms.
#[test]
fn agrees_with_scipy() {
    let pairs: Vec<_> = BASE.into_iter().zip(NEW).collect();
    // ttest_ind(new - base, zeros(10), equal_var=False, trim=0.15)
    assert_close(paired_ratio(&pairs), [0.955653091, 0.802692462, 1.137761814]);
    // ttest_rel(new[:4], base[:4])
    assert_close(paired_ratio(&pairs[..4]), [0.905425125, 0.885921119, 0.925358520]);
    // ttest_ind(new[:7], base, equal_var=False, trim=0.15)
    assert_close(unpaired(&BASE, &NEW[..7]), [0.907429179, 0.874794128, 0.941281714]);
    // ttest_1samp(base[:4], 0)
    assert_close(typical(&BASE[..4]), [100.500000000, 97.187604866, 103.812395134]);

    // linregress, with its standard errors times t.ppf(0.975, 4)
    let xs = [1.0, 0.5, 0.25, 0.125, 0.0625, 0.03125];
    let ys = [3010.0, 2890.0, 2790.0, 2770.0, 2735.0, 2741.0];
    let line = fit_line(&xs.into_iter().zip(ys).collect::<Vec<_>>());
    assert_close(line.map(|line| line.slope), [288.523098792, 246.396423882, 330.649773701]);
    assert_close(line.map(|line| line.intercept), [2727.995024876, 2708.138744184, 2747.851305568]);
}

#[test]
fn too_little_gives_no_estimate() {
    assert_eq!(typical(&[1.0]), None);
    assert_eq!(typical(&[1.0, f64::NAN]), None);
    assert_eq!(paired_ratio(&[(1.0, 0.0), (1.0, 2.0)]), None);
    assert_eq!(unpaired(&[1.0, -1.0], &[1.0, 2.0]), None);
    assert_eq!(fit_line(&[(1.0, 1.0), (2.0, 2.0)]), None);
    assert_eq!(fit_line(&[(0.1, 1.0), (0.1, 2.0), (0.1, 3.0)]), None);
    assert!(Sample::of_one_run(1.0, &[1.0, 1.1]).is_none());
}

#[test]
fn repeats_without_noise_give_an_exact_ratio() {
    assert_close(unpaired(&[4.0, 4.0], &[5.0, 5.0]), [1.25; 3]);
}

#[test]
fn a_change_must_be_both_sure_and_large() {
    let judge = |low, value, high| change(Estimate { value, low, high }, 0.02);
    assert_eq!(judge(0.90, 0.95, 0.999), Change::Fell);
    assert_eq!(judge(1.001, 1.03, 1.06), Change::Rose);
    assert_eq!(judge(1.005, 1.01, 1.015), Change::Negligible);
    assert_eq!(judge(1.005, 1.015, 1.025), Change::Unsettled);
    assert_eq!(judge(0.80, 0.90, 1.01), Change::Unsettled);
}

#[test]
fn the_repeats_asked_for_settle_the_same_data() {
    let few = [(100.0, 90.0), (100.0, 95.0), (100.0, 100.0)];
    let ratio = paired_ratio(&few).unwrap();
    assert_eq!(change(ratio, 0.02), Change::Unsettled);
    let needed = repeats_needed(ratio, few.len(), 0.02).unwrap();
    assert!((4..=10).contains(&needed), "{needed}");
    let more: Vec<_> = few.into_iter().cycle().take(needed).collect();
    assert_eq!(change(paired_ratio(&more).unwrap(), 0.02), Change::Fell);

    let on_the_edge = Estimate { value: 1.0199, low: 0.9, high: 1.156 };
    assert_eq!(repeats_needed(on_the_edge, 5, 0.02), None);
}

/// Runs with 5% noise, on a machine whose speed wanders 1% a run, where one run in fifty is
/// disturbed and loses 20 to 50%.
struct Machine {
    random: fastrand::Rng,
    speed: f64,
}

impl Machine {
    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (TAU * self.random.f64()).cos()
    }

    fn run(&mut self) -> f64 {
        self.speed *= (0.01 * self.normal()).exp();
        let left = if self.random.u32(..50) == 0 { 0.5 + 0.3 * self.random.f64() } else { 1.0 };
        self.speed * left * (1.0 + 0.05 * self.normal())
    }
}

/// The share of simulated comparisons that end in one of `outcomes`.
fn share(outcomes: &[Change], true_ratio: f64, repeats: usize, threshold: f64) -> f64 {
    let mut machine = Machine { random: fastrand::Rng::with_seed(5301), speed: 1e6 };
    let hits = (0..SIMULATIONS).filter(|_| {
        let pairs: Vec<_> =
            (0..repeats).map(|_| (machine.run(), machine.run() * true_ratio)).collect();
        outcomes.contains(&change(paired_ratio(&pairs).unwrap(), threshold))
    });
    hits.count() as f64 / SIMULATIONS as f64
}

#[test]
fn like_against_like_is_rarely_called_a_change() {
    for repeats in [3, 5, 7, 10, 20] {
        // With no threshold to help, the interval alone must hold.
        let false_alarms = share(&[Change::Rose, Change::Fell], 1.0, repeats, 0.0);
        println!("{repeats} repeats: {false_alarms}");
        assert!(false_alarms <= 0.065, "{false_alarms} at {repeats} repeats");
    }
}

#[test]
fn a_slowdown_of_a_tenth_is_found_in_ten_repeats() {
    let found = share(&[Change::Fell], 0.9, 10, 0.02);
    println!("found: {found}");
    assert!(found >= 0.9, "{found}");
}
