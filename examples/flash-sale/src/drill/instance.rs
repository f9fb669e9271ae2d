//! An instance of the service, as a process of its own.

use std::net::SocketAddr;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::Result;
use crate::service::Shop;

/// Prints its address, and serves until its standard input is closed.
pub async fn be_an_instance(shop: Shop) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    shop.serve(listener, async { drop(tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await) }).await
}

pub struct Instance {
    process: Child,
    pub address: SocketAddr,
}

impl Instance {
    pub async fn start(redis_url: &str, sale: &str) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .args(["instance", sale])
            .env("REDIS_URL", redis_url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let address = BufReader::new(process.stdout.take().expect("piped")).lines().next_line().await?;
        Ok(Self { process, address: address.ok_or("an instance did not start")?.parse()? })
    }

    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }

    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(kill_process(pid.ok_or("the instance has gone")?, signal)?)
    }
}
