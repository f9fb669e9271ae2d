//! The options that say where the locks are. A flag comes before its `REDLATCH_*` variable, and that before any default.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use redlatch::{Builder, Client, Config, Error, ErrorKind, Target};

use crate::exit::Failure;
use crate::output::complain;
use crate::{duration, hidden_urls};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Where Redis is. Given several times, the masters of a Redlock
    #[arg(
        long = "url",
        value_name = "URL",
        env = "REDIS_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379"
    )]
    urls: Vec<String>,
    /// What every key starts with
    #[arg(long, value_name = "TEXT", default_value = "lock:")]
    pub prefix: String,
    /// Count a grant once N replicas have it [default: all that the master has]
    #[arg(long, value_name = "N")]
    min_replicas: Option<u32>,

    /// Let a restarted or promoted server grant nothing for so long [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    restart_grace: Option<Duration>,

    /// Accept a server that may evict any key, a held lock too
    #[arg(long)]
    allow_eviction: bool,

    /// On Redlock, the bound on every lease; the same on all clients
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    pub max_ttl: Duration,
    /// Trust these PEM certificates instead of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Show this PEM client certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of the client certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept only certificates for this name, whatever host is dialled
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The flags and the variables together.
    #[arg(skip)]
    pub config: Config,
    /// Whether a flag or a variable says where Redis is.
    #[arg(skip)]
    pub is_named: bool,
}

pub fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// A script may have a variable of its own that starts like ours, so an unknown one is only worth a warning.
/// One whose flag is given is not read.
fn config_of_variables(matches: &ArgMatches) -> Result<Config, Failure> {
    let is_unknown = |(name, value): &(OsString, OsString)| redlatch::command::is_unknown_variable(name, value);
    let (unknown, known): (Vec<_>, Vec<_>) = std::env::vars_os().partition(is_unknown);
    for (name, _) in unknown {
        complain(format!("the variable {} is no setting of redlatch, and has no effect", name.display()));
    }
    let has_flag = |name: &OsStr| {
        let id = name.to_string_lossy().trim_start_matches("REDLATCH_").to_ascii_lowercase();
        let id = if matches!(&*id, "url" | "redlock") { "urls" } else { &id };
        matches.ids().any(|known| known == id) && is_given(matches, id)
    };
    let mut config = Config::default().with_vars(known.into_iter().filter(|(name, _)| !has_flag(name)))?;
    // It is for the pool of a service that shares these variables. The command has no pool, and gets its messages anyway.
    config.messages_url = None;
    Ok(config)
}

impl Connection {
    /// Reads the variables. `matches` are those of the subcommand.
    pub fn resolve(&mut self, matches: &ArgMatches) -> Result<(), Failure> {
        hidden_urls::restore(&mut self.urls);
        let mut config = config_of_variables(matches)?;
        let is_in_variables = config.url.is_some() || !config.redlock.is_empty();
        self.is_named = is_in_variables || matches.value_source("urls") != Some(ValueSource::DefaultValue);
        let may_drop_max_ttl = config.max_ttl.is_none() || is_given(matches, "urls");
        if !is_in_variables {
            (config.url, config.redlock) = match &self.urls[..] {
                [url] => (Some(url.clone()), Vec::new()),
                urls => (None, urls.to_vec()),
            };
        }
        macro_rules! merge {
            ($($setting:ident),+) => {$(
                match config.$setting.clone() {
                    Some(variable) => self.$setting = variable,
                    None => config.$setting = Some(self.$setting.clone()),
                }
            )+};
        }
        merge!(prefix, max_ttl);
        config.min_replicas = self.min_replicas.or(config.min_replicas);
        config.restart_grace = self.restart_grace.or(config.restart_grace);
        config.allow_eviction = self.allow_eviction.then_some(true).or(config.allow_eviction);
        // The flag has always been allowed with one server, where it has nothing to bound.
        config.max_ttl.take_if(|_| config.redlock.is_empty() && may_drop_max_ttl);
        config.tls_ca = self.tls_ca.take().or(config.tls_ca);
        config.tls_cert = self.tls_cert.take().or(config.tls_cert);
        config.tls_key = self.tls_key.take().or(config.tls_key);
        config.tls_server_name = self.tls_server_name.take().or(config.tls_server_name);
        self.config = config;
        Ok(())
    }

    pub fn is_redlock(&self) -> bool {
        !self.config.redlock.is_empty()
    }

    pub fn builder(&self) -> Result<Builder, Failure> {
        if self
            .config
            .url
            .iter()
            .chain(&self.config.redlock)
            .any(|url| redlatch::command::is_in_memory(&Target::from(url)))
        {
            let why = "memory:// excludes nobody outside one process, so the command needs a Redis URL";
            return Err(Error::new(ErrorKind::InvalidInput, why).into());
        }
        Ok(self.config.builder()?)
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        Ok(self.builder()?.connect().await?)
    }
}
