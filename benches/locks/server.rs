//! The server that most sections use, and what it counts.

use std::time::Duration;

use redis::InfoDict;
use redlatch::testing::Server;

use crate::contender::connection;
use crate::delay;

pub struct Bench {
    pub server: Server,
    pub urls: Vec<String>,
    /// Empty, or words for a title.
    pub distance: String,
}

/// What the server did since the counters were last read.
#[derive(Clone, Copy)]
pub struct Tally {
    pub script_calls: f64,
    pub messages: f64,
    /// `None` before Redis 7.0.
    pub script_p99_micros: Option<f64>,
}

/// As SLOWLOG gives it. The third is how many microseconds it took, and the fourth is the command.
type SlowCommand = (u64, u64, u64, Vec<Vec<u8>>, String, String);

impl Bench {
    pub async fn start(round_trip: Duration) -> Self {
        let server = Server::builder().process().start().await.unwrap();
        let (address, distance) = match round_trip {
            Duration::ZERO => (server.addr(), String::new()),
            _ => (delay::start(server.addr(), round_trip), format!(", {} ms away", round_trip.as_millis())),
        };
        Self { server, urls: vec![format!("redis://{address}")], distance }
    }

    async fn info(&self, section: &str) -> InfoDict {
        redis::cmd("INFO").arg(section).query_async(&mut connection(&self.server.url()).await).await.unwrap()
    }

    pub async fn describe(&self) {
        let version: String = self.info("server").await.get("redis_version").unwrap();
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let cores = std::thread::available_parallelism().unwrap();
        println!("Redis {version}; {cores} cores of {}.", cpu.unwrap_or("an unknown processor"));
    }

    async fn query<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        redis::Cmd::new().arg(command).query_async(&mut connection(&self.server.url()).await).await.unwrap()
    }

    pub async fn used_memory(&self) -> f64 {
        self.info("memory").await.get("used_memory").unwrap()
    }

    /// For timing scripts. SLOWLOG also counts the time in which a server has no core, so this one is scheduled ahead of
    /// its clients. That needs Linux and root.
    pub async fn start_with_priority() -> Self {
        let bench = Self::start(Duration::ZERO).await;
        let process: String = bench.info("server").await.get("process_id").unwrap();
        if !std::process::Command::new("chrt")
            .args(["--fifo", "--pid", "1", &process])
            .status()
            .is_ok_and(|status| status.success())
        {
            println!("\nThe server could not be given priority, so its times include waits for a core.");
        }
        bench
    }

    pub async fn flush(&self) {
        self.query(&["FLUSHALL"]).await
    }

    /// Starts to note the commands that take longer than this.
    pub async fn watch_for_slow_commands(&self, slower_than: Duration) {
        self.query::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", &slower_than.as_micros().to_string()]).await;
        self.query::<()>(&["CONFIG", "SET", "slowlog-max-len", "100000"]).await;
        self.query(&["SLOWLOG", "RESET"]).await
    }

    /// How long each slow script took. That includes any time in which the server was not given a core.
    pub async fn slow_scripts(&self) -> Vec<Duration> {
        let log: Vec<SlowCommand> = self.query(&["SLOWLOG", "GET", "100000"]).await;
        let scripts = log.into_iter().filter(|entry| entry.3[0].starts_with(b"EVAL"));
        scripts.map(|entry| Duration::from_micros(entry.2)).collect()
    }

    pub async fn take_tally(&self) -> Tally {
        let info = self.info("everything").await;
        let figure = |line: &str, name: &str| {
            let line: String = info.get(line)?;
            line.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse::<f64>().ok())
        };
        let scripts = |name| ["cmdstat_eval", "cmdstat_evalsha"].iter().filter_map(|line| figure(line, name)).sum();
        let tally = Tally {
            script_calls: scripts("calls"),
            messages: figure("cmdstat_publish", "calls").unwrap_or(0.0),
            script_p99_micros: figure("latency_percentiles_usec_evalsha", "p99"),
        };
        redis::cmd("CONFIG").arg("RESETSTAT").exec_async(&mut connection(&self.server.url()).await).await.unwrap();
        tally
    }
}
