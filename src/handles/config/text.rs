//! Reads one setting from text. An error never quotes the text, which may be a password in the wrong place.

use std::str::FromStr;
use std::time::Duration;

use super::Config;
use crate::base::duration;

impl Config {
    /// With `None` it only checks that there is such a field.
    pub(super) fn set(&mut self, field: &str, text: Option<&str>) -> Result<(), String> {
        macro_rules! fields {
            ($($name:ident: $read:expr,)+) => {
                match (field, text) {
                    $((stringify!($name), Some(text)) => self.$name = $read(text)?.into(),)+
                    ($(stringify!($name))|+, None) => {}
                    _ => return Err(format!("there is no such setting; they are {}", [$(stringify!($name)),+].join(", "))),
                }
            };
        }
        fields! {
            url: as_given::<String>,
            redlock: urls,
            max_ttl: span,
            prefix: as_given::<String>,
            ttl: span,
            request_timeout: span,
            outage_limit: span,
            waiter_lease: span,
            warn_after_wait: span,
            warn_after_hold: span,
            local_cache_bytes: number::<usize>,
            min_replicas: number::<u32>,
            restart_grace: span,
            allow_eviction: switch,
            polling_only: switch,
            messages_url: as_given::<String>,
            own_thread: switch,
            password_file: as_given::<std::path::PathBuf>,
            tls_ca: as_given::<std::path::PathBuf>,
            tls_cert: as_given::<std::path::PathBuf>,
            tls_key: as_given::<std::path::PathBuf>,
            tls_server_name: as_given::<String>,
        }
        Ok(())
    }
}

fn as_given<T: for<'a> From<&'a str>>(text: &str) -> Result<T, &'static str> {
    Ok(text.into())
}

/// A comma may also be part of a password, so it separates only where a URL follows.
fn urls(text: &str) -> Result<Vec<String>, &'static str> {
    let mut urls: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        for (at, part) in word.trim_matches(',').split(',').enumerate().filter(|&(at, part)| at > 0 || !part.is_empty())
        {
            match urls.last_mut() {
                Some(last) if at > 0 && !part.contains("://") => last.extend([",", part]),
                _ => urls.push(part.into()),
            }
        }
    }
    Ok(urls)
}

/// Other libraries take a bare number for milliseconds, and the command's flags take it for seconds.
fn span(text: &str) -> Result<Duration, &'static str> {
    match duration::parse(text)? {
        span if !span.is_zero() && text.trim().parse::<f64>().is_ok() => {
            Err("a duration needs a unit, as in 30s or 500ms")
        }
        span => Ok(span),
    }
}

fn number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().replace('_', "").parse().map_err(|_| "expected a whole number, with no unit, that is not negative")
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}
