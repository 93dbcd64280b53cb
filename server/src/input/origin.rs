//! The origins of pages (RFC 6454).

/// These origins as a browser writes them.
///
/// # Panics
/// If one is not a scheme and a host, with perhaps a port.
#[track_caller]
pub(crate) fn checked_origins<S: AsRef<str>>(
    origins: impl IntoIterator<Item = S>,
    for_any: &str,
) -> Vec<String> {
    let mut checked = Vec::new();
    for origin in origins {
        let origin = origin.as_ref().trim().trim_end_matches('/');
        let Some((scheme, host)) =
            origin.split_once("://").filter(|(_, it)| !it.contains(['/', '*']))
        else {
            panic!(
                "{origin:?} is not an origin: write \"https://app.example\", or use `{for_any}`"
            );
        };
        checked.push(format!("{scheme}://{}", without_default_port(scheme, host)));
    }
    checked
}

/// A proxy that ends TLS may hide that it did, so an `https` page matches either scheme.
#[cfg(feature = "websocket")]
pub(crate) fn is_same_origin(origin: &str, req: &crate::Request) -> bool {
    let Some((scheme, host)) = origin.split_once("://") else { return false };
    let host = without_default_port(scheme, host);
    let mut ours = [req.host(), req.direct_host()].into_iter().flatten();
    ["https", req.scheme()].iter().any(|allowed| scheme.eq_ignore_ascii_case(allowed))
        && ours.any(|ours| host.eq_ignore_ascii_case(without_default_port(scheme, ours)))
}

fn without_default_port<'a>(scheme: &str, host: &'a str) -> &'a str {
    let port = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
    host.strip_suffix(port).unwrap_or(host)
}
