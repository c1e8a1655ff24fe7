//! Rendering one scrape in Prometheus's text format.
//!
//! Single metrics go through a recorder of the `metrics` crate. Histograms arrive already counted, and a recorder would
//! take microseconds for each of the many per-queue series, so both are written directly.

use std::collections::HashMap;
use std::fmt::Write;

use crossdock_core::admin::Histogram;
use metrics::{Counter, Gauge, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::formatting::{sanitize_label_value, write_help_line, write_type_line};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

/// The highest value that each counter has shown. A total can fall short for one scrape while a queue is being deleted,
/// and Prometheus would take that for a restart.
pub(super) type CounterFloors = HashMap<(&'static str, String), u64>;

/// A metric with one series for each object: its name, its help text, and how to read its value.
pub(super) type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

pub(super) struct Exposition<'a> {
    recorder: EscapingRecorder,
    lines: String,
    floors: &'a mut CounterFloors,
}

impl<'a> Exposition<'a> {
    pub(super) fn new(floors: &'a mut CounterFloors) -> Self {
        Self { recorder: EscapingRecorder(PrometheusBuilder::new().build_recorder()), lines: String::new(), floors }
    }

    /// Adds the metrics that `report` emits through the macros of the `metrics` crate.
    pub(super) fn record(&self, report: impl FnOnce()) {
        metrics::with_local_recorder(&self.recorder, report);
    }

    pub(super) fn gauge(&self, name: &'static str, help: &'static str, labels: Labels<'_>, value: f64) {
        self.record(|| {
            metrics::describe_gauge!(name, help);
            metrics::gauge!(name, to_labels(labels)).set(value);
        });
    }

    pub(super) fn counter(&mut self, name: &'static str, help: &'static str, labels: Labels<'_>, value: u64) {
        let counter_floor = self.floors.entry((name, format_labels(labels))).or_default();
        *counter_floor = value.max(*counter_floor);
        let value = *counter_floor;
        self.record(|| {
            metrics::describe_counter!(name, help);
            metrics::counter!(name, to_labels(labels)).absolute(value);
        });
    }

    /// Writes a histogram for each row. Labels come from [`format_labels`]. Bounds and sums are divided by `unit`.
    pub(super) fn histograms(&mut self, name: &str, help: &str, unit: f64, rows: &[(String, &Histogram)]) {
        self.begin(name, help, "histogram");
        for (labels, histogram) in rows {
            let bounds = histogram.bounds.iter().map(|&bound| (bound as f64 / unit).to_string());
            let comma = if labels.is_empty() { "" } else { "," };
            let mut total = 0;
            for (bound, count) in bounds.chain(["+Inf".into()]).zip(&histogram.counts) {
                total += count;
                self.line([name, "_bucket"], &format!("{labels}{comma}le=\"{bound}\""), total as f64);
            }
            self.line([name, "_sum"], labels, histogram.sum as f64 / unit);
            self.line([name, "_count"], labels, total as f64);
        }
    }

    /// Writes each metric for each row. Labels come from [`format_labels`]. A metric whose name ends in `_total` is a
    /// counter.
    pub(super) fn table<T>(&mut self, columns: &[Metric<T>], rows: &[(String, T)]) {
        let width: usize = columns.iter().map(|(name, ..)| name.len() + 8).sum();
        self.lines.reserve(rows.iter().map(|(labels, _)| width + columns.len() * labels.len()).sum());
        for &(name, help, read) in columns.iter().filter(|_| !rows.is_empty()) {
            self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
            for (labels, row) in rows {
                self.line([name, ""], labels, read(row));
            }
        }
    }

    fn begin(&mut self, name: &str, help: &str, kind: &str) {
        write_help_line(&mut self.lines, name, None, None, help);
        write_type_line(&mut self.lines, name, None, None, kind);
    }

    fn line(&mut self, name: [&str; 2], labels: &str, value: f64) {
        self.lines.extend(name);
        if !labels.is_empty() {
            self.lines.extend(["{", labels, "}"]);
        }
        // Whole numbers are written several times faster.
        let _ = match value as u64 {
            whole if whole as f64 == value => writeln!(self.lines, " {whole}"),
            _ => writeln!(self.lines, " {value}"),
        };
    }

    pub(super) fn finish(self) -> String {
        self.lines + &self.recorder.0.handle().render()
    }
}

/// Formats labels as they appear between the braces of a series.
pub(super) fn format_labels(labels: Labels<'_>) -> String {
    let mut joined = String::new();
    for (name, value) in labels {
        let comma = if joined.is_empty() { "" } else { "," };
        joined.extend([comma, name, "=\"", &sanitize_label_value(&double_backslashes(value)), "\""]);
    }
    joined
}

fn to_labels(labels: Labels<'_>) -> Vec<Label> {
    labels.iter().map(|&(name, value)| Label::new(name, value.to_owned())).collect()
}

/// The exporter treats a backslash before a backslash or a quote as already escaped. Doubling every backslash prevents
/// that.
fn double_backslashes(value: &str) -> String {
    value.replace('\\', "\\\\")
}

/// A recorder whose label values reach Prometheus as they were given.
struct EscapingRecorder(PrometheusRecorder);

fn escaped(key: &Key) -> Key {
    let labels = key.labels().map(|label| Label::new(label.key().to_owned(), double_backslashes(label.value())));
    Key::from_parts(key.name().to_owned(), labels.collect::<Vec<_>>())
}

impl Recorder for EscapingRecorder {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.0.describe_counter(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.0.describe_gauge(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.0.describe_histogram(name, unit, help);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.0.register_counter(&escaped(key), metadata)
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.0.register_gauge(&escaped(key), metadata)
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> metrics::Histogram {
        self.0.register_histogram(&escaped(key), metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_are_escaped_alike_on_both_paths() {
        let labels = [("queue", "a\\\"b\\\\c\\\nd\\")];
        let mut floors = CounterFloors::new();
        let mut page = Exposition::new(&mut floors);
        page.gauge("single", "", &labels, 1.0);
        page.table(&[("many", "", |()| 1.0)], &[(format_labels(&labels), ())]);
        assert_eq!(page.finish().matches(r#"{queue="a\\\"b\\\\c\\\nd\\"} 1"#).count(), 2);
    }

    #[test]
    fn counter_never_steps_back() {
        let mut floors = CounterFloors::new();
        for (counted, shown) in [(5, 5), (3, 5), (6, 6)] {
            let mut page = Exposition::new(&mut floors);
            page.counter("things_total", "", &[], counted);
            assert!(page.finish().contains(&format!("\nthings_total {shown}\n")));
        }
    }
}
