//! A response as it is kept: the status, a line for each header, an empty line and the body.

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::recipes::value::{BoxError, Value};

/// These describe one connection, not the response.
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

pub(crate) struct Stored(pub(crate) Response<Bytes>);

impl Stored {
    pub(crate) fn new(status: StatusCode, headers: &HeaderMap, body: Bytes) -> Self {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers.clone();
        let listed = headers.get_all(CONNECTION).iter();
        let listed = listed.flat_map(|names| names.to_str().unwrap_or_default().split(','));
        for name in listed.map(str::trim).chain(HOP_BY_HOP) {
            response.headers_mut().remove(name);
        }
        Self(response)
    }
}

impl Value for Stored {
    fn to_bytes(&self) -> Result<Bytes, BoxError> {
        let mut bytes = format!("{}\n", self.0.status().as_u16()).into_bytes();
        // Neither a name nor a value can hold a line break.
        for (name, value) in self.0.headers() {
            bytes.extend([name.as_ref(), &b":"[..], value.as_bytes(), b"\n"].concat());
        }
        bytes.push(b'\n');
        bytes.extend_from_slice(self.0.body());
        Ok(bytes.into())
    }

    fn from_bytes(bytes: Bytes) -> Result<Self, BoxError> {
        let end = bytes.windows(2).position(|pair| pair == b"\n\n");
        let end = end.ok_or("its headers do not end")?;
        let mut response = Response::new(bytes.slice(end + 2..));
        let mut lines = bytes[..end].split(|&byte| byte == b'\n');
        *response.status_mut() = StatusCode::from_bytes(lines.next().unwrap_or_default())?;
        for line in lines {
            let colon = line.iter().position(|&byte| byte == b':');
            let (name, value) = line.split_at(colon.ok_or("a header has no value")?);
            response.headers_mut().try_append(HeaderName::from_bytes(name)?, HeaderValue::from_bytes(&value[1..])?)?;
        }
        Ok(Self(response))
    }
}
