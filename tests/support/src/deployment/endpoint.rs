//! What a client connects to, in a form that can be passed to another process.

use std::{fmt, slice, str::FromStr};

use deadpool_redis::{Config, Runtime};
use redlatch::{Builder, Client, Redlock};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Url(String),
    Pool(String),
    Redlock(Vec<String>),
}

impl Endpoint {
    pub fn builder(&self) -> Builder {
        match self {
            Self::Url(url) => Client::builder(url),
            Self::Pool(url) => Client::builder(Config::from_url(url).create_pool(Some(Runtime::Tokio1)).unwrap()),
            Self::Redlock(urls) => Client::builder(Redlock::new(urls)),
        }
    }

    pub fn urls(&self) -> &[String] {
        match self {
            Self::Url(url) | Self::Pool(url) => slice::from_ref(url),
            Self::Redlock(urls) => urls,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Url(_) => "url",
            Self::Pool(_) => "pool",
            Self::Redlock(_) => "redlock",
        };
        write!(f, "{kind} {}", self.urls().join(" "))
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(' ') {
            Some(("url", url)) => Ok(Self::Url(url.into())),
            Some(("pool", url)) => Ok(Self::Pool(url.into())),
            Some(("redlock", urls)) => Ok(Self::Redlock(urls.split(' ').map(String::from).collect())),
            _ => Err(format!("not an endpoint: {text:?}")),
        }
    }
}
