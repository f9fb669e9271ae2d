//! The bodies of requests, which anyone can send to the tower layer.

use bytes::Bytes;
use http::Request;
use serde_json::Value;

use crate::recipes::tower::fingerprint;

/// It is `None` if the body is not of that type, and so counts byte for byte.
fn fingerprint_of(content_type: &str, body: &[u8]) -> Option<String> {
    let (head, ()) = Request::post("/").header("content-type", content_type).body(()).unwrap().into_parts();
    let body = Bytes::copy_from_slice(body);
    Some(fingerprint::content(&head, &body)).filter(|content| *content != fingerprint::exact(&head, &body))
}

pub(super) fn json(input: &[u8]) -> bool {
    let of = |body: &[u8]| fingerprint_of("application/json", body);
    let Some(fingerprint) = of(input) else { return false };
    assert_eq!(of(&[b" ", input, b"\n"].concat()).unwrap(), fingerprint);
    // serde_json spells it in another way. It would round a number, so it is given none.
    if let Some(value) = serde_json::from_slice::<Value>(input).ok().filter(|_| !input.iter().any(u8::is_ascii_digit)) {
        let is_shallow = input.iter().filter(|byte| b"[{".contains(byte)).count() < 32;
        assert!(!is_shallow || of(&serde_json::to_vec_pretty(&value).unwrap()).as_ref() == Some(&fingerprint));
    }
    // Without its last byte it is another value, no value, or the same with less white space.
    let (shorter, value_of) = (&input[..input.len() - 1], |body| serde_json::from_slice::<Value>(body).ok());
    assert!(of(shorter) != Some(fingerprint) || value_of(shorter) == value_of(input));
    true
}

/// The input has `@` for its boundary, and LF for the ends of its lines.
pub(super) fn multipart(input: &[u8]) -> bool {
    let input = super::text(input).replace('\r', "");
    let with = |boundary: &str| {
        let body = input.replace('@', boundary).replace('\n', "\r\n");
        fingerprint_of(&format!("multipart/form-data; boundary={boundary}"), body.as_bytes())
    };
    let [first, second] = ["7MA4YWxkTrZu0gW1", "q9Zr2LbX5nVc8HsD"].map(with);
    assert_eq!(first.is_some(), second.is_some());
    // Within a line, or straight after the empty line that ends the headers, it is content and does count.
    let may_be_content =
        input.contains("\n\n--@") || input.lines().any(|line| line.contains('@') && !matches!(line, "--@" | "--@--"));
    assert!(first == second || may_be_content);
    first.is_some()
}
