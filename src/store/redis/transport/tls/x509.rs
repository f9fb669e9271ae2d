//! Reads the few fields of a certificate (RFC 5280, section 4.1) that rustls does not give.
//!
//! Only certificates from the user's own settings are read here, and nothing is verified.

const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];

pub(super) struct Fields<'a> {
    pub(super) is_version_1: bool,
    /// The whole SubjectPublicKeyInfo.
    pub(super) public_key: &'a [u8],
    pub(super) common_name: Option<&'a str>,
    pub(super) has_alt_names: bool,
}

impl<'a> Fields<'a> {
    pub(super) fn of(certificate: &'a [u8]) -> Option<Self> {
        let signed_part = Element::first_of(certificate)?.children().next()?;
        let mut fields = signed_part.children().peekable();
        let is_version_1 = fields.next_if(|field| field.tag == VERSION).is_none();
        // The serial number, the algorithm, the issuer and the dates come before the subject.
        let subject = fields.nth(4)?;
        let public_key = fields.next()?.whole;
        let attributes = subject.children().flat_map(Element::children);
        let common_name = attributes.filter_map(|attribute| attribute.value_for(COMMON_NAME)).last();
        let mut extensions =
            fields.filter(|field| field.tag == EXTENSIONS).flat_map(Element::children).flat_map(Element::children);
        Some(Self {
            is_version_1,
            public_key,
            common_name: common_name.and_then(|name| str::from_utf8(name.content).ok()),
            has_alt_names: extensions.any(|extension| extension.value_for(SUBJECT_ALT_NAME).is_some()),
        })
    }
}

/// One value in DER: a tag, a length and the content.
#[derive(Clone, Copy)]
struct Element<'a> {
    tag: u8,
    content: &'a [u8],
    whole: &'a [u8],
}

impl<'a> Element<'a> {
    fn first_of(bytes: &'a [u8]) -> Option<Self> {
        let (&[tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (usize::from(first), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (content, after) = rest.split_at_checked(length)?;
        Some(Self { tag, content, whole: &bytes[..bytes.len() - after.len()] })
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = self.content;
        std::iter::from_fn(move || Self::first_of(rest).inspect(|child| rest = &rest[child.whole.len()..]))
    }

    /// The value of an attribute or an extension, if its object identifier is `id`.
    fn value_for(self, id: &[u8]) -> Option<Self> {
        let mut children = self.children();
        children.next().filter(|first| first.content == id).and_then(|_| children.last())
    }
}
