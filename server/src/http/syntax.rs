//! The small grammars that fields are made of.

/// The members of a comma-separated field value, without blanks or empty ones.
pub fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// A set of bytes: letters, digits and these signs.
const fn alphanumeric_or(signs: &[u8]) -> [bool; 256] {
    let (mut set, mut index) = ([false; 256], 0);
    while index < 256 {
        set[index] = (index as u8).is_ascii_alphanumeric();
        index += 1;
    }
    while index - 256 < signs.len() {
        set[signs[index - 256] as usize] = true;
        index += 1;
    }
    set
}

/// Whether `text` can be a method or a field's name (RFC 9110 5.6.2).
pub fn is_token(text: &str) -> bool {
    static TOKEN: [bool; 256] = alphanumeric_or(b"!#$%&'*+-.^_`|~");
    !text.is_empty() && text.bytes().all(|byte| TOKEN[usize::from(byte)])
}

/// Whether `byte` can be in a field's value (RFC 9110 5.5).
pub fn is_field_byte(byte: u8) -> bool {
    byte == b'\t' || !byte.is_ascii_control()
}

#[inline]
pub fn is_host(host: &[u8]) -> bool {
    static HOST: [bool; 256] = alphanumeric_or(b"-._~%!$&'()*+,;=:[]");
    host.iter().fold(true, |valid, &byte| valid & HOST[usize::from(byte)])
}
