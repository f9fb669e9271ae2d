//! Durations as people type and read them.

use std::time::Duration;

const EXPECTED: &str = "expected a duration such as 500ms, 1.5s, 2m, 1h30m or 1d";

/// Numbers with units, added up. A bare number is seconds.
///
/// # Errors
///
/// Words for a message, which do not quote the text.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text.chars().all(is_numeric) {
        return part(&text, "s");
    }
    let (mut rest, mut total) = (text.as_str(), Duration::ZERO);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(EXPECTED)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total = total.saturating_add(part(number, unit.trim())?);
        rest = tail;
    }
    Ok(total)
}

fn part(number: &str, unit: &str) -> Result<Duration, &'static str> {
    let seconds = match unit {
        "ms" | "msec" | "millis" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return Err(EXPECTED),
    };
    let number: f64 = number.parse().map_err(|_| EXPECTED)?;
    Duration::try_from_secs_f64(number * seconds).map_err(|_| "that duration is too long")
}

/// Two or three figures, which `parse` reads back.
#[cfg(any(feature = "cli", test, fuzzing))]
pub fn show(span: Duration) -> String {
    let seconds = span.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{seconds}.{}s", span.subsec_millis() / 100),
        60..3600 => format!("{minutes}m{:02}s", seconds % 60),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        for (text, millis) in [
            ("500ms", 500),
            ("1.5s", 1500),
            ("2m", 120_000),
            ("1h30m", 5_400_000),
            ("1h 30min", 5_400_000),
            ("10", 10_000),
            (".25", 250),
            ("0", 0),
            (" 2 S ", 2000),
            ("1d", 86_400_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        let huge = "9".repeat(400);
        for text in ["", "s", "-1s", "1h30", "1.2.3s", "1e3", "inf", "5x", "1,5s", "1µs", &huge] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_what_it_shows() {
        for text in ["250ms", "29.5s", "2m05s", "1h30m", "3d04h"] {
            assert_eq!(show(parse(text).unwrap()), text);
        }
    }
}
