//! Runs tasks against a lock for a while, here or in worker processes.

use std::pin::pin;
use std::time::{Duration, Instant};

use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;

use crate::contender::{Contender, Handle, Session, Tuning, connection};
use crate::report::median;
use crate::worker::Worker;

const WARM_UP: Duration = Duration::from_millis(40);
const SHORT_SPELL: Duration = Duration::from_millis(40);
const SHORT_ROUNDS: usize = 25;
/// Long enough for every task to have several turns.
pub const HOT_SPELL: Duration = Duration::from_millis(200);
const HOT_ROUNDS: usize = 11;
const COUNTER: &str = "counter";

#[derive(Clone, Copy)]
pub enum Load {
    /// Each task has a name of its own, and does nothing under it.
    OwnNames { tasks: usize },
    /// All want one name, and do nothing under it.
    OneName { tasks: usize },
    /// All want one name, and under it GET a counter and SET it one higher.
    Hot { processes: usize, tasks: usize },
}

#[derive(Clone, Copy, Default)]
pub struct Measured {
    pub cycles: f64,
    pub seconds: f64,
    pub seconds_inside: f64,
    pub longest_wait: f64,
}

impl Measured {
    pub fn rate(self) -> f64 {
        self.cycles / self.seconds
    }

    /// From one holder's leaving to the next one's entering.
    pub fn gap(self) -> f64 {
        (self.seconds - self.seconds_inside) / self.cycles
    }

    fn beside(self, other: Self) -> Self {
        Self {
            cycles: self.cycles + other.cycles,
            seconds: self.seconds.max(other.seconds),
            seconds_inside: self.seconds_inside + other.seconds_inside,
            longest_wait: self.longest_wait.max(other.longest_wait),
        }
    }
}

/// Every task finishes the cycle that it is in, so a starved one's wait is counted.
pub async fn spell(handles: Vec<Handle>, counter: Option<MultiplexedConnection>, length: Duration) -> Measured {
    let started = Instant::now();
    let task = |mut handle: Handle| {
        let mut counter = counter.clone();
        tokio::spawn(async move {
            let mut measured = Measured::default();
            while started.elapsed() < length {
                let asked = Instant::now();
                let work = async {
                    let entered = Instant::now();
                    if let Some(redis) = &mut counter {
                        let count = redis.get_int(COUNTER).await.unwrap().unwrap_or(0);
                        redis.set(COUNTER, count + 1).await.unwrap();
                    }
                    measured.longest_wait = measured.longest_wait.max((entered - asked).as_secs_f64());
                    measured.seconds_inside += entered.elapsed().as_secs_f64();
                };
                handle.cycle(pin!(work)).await;
                measured.cycles += 1.0;
            }
            Measured { seconds: started.elapsed().as_secs_f64(), ..measured }
        })
    };
    let mut total = Measured::default();
    for task in handles.into_iter().map(task).collect::<Vec<_>>() {
        total = total.beside(task.await.unwrap());
    }
    total
}

/// Opens a session, and has it connect and load its scripts.
pub async fn warmed_up(contender: Contender, urls: &[String]) -> Session {
    let session = Session::open(contender, urls).await;
    spell(session.handles("warm-up", 2), None, WARM_UP).await;
    session
}

/// A contender, connected and ready to run a load again and again.
pub struct Rig {
    contender: Contender,
    load: Load,
    /// `None` if the workers have the sessions.
    session: Option<Session>,
    workers: Vec<Worker>,
    counter: MultiplexedConnection,
}

impl Rig {
    pub async fn new(load: Load, contender: Contender, urls: &[String]) -> Self {
        let (mut session, mut workers) = (None, Vec::new());
        match load {
            Load::Hot { processes: processes @ 2.., tasks } => {
                let args = ["hot", &urls[0], &contender.to_string(), &tasks.to_string()];
                workers.extend((0..processes).map(|_| Worker::start(&args)));
                for worker in &mut workers {
                    worker.hear().await;
                }
            }
            _ => session = Some(warmed_up(contender, urls).await),
        }
        // Any node will do for a load that has no counter.
        let url = urls[0].replace("+cluster", "");
        let counter = connection(url.split(',').next().unwrap()).await;
        Self { contender, load, session, workers, counter }
    }

    pub async fn run(&mut self) -> Measured {
        let tasks = match (self.load, &self.session) {
            (Load::OwnNames { tasks }, Some(session)) => {
                let handles = (0..tasks).flat_map(|task| session.handles(&format!("own-{task}"), 1));
                return spell(handles.collect(), None, SHORT_SPELL).await;
            }
            (Load::OneName { tasks }, Some(session)) => {
                return spell(session.handles("one", tasks), None, SHORT_SPELL).await;
            }
            (Load::OwnNames { tasks } | Load::OneName { tasks } | Load::Hot { tasks, .. }, _) => tasks,
        };
        self.counter.del(COUNTER).await.unwrap();
        let mut total = match &self.session {
            Some(session) => spell(session.handles("hot", tasks), Some(self.counter.clone()), HOT_SPELL).await,
            None => Measured::default(),
        };
        for worker in &mut self.workers {
            worker.prompt().await;
        }
        for worker in &mut self.workers {
            let [cycles, seconds, seconds_inside, longest_wait] = worker.hear().await[..] else {
                panic!("a worker failed")
            };
            total = total.beside(Measured { cycles, seconds, seconds_inside, longest_wait });
        }
        let counted = self.counter.get_int(COUNTER).await.unwrap();
        assert_eq!(counted, Some(total.cycles as isize), "{} lost an update", self.contender);
        total
    }

    pub async fn close(self) {
        if let Some(session) = self.session {
            session.close().await;
        }
    }
}

impl Load {
    /// Runs the contenders in turn, in many short rounds, so that a change in
    /// the machine's speed falls on all alike. Gives each one's rounds.
    pub async fn compare(self, contenders: &[Contender], urls: &[String]) -> Vec<Rounds> {
        let rounds = match self {
            Self::Hot { .. } => HOT_ROUNDS,
            _ if contenders.len() == 1 => HOT_ROUNDS,
            _ => SHORT_ROUNDS,
        };
        self.compare_over(rounds, contenders, urls).await
    }

    async fn compare_over(self, rounds: usize, contenders: &[Contender], urls: &[String]) -> Vec<Rounds> {
        let (mut rigs, mut results) = (Vec::new(), Vec::new());
        for contender in contenders {
            rigs.push(Rig::new(self, *contender, urls).await);
            results.push(Rounds(Vec::new()));
        }
        for _ in 0..rounds {
            for (rig, rounds) in rigs.iter_mut().zip(&mut results) {
                rounds.0.push(rig.run().await);
            }
        }
        for rig in rigs {
            rig.close().await;
        }
        results
    }

    /// The rival at its fastest under this load: with TCP_NODELAY or without, and with one of these pauses between tries.
    pub async fn best(self, rival: fn(Tuning) -> Contender, retries: &[u64], urls: &[String]) -> Contender {
        let tunings = retries.iter().flat_map(|&retry| [true, false].map(|nodelay| Tuning { retry, nodelay }));
        let settings: Vec<_> = tunings.map(rival).collect();
        let results = self.compare_over(if retries.len() == 1 { 5 } else { 1 }, &settings, urls).await;
        settings.into_iter().zip(results).max_by(|a, b| a.1.rate().total_cmp(&b.1.rate())).unwrap().0
    }
}

pub struct Rounds(Vec<Measured>);

impl Rounds {
    pub fn median(&self, figure: impl Fn(Measured) -> f64) -> f64 {
        median(self.0.iter().copied().map(figure))
    }

    pub fn rate(&self) -> f64 {
        self.median(Measured::rate)
    }

    /// The median, over the rounds, of how many times as fast as `other` it was.
    pub fn over(&self, other: &Self) -> f64 {
        median(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours.rate() / theirs.rate()))
    }
}
