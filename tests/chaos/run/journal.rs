//! One process's part of the history.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use chaos::history::{EXTENSION, Effect, Event, Fault, Process, Record, Time};
use nix::time::{ClockId, clock_gettime};
use test_support::millis;
use tokio::time::sleep;

pub fn now() -> Time {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

pub struct Journal {
    pub process: Process,
    file: File,
}

impl Journal {
    pub fn create(dir: &Path, process: Process) -> Self {
        let path = dir.join(process.to_string()).with_extension(EXTENSION);
        Self { process, file: File::options().create_new(true).append(true).open(path).unwrap() }
    }

    pub fn note(&self, event: Event) {
        self.note_at(now(), event);
    }

    /// One unbuffered write, so that the record survives SIGKILL.
    pub fn note_at(&self, at: Time, event: Event) {
        let mut line = serde_json::to_vec(&Record { at, by: self.process, event }).unwrap();
        line.push(b'\n');
        (&self.file).write_all(&line).unwrap();
    }

    /// Notes a fault that ends now.
    pub fn note_fault(&self, name: &str, since: Time, effect: Effect) {
        self.note(Event::Fault(Fault { name: name.into(), since, effect }));
    }

    /// Lets the checker tell a busy machine from a slow lock.
    pub async fn note_stalls(&self) -> ! {
        let mut last = now();
        loop {
            sleep(millis(10)).await;
            let woke = now();
            if woke - last > millis(60) {
                self.note_at(woke, Event::Stalled(last));
            }
            last = woke;
        }
    }
}
