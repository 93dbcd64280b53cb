//! A request's target: its path, its query, and perhaps a host.

use super::{Method, Refusal, is_host};

/// Where the path lies in a request's target. A scheme and host may come before it, and a query
/// after.
#[derive(Clone, Copy)]
pub struct Target {
    path_start: u32,
    path_end: u32,
}

impl Target {
    #[inline(always)]
    pub fn parse(target: &str, method: Method) -> Result<Self, Refusal> {
        let path_start = match target.as_bytes() {
            [b'/', ..] => 0,
            b"*" if method == Method::Options => 0,
            _ => authority_end(target)
                .ok_or(Refusal::Malformed("the target is not a path or URL"))?,
        };
        let rest = &target.as_bytes()[path_start..];
        let ends_path = |byte: &u8| (*byte == b'?') | (*byte == b'#');
        // Without a branch for each byte, the compiler tests a word at a time.
        let is_plain =
            |word: &&[u8; 8]| !word.iter().fold(false, |found, byte| found | ends_path(byte));
        let plain = 8 * rest.as_chunks().0.iter().take_while(is_plain).count();
        let length =
            rest[plain..].iter().position(ends_path).map_or(rest.len(), |more| plain + more);
        if rest.get(length) == Some(&b'#') {
            return Err(Refusal::Malformed("a target has no fragment"));
        }
        Ok(Self { path_start: path_start as u32, path_end: (path_start + length) as u32 })
    }

    #[inline]
    pub fn path(self, target: &str) -> &str {
        match &target[self.path_start as usize..self.path_end as usize] {
            "" => "/",
            path => path,
        }
    }

    /// The target `text` with another path, and where that lies.
    pub fn with_path(self, text: &str, path: &str) -> (Self, String) {
        let (before, after) = (&text[..self.path_start as usize], &text[self.path_end as usize..]);
        let path_end = self.path_start + path.len() as u32;
        (Self { path_end, ..self }, [before, path, after].concat())
    }

    pub fn query(self, target: &str) -> Option<&str> {
        target[self.path_end as usize..].strip_prefix('?')
    }

    pub fn authority(self, target: &str) -> Option<&str> {
        target[..self.path_start as usize].split_once("://").map(|(_, authority)| authority)
    }
}

#[cold]
fn authority_end(target: &str) -> Option<usize> {
    let (scheme, rest) = target.split_once("://")?;
    let authority = rest.split(['/', '?']).next()?;
    let is_http = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    (is_http && !authority.is_empty() && is_host(authority.as_bytes()))
        .then(|| scheme.len() + 3 + authority.len())
}
