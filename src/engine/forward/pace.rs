//! Fits a link's batches to it. One is out at a time, so a long link needs large ones to stay full,
//! and a thin link small ones so that urgent messages do not wait.

use std::time::Duration;

const FIRST_BYTES: u64 = 128 * 1024;
const LEAST_BYTES: u64 = 16 * 1024;
const USUAL_BYTES: u64 = 1 << 20;
/// A batch takes about five times its size in memory on its way to the disk.
const MOST_BYTES: u64 = 4 << 20;
/// From this round trip on, a batch may have twice `MOST_BYTES`, or even a modest link would stand idle.
const SATELLITE_TRIP: Duration = Duration::from_millis(400);
/// A batch that takes this many round trips leaves the link idle for a tenth of the time.
const ROUND_TRIPS_PER_BATCH: f64 = 10.0;
const LEAST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Pace {
    /// The shortest, and that of the latest small batch.
    round_trip: Option<Duration>,
    latest_trip: Duration,
    bytes_per_second: Option<f64>,
    batch_bytes: Option<u64>,
}

impl Pace {
    pub fn is_measured(&self) -> bool {
        self.round_trip.is_some()
    }

    pub fn batch_bytes(&self) -> u64 {
        self.batch_bytes.unwrap_or(FIRST_BYTES)
    }

    pub fn note(&mut self, bytes: u64, taken: Duration) {
        let round_trip =
            *self.round_trip.insert(self.round_trip.map_or(taken, |least| least.min(taken)));
        if bytes < LEAST_BYTES {
            self.latest_trip = taken;
        }
        if bytes >= self.batch_bytes() / 2 || (bytes >= LEAST_BYTES && taken > LEAST_TIMEOUT) {
            let rate = *self
                .bytes_per_second
                .insert(bytes as f64 / (taken - round_trip).as_secs_f64().max(0.001));
            // On a short link the time is the neighbour's work, which a larger batch does not hide.
            let to_fill = if round_trip > Duration::from_millis(20) {
                rate * ROUND_TRIPS_PER_BATCH * round_trip.as_secs_f64()
            } else {
                0.0
            };
            let wanted = (to_fill as u64).max(USUAL_BYTES.min(rate as u64));
            let most = if round_trip < SATELLITE_TRIP { MOST_BYTES } else { 2 * MOST_BYTES };
            self.batch_bytes = Some(wanted.clamp(LEAST_BYTES, most.min(16 * self.batch_bytes())));
        }
    }

    /// Says how long a batch may go without a receipt before other ways are preferred.
    pub fn timeout(&self, bytes: u64) -> Duration {
        let sending = self.bytes_per_second.map_or(0.0, |rate| bytes as f64 / rate);
        let usual = self.round_trip.unwrap_or_default() + Duration::from_secs_f64(sending);
        // Else a link that has become slower would be given up at every batch.
        LEAST_TIMEOUT + self.latest_trip.max(3 * usual)
    }
}

#[cfg(test)]
#[test]
fn a_fast_links_batches_grow_only_as_far_as_its_round_trip_allows() {
    let mebibytes = [1, 50, 600].map(Duration::from_millis).map(|round_trip| {
        let mut pace = Pace::default();
        pace.note(0, round_trip);
        (0..5).for_each(|_| pace.note(pace.batch_bytes(), round_trip + Duration::from_millis(10)));
        pace.batch_bytes() >> 20
    });
    assert_eq!(mebibytes, [1, 4, 8]);
}
