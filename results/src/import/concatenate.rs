//! Making one document of many.

use crate::record::Document;

/// Joins `documents` in order with `append`. Neighbours are joined in pairs, because each append
/// scans the runs before it: one at a time would take quadratic time.
pub fn concatenate(mut documents: Vec<Document>, append: fn(&mut Document, Document)) -> Document {
    while documents.len() > 1 {
        let mut rest = std::mem::take(&mut documents).into_iter();
        while let Some(mut first) = rest.next() {
            if let Some(second) = rest.next() {
                append(&mut first, second);
            }
            documents.push(first);
        }
    }
    documents.pop().unwrap_or_else(|| Document::new(Vec::new()))
}
