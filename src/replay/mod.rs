//! Fixtures, and the player that sends them through a network and compares what happens.
//!
//! It reads and writes fixtures' folders, starts nodes through `harness`, and talks to them as a
//! client. It prints nothing.

pub mod fixture;
mod judge;
mod player;
mod stage;
mod stand_in;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;

use self::fixture::{Action, Fixture, update_expectations};
use self::player::{Player, Venue};
use self::stage::Stage;
use crate::client::Client;
use crate::model::Address;

/// Makes a client of a node that is running already.
pub type Connect = Box<dyn Fn() -> anyhow::Result<Client>>;

/// Each field is the flag of `waystation replay` that has its name.
pub struct Settings {
    pub topology: Option<PathBuf>,
    pub to: Option<Address>,
    pub from: Option<Address>,
    pub live: Option<Connect>,
    pub speed: Option<f64>,
    pub update: bool,
    pub timeout: Duration,
}

/// Plays one fixture. `report` is given each request's file, and what was not as expected.
pub async fn play(
    fixture: &mut Fixture,
    settings: &Settings,
    progress: ProgressBar,
    mut report: impl FnMut(&Fixture, &str, Vec<String>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for keys in fixture.steps.iter_mut().map(|step| &mut step.keys) {
        if (keys.send.is_some() || keys.call.is_some()) && keys.to.is_none() && keys.path.is_none()
        {
            keys.to.clone_from(&settings.to);
        }
    }
    let venue = match (&settings.live, settings.topology.as_ref().or(fixture.topology.as_ref())) {
        (Some(connect), _) => Venue::Live(connect),
        (None, Some(topology)) => {
            Venue::Stage(Stage::set(topology, fixture, settings).await?.into())
        }
        (None, None) => anyhow::bail!(
            "{} has no topology.toml; give --topology or --live",
            fixture.folder.display()
        ),
    };
    let mut updates = BTreeMap::new();
    for (index, observed) in Player::new(venue, settings).play(fixture, &progress).await? {
        let Action::Post(request) = &fixture.steps[index].action else { continue };
        let mut differences = judge::faults(request, &observed, &fixture.ignore);
        if settings.update {
            updates.insert(index, judge::accept(request, &observed));
        } else {
            differences.extend(judge::unmet(request, &observed, &fixture.ignore));
        }
        report(fixture, &request.file, differences)?;
    }
    if settings.update {
        update_expectations(fixture, updates)?;
    }
    Ok(())
}
