//! A replay's results, for people and for CI.

use std::process::ExitCode;

use indicatif::ProgressBar;

use crate::cli::{printable, say};
use crate::replay::Settings;
use crate::replay::fixture::Fixture;
use crate::soap::xml::Writer;

struct Case {
    fixture: String,
    file: String,
    differences: Vec<String>,
}

pub struct Report {
    /// It shows only on a terminal.
    pub progress: ProgressBar,
    cases: Vec<Case>,
}

fn failures(cases: &[Case]) -> usize {
    cases.iter().filter(|case| !case.differences.is_empty()).count()
}

impl Report {
    pub fn new(requests: u64) -> Self {
        Self { progress: ProgressBar::new(requests), cases: Vec::new() }
    }

    pub fn add(
        &mut self,
        fixture: &Fixture,
        file: &str,
        differences: Vec<String>,
    ) -> anyhow::Result<()> {
        if !differences.is_empty() {
            let lines: String = differences
                .iter()
                .flat_map(|text| text.lines())
                .map(|line| format!("\n    {}", printable(line)))
                .collect();
            self.progress.suspend(|| {
                anyhow::Ok(say!(
                    "DIFFERS {}{lines}",
                    printable(&fixture.folder.join(file).display().to_string())
                ))
            })?;
        }
        self.cases.push(Case {
            fixture: fixture.folder.display().to_string(),
            file: file.to_owned(),
            differences,
        });
        Ok(())
    }

    pub fn junit(&self) -> String {
        let case = |xml: &mut Writer, Case { fixture, file, differences }: &Case| {
            xml.tag("testcase").attribute("classname", fixture).attribute("name", file).children(
                |xml| {
                    if let Some(first) = differences.first() {
                        xml.tag("failure")
                            .optional("message", first.lines().next())
                            .text(differences.join("\n"));
                    }
                },
            );
        };
        Writer::document(|xml| {
            xml.tag("testsuites")
                .attribute("tests", self.cases.len())
                .attribute("failures", failures(&self.cases))
                .children(|xml| {
                    for cases in self.cases.chunk_by(|a, b| a.fixture == b.fixture) {
                        let suite = xml
                            .tag("testsuite")
                            .attribute("name", &cases[0].fixture)
                            .attribute("tests", cases.len());
                        suite
                            .attribute("failures", failures(cases))
                            .children(|xml| cases.iter().for_each(|one| case(xml, one)));
                    }
                });
        })
    }

    pub fn finish(self, settings: &Settings) -> anyhow::Result<ExitCode> {
        self.progress.finish_and_clear();
        let failures = failures(&self.cases);
        let verb = if settings.update { "accepted" } else { "as expected" };
        say!(
            "Replayed {} requests: {} {verb}, {failures} different.",
            self.cases.len(),
            self.cases.len() - failures
        );
        if settings.live.is_some() {
            say!(
                "A live network's queues cannot be seen, so `queues` and `arrives` were not checked."
            );
        }
        Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
