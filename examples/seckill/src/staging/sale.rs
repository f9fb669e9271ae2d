//! One sale: starts the workers, kills one, pauses another, and shows how it goes.

use std::cell::RefCell;
use std::collections::HashSet;
use std::env;
use std::path::Path;
use std::process::Stdio;

use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::sleep;

use super::{BUYERS, DATABASE, TTL, UNITS, WORKERS, Way, says};
use crate::Result;
use crate::shop::{Shop, Totals};

/// Progress is shown when this many buyers have been served.
const MILESTONES: [usize; 5] = [50, 200, 500, 2_000, BUYERS as usize];

struct Sale<'a> {
    way: Way,
    url: &'a str,
    dir: &'a Path,
    shop: Shop,
    served: RefCell<HashSet<u32>>,
}

struct Worker {
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

pub async fn run(way: Way, url: &str) -> Result<Totals> {
    let dir = TempDir::with_prefix("seckill-")?;
    let shop = Shop::create(&dir.path().join(DATABASE), UNITS)?;
    let sale = Sale { way, url, dir: dir.path(), shop, served: Default::default() };
    let workers = try_join_all((0..WORKERS).map(|index| sale.hire(index))).await?;
    try_join_all((0..).zip(workers).map(|(index, worker)| sale.supervise(index, worker))).await?;
    if sale.served.borrow().len() != BUYERS as usize {
        return Err("some buyers were never served".into());
    }
    Ok(sale.shop.totals()?)
}

impl Sale<'_> {
    async fn hire(&self, index: u32) -> Result<Worker> {
        let mut process = Command::new(env::current_exe()?)
            .args(["worker", self.way.name(), &index.to_string()])
            .arg(self.dir)
            .env("REDIS_URL", self.url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let input = process.stdin.take().expect("piped");
        let mut output = BufReader::new(process.stdout.take().expect("piped")).lines();
        match output.next_line().await?.as_deref() {
            Some(says::READY) => Ok(Worker { process, input, output }),
            _ => Err(format!("worker {index} did not start").into()),
        }
    }

    async fn supervise(&self, index: u32, mut worker: Worker) -> Result<()> {
        worker.input.write_all(b"start\n").await?;
        while let Some(line) = worker.output.next_line().await? {
            match line.as_str() {
                says::KILL_ME => {
                    worker.process.kill().await?;
                    println!("  worker {index} is killed between its read and its write; a new one takes over");
                    worker = self.hire(index).await?;
                    worker.input.write_all(b"start\n").await?;
                }
                says::PAUSE_ME => {
                    println!("  worker {index} is paused between its read and its write");
                    self.wake_when_stale(&worker.process).await?;
                    println!("  worker {index} wakes and writes what it read long ago");
                }
                buyer => self.count(buyer.parse()?)?,
            }
        }
        match worker.process.wait().await? {
            status if status.success() => Ok(()),
            status => Err(format!("worker {index} failed: {status}").into()),
        }
    }

    /// Leaves the worker paused until its lease is over and the others have sold more.
    async fn wake_when_stale(&self, worker: &Child) -> Result<()> {
        let sold = self.shop.sold()?;
        for _ in 0..5 {
            sleep(TTL * 3 / 2).await;
            if self.shop.sold()? > sold {
                break;
            }
        }
        let pid = worker.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(kill_process(pid.ok_or("the paused worker has gone")?, Signal::CONT)?)
    }

    fn count(&self, buyer: u32) -> Result<()> {
        let mut served = self.served.borrow_mut();
        if served.insert(buyer) && MILESTONES.contains(&served.len()) {
            println!("  {:>4} buyers served, {:>4} units sold", served.len(), self.shop.sold()?);
        }
        Ok(())
    }
}
