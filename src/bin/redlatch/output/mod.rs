//! Writing to streams that may be closed, and to terminals that obey control characters.

pub mod secrets;

use std::io::{self, Write};

use crate::exit::Failure;

/// A reader that has left, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    print_if_read(text).map(drop)
}

/// Prints the text, and says whether the reader is still there.
pub fn print_if_read(text: impl AsRef<[u8]>) -> Result<bool, Failure> {
    let mut out = io::stdout().lock();
    let text = secrets::hidden(&String::from_utf8_lossy(text.as_ref()));
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::system("cannot write the output", error))
        }
        written => Ok(written.is_ok()),
    }
}

/// One line on standard error.
pub fn complain(message: impl AsRef<str>) {
    let line = format!("redlatch: {}\n", escaped(&secrets::hidden(message.as_ref())));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Whether a terminal would act on it: a control, a line break or a change of direction.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text, with unprintable characters written as Rust writes them.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        if is_unprintable(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
