//! What to trust, and what to present, on `rediss://` connections.

mod x509;

use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use redis::{ConnectionAddr, ConnectionInfo};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::x509::Fields;
use super::url::host_of;
use crate::base::error::{Error, Result};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Certificates for `rediss://` connections. Without any, the system's roots
/// are trusted and no client certificate is shown.
///
/// A server's certificate must be for the host that was dialled or for a host in
/// the URL, since clusters and sentinels often announce bare addresses. A URL
/// that ends in `#insecure` accepts any certificate.
///
/// If the process has no default rustls crypto provider when the client is
/// built, `ring` becomes the default. To use another, such as `aws-lc-rs` for
/// post-quantum key exchange, install it first.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let tls = redlatch::Tls::new()
///     .ca_pem(std::fs::read("ca.pem")?)
///     .client_pem(std::fs::read("client.pem")?, std::fs::read("client.key")?);
/// let client = redlatch::Client::builder("rediss://cache.example").tls(tls).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Tls {
    ca: Option<Vec<u8>>,
    /// A certificate chain and its key.
    client: Option<(Vec<u8>, Vec<u8>)>,
    server_name: Option<String>,
}

impl Tls {
    /// The system's roots, and no client certificate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts these PEM certificates instead of the system's.
    ///
    /// One of them may be the server's own, such as a self-signed one. Its dates and its name are still checked. If it
    /// has no subject alternative name, its common name counts.
    #[must_use]
    pub fn ca_pem(mut self, certificates: impl Into<Vec<u8>>) -> Self {
        self.ca = Some(certificates.into());
        self
    }

    /// Shows this PEM certificate chain, with its PEM private key. The certificate may be of X.509 version 1.
    #[must_use]
    pub fn client_pem(mut self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.client = Some((certificate.into(), key.into()));
        self
    }

    /// Asks every server for this name, and accepts only certificates for it, whatever host is dialled.
    #[must_use]
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("ca", &self.ca.is_some()).field("client", &self.client.is_some()).finish()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Certificates {
    pub(crate) given: Option<Tls>,
    /// Set by `prepare`, if the URL asks for TLS.
    config: Option<Arc<ClientConfig>>,
}

impl Certificates {
    /// Checks the settings against the servers that a URL names. A pool without `messages_url` names none.
    pub(crate) fn prepare(&mut self, seeds: &[ConnectionInfo]) -> Result<()> {
        let Some(&ConnectionAddr::TcpTls { insecure, .. }) = seeds.first().map(ConnectionInfo::addr) else {
            let unused = Error::invalid("tls is set, but the URL is not rediss://; a pool has its own TLS settings");
            return if self.given.is_some() { Err(unused) } else { Ok(()) };
        };
        let Tls { ca, client, server_name } = self.given.clone().unwrap_or_default();
        let mut authorities = Vec::new();
        let roots = match (ca, insecure) {
            (Some(_), true) => return Err(Error::invalid("ca_pem is set, but the URL turns verification off")),
            (None, _) => (!insecure).then(|| SYSTEM_ROOTS.clone()),
            (Some(ca), false) => {
                let mut roots = RootCertStore::empty();
                authorities = chain("ca_pem", &ca)?;
                authorities.iter().cloned().try_for_each(|root| roots.add(root)).map_err(unusable)?;
                Some(Arc::new(roots))
            }
        };
        let name = |host: &str| ServerName::try_from(host.to_owned());
        let names = match server_name {
            Some(given) => vec![name(&given).map_err(|_| Error::invalid("server_name is not a host name"))?],
            None => seeds.iter().filter_map(|seed| name(host_of(seed)).ok()).collect(),
        };
        // rustls panics when it cannot tell which provider to use.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = crypto::ring::default_provider().install_default();
        let provider = CryptoProvider::get_default().expect("one is installed").clone();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { roots, authorities, names, algorithms });
        let config = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let config = config.map_err(unusable)?.dangerous().with_custom_certificate_verifier(verifier);
        self.config = Some(Arc::new(match client {
            None => config.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(&key);
                let key = key.map_err(|_| Error::invalid("client_pem holds no PEM private key"))?;
                let identity = identity(chain("client_pem", &certificate)?, key, &provider).map_err(unusable)?;
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
        }));
        Ok(())
    }

    pub(super) async fn handshake(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let config = self.config.clone().ok_or(io::ErrorKind::Unsupported)?;
        let name = self.given.as_ref().and_then(|tls| tls.server_name.as_deref()).unwrap_or(host);
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(config).connect(name, stream).await
    }
}

fn unusable(error: rustls::Error) -> Error {
    Error::invalid(format!("the TLS settings are not usable: {error}")).caused_by(error)
}

fn chain(setting: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    chain.filter(|chain| !chain.is_empty()).ok_or_else(|| Error::invalid(format!("{setting} holds no PEM certificate")))
}

/// Pairs a client's certificate with its key. rustls cannot parse a certificate of version 1, but needs to only to
/// check that the key belongs to it, so that check is made here.
fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, rustls::Error> {
    let Some(fields) = chain.first().and_then(|own| Fields::of(own)).filter(|fields| fields.is_version_1) else {
        return CertifiedKey::from_der(chain, key, provider);
    };
    let key = provider.key_provider.load_private_key(key)?;
    if key.public_key().is_some_and(|public| public.as_ref() != fields.public_key) {
        return Err(InconsistentKeys::KeyMismatch.into());
    }
    Ok(CertifiedKey::new(chain, key))
}

/// Whether a server's certificate was refused for being an authority's. rustls has no variant for that refusal. It
/// makes this check after that of the dates, so the dates are good.
fn is_refused_as_an_authority(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(why))
        if format!("{why:?}").contains("CaUsedAsEndEntity"))
}

/// The name of a certificate that has only a common name, as `openssl req -x509` makes it by default.
fn sole_common_name(certificate: &[u8]) -> Option<ServerName<'_>> {
    Fields::of(certificate).filter(|fields| !fields.has_alt_names)?.common_name?.try_into().ok()
}

/// Makes rustls's own checks, but accepts any of several names, and a certificate that was itself given as an authority.
#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<Arc<RootCertStore>>,
    /// The certificates of `ca_pem`.
    authorities: Vec<CertificateDer<'static>>,
    /// Accepted beside the name that was dialled.
    names: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::client::{verify_server_cert_signed_by_trust_anchor as verify_chain, verify_server_name};
        if let Some(roots) = &self.roots {
            let is_given = self.authorities.iter().any(|authority| authority.as_ref() == certificate.as_ref());
            let parsed = certificate.try_into()?;
            match verify_chain(&parsed, roots, intermediates, now, self.algorithms.all) {
                Err(error) if is_given && is_refused_as_an_authority(&error) => {}
                verified => verified?,
            }
            let common_name = if is_given { sole_common_name(certificate) } else { None };
            let is_for =
                |name: &ServerName<'_>| common_name.as_ref() == Some(name) || verify_server_name(&parsed, name).is_ok();
            if !self.names.iter().any(is_for) && !is_for(dialled) {
                verify_server_name(&parsed, dialled)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let verify = |_| crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms);
        self.roots.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let verify = |_| crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms);
        self.roots.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
