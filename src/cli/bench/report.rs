//! The figures of a run.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use crate::cli::{say, table};

#[derive(Default)]
pub struct Report {
    workload: String,
    stats: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    workload: String,
    figure: String,
    value: f64,
    unit: &'static str,
}

impl Report {
    pub fn begin(&mut self, workload: impl ToString) {
        self.workload = workload.to_string();
    }

    pub fn add(&mut self, figure: impl ToString, value: f64, unit: &'static str) {
        self.stats.push(Figure {
            workload: self.workload.clone(),
            figure: figure.to_string(),
            value,
            unit,
        });
    }

    pub fn rate(&mut self, figure: impl ToString, messages: u32, taken: Duration) {
        self.add(figure, f64::from(messages) / taken.as_secs_f64(), "messages/s");
    }

    pub fn time(&mut self, figure: impl ToString, time: Duration) {
        self.add(figure, time.as_secs_f64() * 1000.0, "ms");
    }

    /// Takes the times of messages that went one at a time.
    pub fn latencies(&mut self, mut times: Vec<Duration>) {
        times.sort();
        for percent in [50, 99] {
            self.time(format!("one at a time, p{percent}"), times[times.len() * percent / 100]);
        }
    }

    pub fn cpu(&mut self, figure: impl ToString, used: Duration, messages: u32) {
        self.add(figure, used.as_secs_f64() * 1e6 / f64::from(messages), "µs");
    }

    pub fn memory(&mut self, figure: impl ToString, size: ByteSize) {
        self.add(figure, size.as_mib(), "MiB");
    }

    pub fn print_json(self) -> anyhow::Result<()> {
        say!("{}", serde_json::to_string_pretty(&self.stats)?);
        Ok(())
    }

    pub fn print_table(self) -> anyhow::Result<()> {
        let workloads = self.stats.chunk_by(|a, b| a.workload == b.workload);
        let rows = workloads.flat_map(|stats| stats.iter().enumerate()).map(|(place, row)| {
            let decimals = if row.value < 10.0 { 2 } else { 0 };
            let workload = if place == 0 { row.workload.clone() } else { String::new() };
            [workload, row.figure.clone(), format!("{:.decimals$} {}", row.value, row.unit)]
        });
        table::print(["workload", "figure", "value"], rows)
    }
}
