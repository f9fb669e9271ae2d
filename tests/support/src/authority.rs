//! Certificates that are made for one test, and a server that uses them.

use std::fs;
use std::process::Command;

use redlatch::testing::{Port, Server};
use tempfile::TempDir;

/// A certificate authority, and what it has issued to `server` and `client`.
pub struct Authority(TempDir);

impl Authority {
    pub fn for_loopback() -> Self {
        Self::for_name("IP:127.0.0.1")
    }

    pub fn for_name(name: &str) -> Self {
        let authority = Self(TempDir::new().unwrap());
        authority.issue("ca", "");
        let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        authority.issue("server", &format!("{leaf} -addext subjectAltName={name}"));
        authority.issue("client", leaf);
        authority
    }

    /// The server's certificate is its own authority, as `openssl req -x509` makes it.
    pub fn self_signed(options: &str) -> Self {
        let authority = Self(TempDir::new().unwrap());
        authority.issue("server", options);
        authority.trust_the_server();
        authority
    }

    pub fn trust_the_server(&self) {
        fs::copy(self.path("server.pem"), self.path("ca.pem")).unwrap();
    }

    /// Replaces a certificate by one of version 1, which has no extensions, for the same key.
    pub fn reissue_as_version_1(&self, name: &str) {
        self.openssl(&format!("req -new -key {name}.key -subj /CN={name} -out request.pem"));
        self.openssl(&format!("x509 -req -in request.pem -CA ca.pem -CAkey ca.key -days 2 -out {name}.pem"));
        if !self.openssl(&format!("x509 -in {name}.pem -noout -text")).contains("Version: 1") {
            // OpenSSL 3.2 and later make version 1 only on request.
            let issuer = "-CA ca.pem -CAkey ca.key -days 2 -config /dev/null";
            self.openssl(&format!("req -x509v1 -key {name}.key -subj /CN={name} {issuer} -out {name}.pem"));
        }
    }

    pub fn issue(&self, name: &str, options: &str) {
        let command = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        self.openssl(&command);
    }

    pub fn openssl(&self, command: &str) -> String {
        let output = Command::new("openssl").args(command.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    /// A server with a TLS port beside its plain one.
    pub async fn serve(&self, args: &[&str]) -> Secure {
        let port = Port::reserve().unwrap();
        let server = Server::builder()
            .process()
            .args(args.iter().copied())
            .args(["--tls-port", &port.addr().port().to_string()])
            .args(["--tls-cert-file", &self.path("server.pem"), "--tls-key-file", &self.path("server.key")])
            .args(["--tls-ca-cert-file", &self.path("ca.pem")]);
        Secure { server: server.start().await.unwrap(), port }
    }
}

pub struct Secure {
    pub server: Server,
    pub port: Port,
}

impl Secure {
    pub fn url(&self) -> String {
        format!("rediss://{}", self.port.addr())
    }
}

pub const ANY_CLIENT: &[&str] = &["--tls-auth-clients", "no"];
