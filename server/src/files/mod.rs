//! Static files: from a request to a look-up on the pool, and from what that finds to an answer.

mod answer;
mod batch;
mod cache;
mod lookup;

use crate::{Error, Request, Response, Result, Route, Router};
use batch::Wanted;
use lookup::{Codings, Lookup};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::path::{Component, Path};
use std::rc::Rc;
use std::sync::Arc;

/// A folder to serve, for [`Router::files`].
///
/// Every answer rests on a look at the disk that began after its request came, so none is stale.
/// Answers have `ETag` and `Last-Modified`, and honour conditions and a single range. A folder
/// gives its `index.html`. `name.br` or `name.gz` is sent for `name` to a client that accepts it,
/// unless it is older. Dotfiles, other than those under `.well-known`, and links that lead out of
/// the folder or are absolute, are not served.
///
/// ```
/// use rondel::{App, Files};
///
/// let mut app = App::new();
/// app.files("/assets", Files::new("src")?.cache_control("max-age=31536000, immutable"));
/// # Ok::<(), rondel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Files {
    root: Arc<Path>,
    cache_control: Rc<str>,
    single_page: Option<Arc<str>>,
}

impl Files {
    /// Serves the folder at this path. If the path has a link that a deploy swaps, it is followed
    /// afresh for each request.
    ///
    /// # Errors
    /// If it is not a folder now.
    #[track_caller]
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(folder)?;
        if !root.is_dir() {
            return Err(Error::new(format!(
                "cannot serve {}: there is no such folder",
                root.display()
            )));
        }
        Ok(Self { root: root.into(), cache_control: "no-cache".into(), single_page: None })
    }

    /// Sets `Cache-Control`. It is `no-cache` otherwise: clients keep a file, and ask each time
    /// whether it has changed.
    #[must_use]
    pub fn cache_control(self, value: &str) -> Self {
        Self { cache_control: value.into(), ..self }
    }

    /// Answers with this file of the folder, and `no-cache`, when a browser navigates to a path that
    /// has none. A missing script or image is still a 404.
    #[must_use]
    pub fn single_page(self, file: &str) -> Self {
        Self { single_page: Some(file.trim_start_matches('/').into()), ..self }
    }

    fn serve(&self, path: &str, req: &Request, response: Response) -> Result<()> {
        let is_hidden = |segment: &str| segment.starts_with('.') && segment != ".well-known";
        if path.split('/').any(is_hidden) || path.contains('\0') {
            return Err(answer::not_found());
        }
        let has_slash = req.path().ends_with('/');
        let wants_page = || req.header("accept").is_some_and(|types| types.contains("text/html"));
        let lookup = Lookup {
            root: Some(self.root.clone()),
            path: if has_slash { format!("{path}index.html").into() } else { path.into() },
            fallback: self.single_page.clone().filter(|_| wants_page()),
            codings: Codings { br: req.accepts_encoding("br"), gzip: req.accepts_encoding("gzip") },
        };
        let cache_control = Some(self.cache_control.clone());
        let with_slash = (!has_slash).then(|| with_slash(req));
        batch::request(lookup, Wanted { response, cache_control, with_slash });
        Ok(())
    }
}

/// The request's own URL with a slash added. It is relative, so that it holds behind a proxy's
/// prefix and cannot name another site.
fn with_slash(req: &Request) -> String {
    let last = req.path().rsplit('/').next().unwrap_or_default();
    match req.query_string() {
        Some(query) => ["./", last, "/?", query].concat(),
        None => ["./", last, "/"].concat(),
    }
}

impl Router {
    /// Serves a folder under `prefix`, which may be `/`.
    #[track_caller]
    pub fn files(&mut self, prefix: &str, files: Files) -> &mut Route {
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() {
            self.get(prefix, |req, res| res.status(301).redirect(&with_slash(req)));
        }
        self.get(&format!("{prefix}/{{*path}}"), move |req, res| {
            files.serve(&req.param_str("path")?, req, res)
        })
    }
}

impl Response {
    /// Answers with a file, read on the pool, as [`Files`] would: with its type, validators,
    /// conditions and ranges. A missing one is a 404. `Cache-Control` is `private, no-cache` unless
    /// it has been set.
    ///
    /// A path with `..` is refused with 403, but an absolute one is believed. To serve names that
    /// clients choose, use [`Files`].
    #[track_caller]
    pub fn file(self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        if path.components().any(|component| component == Component::ParentDir) {
            return self.fail(Error::with_status(403, "a file's path cannot have `..`"));
        }
        let lookup =
            Lookup { root: None, path: path.into(), fallback: None, codings: Codings::default() };
        batch::request(lookup, Wanted { response: self, cache_control: None, with_slash: None });
    }

    /// As [`file`](Self::file), for the browser to save under `name`, which may be any text.
    #[track_caller]
    pub fn download(self, path: impl AsRef<Path>, name: &str) {
        self.attachment(name).file(path);
    }

    /// Has the browser save the answer under `name`, which may be any text (RFC 6266).
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn attachment(self, name: &str) -> Self {
        let plain = name.replace(|c: char| !matches!(c, ' '..='~') || "\"\\/%".contains(c), "_");
        let exact = utf8_percent_encode(
            name,
            const { &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_') },
        );
        self.header(
            "content-disposition",
            format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}"),
        )
    }
}
