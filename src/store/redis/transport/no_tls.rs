//! Stands in for the module `tls` when the `tls` feature is off, and no URL can ask for TLS.

#[derive(Clone, Debug, Default)]
pub(crate) struct Certificates {}

impl Certificates {
    pub(crate) fn prepare(&mut self, _: &[redis::ConnectionInfo]) -> crate::base::error::Result<()> {
        Ok(())
    }
}
