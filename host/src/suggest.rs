//! The way out of a typo.

const LIKENESS: f64 = 0.8;
const LONGEST_LIST: usize = 30;

/// Names the candidate that was probably meant, or else all of them.
pub fn instead_of<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let mut candidates: Vec<_> = candidates.into_iter().collect();
    candidates.sort_unstable();
    candidates.dedup();
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    match candidates.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) >= LIKENESS => format!("did you mean `{best}`?"),
        Some(_) if candidates.len() > LONGEST_LIST => {
            format!("there are {}, …", candidates[..LONGEST_LIST].join(", "))
        }
        Some(_) => format!("there are {}", candidates.join(", ")),
        None => "there are none".into(),
    }
}
