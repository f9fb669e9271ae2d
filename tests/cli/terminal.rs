//! `run` under an interactive shell, on a real terminal that `script` provides.

use test_support::{PATIENCE, Raw};
use tokio::io::AsyncWriteExt;

use super::*;

const PROMPT: &str = "prompt> ";
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Shell {
    script: Running,
    /// What has been shown and not yet expected.
    screen: String,
}

impl Shell {
    async fn open(url: &str) -> Self {
        let bash = format!("stty -echo; PS1='{PROMPT}' exec bash --norc --noediting +o history -i");
        let mut script = command(url, "script");
        script.args(["-qc", &bash, "/dev/null"]);
        script.env("SHELL", "/bin/sh").env("LC_ALL", "C").env("R", PROGRAM);
        let mut shell = Self { script: Running::new(&mut script), screen: String::new() };
        shell.expect(PROMPT).await;
        shell
    }

    async fn press(&mut self, keys: &str) {
        let keyboard = self.script.child.stdin.as_mut().unwrap();
        keyboard.write_all(keys.as_bytes()).await.unwrap();
    }

    async fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n")).await;
    }

    /// Returns what came before it.
    async fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.screen.clone().split_once(text) {
                self.screen = after.into();
                return before.into();
            }
            let mut shown = [0; 1024];
            match tokio::time::timeout(PATIENCE, self.script.out.read(&mut shown)).await {
                Ok(Ok(count @ 1..)) => self.screen += &String::from_utf8_lossy(&shown[..count]),
                _ => panic!("no {text:?} in {:?}", self.screen),
            }
        }
    }

    /// The process ids on a line that ends in "ready".
    async fn processes_once_ready(&mut self) -> Vec<i32> {
        self.expect(" ready").await.split_whitespace().map(|id| id.parse().unwrap()).collect()
    }

    /// The shell speaks as soon as its own child has stopped, which may be before the rest have.
    async fn expect_suspended(&mut self, processes: &[i32]) {
        self.expect("Stopped").await;
        self.expect(PROMPT).await;
        eventually("the whole job stops", async || processes.iter().all(|&id| state_of(id) == Some('T'))).await;
    }

    async fn status(&mut self) -> String {
        self.expect(PROMPT).await;
        self.enter("echo status $?").await;
        self.expect("status ").await;
        self.expect(PROMPT).await.trim().into()
    }
}

#[tokio::test]
async fn the_command_reads_the_terminal_and_then_its_caller_does() {
    let server = Server::start().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    // With a pipe for its input, the command gets the terminal only when it asks.
    for start in ["", "true |"] {
        let run = "$R run job -- sed -n \"s/^/command: /p;q\" /dev/tty";
        shell.enter(&format!("sh -c 'echo ready; {start} {run}; read x; echo caller: $x'")).await;
        shell.expect("ready").await;
        shell.enter("one").await;
        shell.expect("command: one").await;
        shell.enter("two").await;
        shell.expect("caller: two").await;
        assert_eq!(shell.status().await, "0");
    }
}

#[tokio::test]
async fn a_pager_keeps_the_terminal() {
    let server = Server::start().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    let pager = "sh -c 'read x; echo $x; read x </dev/tty; echo pager: $x'";
    shell.enter(&format!("$R run job -- yes | {pager}")).await;
    shell.expect("y\r\n").await;
    shell.enter("key").await;
    shell.expect("pager: key").await;
    assert_eq!(shell.status().await, "0");
}

#[tokio::test]
async fn ctrl_c_ends_the_command_and_the_script_that_ran_it() {
    let server = Server::start().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    for input in ["", "</dev/null"] {
        let run = format!("$R run job -- sh -c \"echo ready; exec sleep 60\" {input}");
        shell.enter(&format!("bash -c '{run}; exit 0'")).await;
        shell.expect("ready").await;
        shell.press(CTRL_C).await;
        assert_eq!(shell.status().await, "130");
        assert!(!server.exists("lock:job").await);
    }
}

#[tokio::test]
async fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    let server = Server::start().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    // As under any shell, a key that is pressed while the terminal changes hands may be lost.
    // So the command first reads a line, which shows that it has the terminal.
    let script = r"read x </dev/tty; echo \$PPID \$\$ ready; read x </dev/tty; echo got \$x";
    let run = format!("$R run job -- sh -c \"{script}\"");
    for line in [run.clone(), format!("{run} </dev/null"), format!("sh -c '{run}; true'")] {
        shell.enter(&format!("{line}\nfirst")).await;
        let processes = shell.processes_once_ready().await;
        shell.press(CTRL_Z).await;
        shell.expect_suspended(&processes).await;
        assert!(server.exists("lock:job").await);
        shell.enter("fg\nword").await;
        shell.expect("got word").await;
        assert_eq!(shell.status().await, "0", "{line}");
    }
}

#[tokio::test]
async fn a_suspension_that_crosses_a_first_read_of_the_terminal_is_not_lost() {
    let server = Server::start().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    // It reaches for the terminal at the moment that it is told to stop.
    let script = r#"trap "read x </dev/tty; echo got \$x; exit" TSTP; echo $PPID $$ ready; while :; do :; done"#;
    shell.enter(&format!("$R run job -- sh -c '{script}' </dev/null")).await;
    let processes = shell.processes_once_ready().await;
    shell.press(CTRL_Z).await;
    shell.expect_suspended(&processes).await;
    shell.enter("fg\nword").await;
    shell.expect("got word").await;
    assert_eq!(shell.status().await, "0");
}

#[tokio::test]
async fn a_job_that_is_suspended_past_its_lease_never_runs_again() {
    let (server, client) = server_and_client().await;
    let mut shell = Shell::open(&server.url()).await;
    shell.enter("$R run --ttl 2s job -- sh -c 'echo $$ ready; exec sleep 60'").await;
    let processes = shell.processes_once_ready().await;
    shell.press(CTRL_Z).await;
    shell.expect(PROMPT).await;
    let _guard = soon("the lock moves on", client.mutex("job").lock()).await.unwrap();
    assert!(have_ended(&processes));
    shell.enter("fg").await;
    assert_eq!(shell.status().await, "70");
}

#[tokio::test]
async fn a_background_job_that_reads_waits_for_fg() {
    let server = Server::start().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    shell.enter("set -b; $R run job -- sh -c 'read x; echo got $x' &").await;
    shell.expect("Stopped").await;
    shell.enter("fg\nword").await;
    shell.expect("got word").await;
    assert_eq!(shell.status().await, "0");
}

#[tokio::test]
async fn a_wait_says_who_holds_the_lock() {
    let (server, client) = server_and_client().await;
    let guard = client.mutex("job").label("night\x1b[2Jly").lock().await.unwrap();
    let mut shell = Shell::open(&server.url()).await;
    shell.enter("$R run job -- echo ran").await;
    shell.expect(&format!("waiting for \"job\", held by process {} on ", std::process::id())).await;
    shell.expect(r"(night\u{1b}[2Jly)").await;
    drop(guard);
    shell.expect("ran").await;
    assert_eq!(shell.status().await, "0");
}

#[tokio::test]
async fn top_follows_the_locks_and_puts_the_terminal_back() {
    let (server, client) = server_and_client().await;
    let mut shell = Shell::open(&server.url()).await;
    for (name, key) in [("first", "q"), ("second", CTRL_C)] {
        shell.enter(r#"before=$(stty -g); "$R" top --interval 100ms"#).await;
        shell.expect("Press q to quit.").await;
        let _guard = client.mutex(name).lock().await.unwrap();
        shell.expect(name).await;
        shell.press(key).await;
        shell.expect("\x1b[?1049l").await;
        assert_eq!(shell.status().await, "0");
        shell.enter(r#"[ "$(stty -g)" = "$before" ]"#).await;
        assert_eq!(shell.status().await, "0");
    }
}
