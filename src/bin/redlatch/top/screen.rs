//! The whole terminal, for as long as `top` runs.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::output::secrets;

const KEY_POLL: Duration = Duration::from_millis(50);

/// It puts the terminal back as it was when it is dropped.
pub struct Screen {
    terminated: Signal,
    interrupted: Signal,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let screen =
            Self { terminated: signal(SignalKind::terminate())?, interrupted: signal(SignalKind::interrupt())? };
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(screen)
    }

    /// The text has no control characters but line ends. What does not fit is cut off.
    pub fn draw(text: &str) -> io::Result<()> {
        // A terminal that does not know its size says zero.
        let rows = terminal::size().ok().map(|(_, rows)| rows).filter(|&rows| rows > 0).unwrap_or(24);
        let mut out = io::stdout().lock();
        for (row, line) in (0..rows - 1).zip(secrets::hidden(text).lines().chain(std::iter::repeat(""))) {
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine), Print(line))?;
        }
        queue!(out, cursor::MoveTo(0, rows - 1), Clear(ClearType::CurrentLine), Print("Press q to quit."))?;
        out.flush()
    }

    /// Waits for a key or a signal that ends the program, or for the terminal to go.
    pub async fn quit(&mut self) {
        let pressed = async {
            while has_pressed_quit().is_ok_and(|quit| !quit) {
                tokio::time::sleep(KEY_POLL).await;
            }
        };
        tokio::select! {
            () = pressed => {}
            _ = self.terminated.recv() => {}
            _ = self.interrupted.recv() => {}
        }
    }
}

fn has_pressed_quit() -> io::Result<bool> {
    while event::poll(Duration::ZERO)? {
        if let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()?
            && matches!(
                (code, modifiers),
                (KeyCode::Char('q' | 'Q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)
            )
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
