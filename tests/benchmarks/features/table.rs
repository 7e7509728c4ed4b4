//! Samples, printed as a table in Markdown.

use std::fmt;

pub struct Table {
    unit: &'static str,
    runs: usize,
    /// Each with its row, its column and its scale.
    samples: Vec<(String, String, usize, f64)>,
}

impl Table {
    pub fn new(unit: &'static str, runs: usize) -> Self {
        Self { unit, runs, samples: Vec::new() }
    }

    pub fn add(&mut self, row: &str, column: &str, scale: usize, value: f64) {
        self.samples.push((row.into(), column.into(), scale, value));
    }

    /// For a table of one column.
    pub fn repeat(&mut self, row: &str, scale: usize, mut measure: impl FnMut() -> f64) {
        (0..self.runs).for_each(|_| self.add(row, "", scale, measure()));
    }

    fn distinct<'a>(
        &'a self,
        part: impl Fn(&'a (String, String, usize, f64)) -> &'a str,
    ) -> Vec<&'a str> {
        let mut seen = std::collections::BTreeSet::new();
        self.samples.iter().map(part).filter(|name| seen.insert(*name)).collect()
    }

    /// The median, and the range as a share of that.
    fn cell(&self, row: &str, column: &str, scale: usize) -> Option<(f64, f64)> {
        let own = self.samples.iter().filter(|it| (&*it.0, &*it.1, it.2) == (row, column, scale));
        let mut values: Vec<_> = own.map(|it| it.3).collect();
        values.sort_by(f64::total_cmp);
        let median = *values.get(values.len() / 2)?;
        Some((median, (values.last()? - values[0]) / median))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.distinct(|it| &it.0);
        let columns = self.distinct(|it| &it.1);
        if rows.is_empty() {
            return Ok(());
        }
        writeln!(out, "| {}, usual size / ten times | {} |", self.unit, columns.join(" | "))?;
        writeln!(out, "| --- |{}", " ---: |".repeat(columns.len()))?;
        let mut ranges = Vec::new();
        for row in rows {
            write!(out, "| {row} |")?;
            for column in &columns {
                let cells = crate::SCALES.iter().filter_map(|scale| self.cell(row, column, *scale));
                let shown = cells.map(|(median, range)| {
                    ranges.push(range * 100.0);
                    format!("{median:.0}")
                });
                write!(out, " {} |", shown.collect::<Vec<_>>().join(" / "))?;
            }
            writeln!(out)?;
        }
        ranges.sort_by(f64::total_cmp);
        let [usual, high] = [50, 90].map(|share| ranges[ranges.len() * share / 100]);
        writeln!(
            out,
            "\nMedians of {}. A cell's range is {usual:.0}% of it as a rule, and at most {high:.0}% in nine of ten.\n",
            self.runs
        )
    }
}
