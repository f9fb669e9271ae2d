//! This same program as another process, answering with lines of numbers.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::contender::connection;
use crate::{crowd, handover, holding, load, orders};

pub const FLAG: &str = "--worker";

pub struct Worker {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    pub fn start(args: &[&str]) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut child = command
            .arg(FLAG)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, answers }
    }

    pub async fn prompt(&mut self) {
        self.tell("").await;
    }

    pub async fn tell(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    pub async fn hear(&mut self) -> Vec<f64> {
        let line = self.answers.next_line().await.unwrap().expect("the worker answers");
        line.split_whitespace().map(|number| number.parse().unwrap()).collect()
    }
}

/// Blocks the main thread, which has nothing else to do. False once the parent is gone.
pub fn prompted() -> bool {
    std::io::stdin().lines().next().is_some()
}

pub fn say(numbers: &[f64]) {
    println!("{}", numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
}

pub async fn serve(args: &[String]) {
    let urls = &args[1..2];
    match args[0].as_str() {
        "hot" => {
            let session = load::warmed_up(args[2].parse().unwrap(), urls).await;
            let counter = connection(&urls[0]).await;
            say(&[]);
            while prompted() {
                let handles = session.handles("hot", args[3].parse().unwrap());
                let measured = load::spell(handles, Some(counter.clone()), load::HOT_SPELL).await;
                say(&[measured.cycles, measured.seconds, measured.seconds_inside, measured.longest_wait]);
            }
        }
        "crowd" => crowd::serve(urls, &args[2..]).await,
        "orders" => orders::serve(urls, &args[2..]).await,
        "wait" => handover::wait_when_prompted(args[2].parse().unwrap(), urls).await,
        "hold" => holding::hold(urls, args[2].parse().unwrap(), args[3].parse().unwrap()).await,
        "queue" => holding::queue(urls, args[2].parse().unwrap()).await,
        other => panic!("no such job: {other}"),
    }
}
