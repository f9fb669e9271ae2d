//! Loopback ports that stay ours even while nothing listens on them.
//!
//! Asking the system for port 0 and closing it again is a race, and a killed server's port could go to
//! another test. So ports come from below the range that the system hands out, and each is claimed by
//! binding its UDP twin: a lock that every process sees and that dies with its owner.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

const CANDIDATES: Range<u16> = 12_000..22_000;
/// A cluster node also listens this far above its own port.
const CLUSTER_BUS_OFFSET: u16 = 10_000;
const ATTEMPTS: usize = 1_000;

#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let mut attempt = 1;
        loop {
            match Self::claim(fastrand::u16(CANDIDATES)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempt < ATTEMPTS => {
                    attempt += 1;
                }
                outcome => return outcome,
            }
        }
    }

    fn claim(port: u16) -> io::Result<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let claim = UdpSocket::bind(addr)?;
        for port in [port, port + CLUSTER_BUS_OFFSET] {
            // It never listens, so a copy that a concurrent fork inherits is in nobody's way.
            let probe = TcpSocket::new_v4()?;
            probe.set_reuseaddr(true)?;
            probe.bind((Ipv4Addr::LOCALHOST, port).into())?;
        }
        Ok(Self { addr, _claim: claim })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}
