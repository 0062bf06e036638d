//! How narrow a result's intervals are.

use super::comparison::{self, Judgement, Method, Options};
use super::series::SystemResults;
use crate::record::Document;
use crate::stats::{self, Estimate};

/// The widest half-width, as a share: of the variants' ratios, or else of each workload's figure.
/// `None` if one of them has no interval.
pub fn widest_margin(document: &Document) -> Option<f64> {
    let margins: Option<Vec<f64>> = match comparison::of_variants(document, &Options::default()) {
        Some(variants) => {
            let all = variants.comparisons.iter().map(|found| &found.judgement);
            // More rounds would give no interval where nothing arrives.
            let margin = |judgement: &Judgement| match judgement.found {
                Some(ratio) => Some(ratio.estimate.relative_margin()),
                None => (judgement.method == Method::Zeros).then_some(0.0),
            };
            all.map(margin).collect()
        }
        None => {
            let all = SystemResults::pooled(String::new(), document).series;
            let figures = all.iter().map(|series| stats::typical(&series.values()));
            figures.map(|figure| figure.map(Estimate::relative_margin)).collect()
        }
    };
    margins?.into_iter().reduce(f64::max).filter(|margin| margin.is_finite())
}
