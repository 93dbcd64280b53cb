//! Static files: from a request to a look-up on the pool, and from what that finds to an answer.

mod answer;
mod batch;
mod cache;
mod lookup;
mod types;

use crate::routing::Fallback;
use crate::{Error, Request, Response, Result, Route, Router};
use batch::Wanted;
use lookup::{Codings, Lookup};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rondel_reactor::log;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::path::{Component, Path};
use std::rc::Rc;
use std::sync::{Arc, Once};

/// A folder to serve, with [`Router::files`] or from a handler with [`send`](Self::send).
///
/// Every response rests on a look at the disk that began after its request came, so none is stale.
/// Responses have `ETag` and `Last-Modified`, and honour conditions and a single range. A folder
/// gives its `index.html`. Dotfiles, other than those under `.well-known`, and links that lead out of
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
pub struct Files(Rc<Settings>);

#[derive(Clone, Debug)]
struct Settings {
    root: Arc<Path>,
    cache_control: Option<String>,
    single_page: Option<Arc<str>>,
    is_precompressed: bool,
    /// By extension, in lower case.
    media_types: BTreeMap<String, String>,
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
        Ok(Self::at(&root))
    }

    fn at(root: &Path) -> Self {
        Self(Rc::new(Settings {
            root: root.into(),
            cache_control: None,
            single_page: None,
            is_precompressed: false,
            media_types: BTreeMap::new(),
        }))
    }

    /// Sets `Cache-Control`. It is `no-cache` otherwise: clients keep a file, and ask each time
    /// whether it has changed.
    #[must_use]
    pub fn cache_control(mut self, value: &str) -> Self {
        Rc::make_mut(&mut self.0).cache_control = Some(value.into());
        self
    }

    /// Responds with this file of the folder, and `no-cache`, when a browser navigates to a path that
    /// has none. A missing script or image is still a 404.
    #[must_use]
    pub fn single_page(mut self, file: &str) -> Self {
        Rc::make_mut(&mut self.0).single_page = Some(file.trim_start_matches('/').into());
        self
    }

    /// Sends `name.br` or `name.gz` for `name` to a client that accepts it, unless it is older. Use
    /// this only for a folder that your build writes: where users upload files, one could take the
    /// place of another's.
    #[must_use]
    pub fn precompressed(mut self) -> Self {
        Rc::make_mut(&mut self.0).is_precompressed = true;
        self
    }

    /// Sets the `Content-Type` of files with this extension, in place of the usual one.
    ///
    /// ```
    /// let sources = rondel::Files::new("src")?.media_type("ts", "text/plain; charset=utf-8");
    /// # Ok::<(), rondel::Error>(())
    /// ```
    #[must_use]
    pub fn media_type(mut self, extension: &str, media_type: &str) -> Self {
        let extension = extension.trim_start_matches('.').to_ascii_lowercase();
        Rc::make_mut(&mut self.0).media_types.insert(extension, media_type.into());
        self
    }

    /// Responds with the file at `path` in this folder. The path may come from the client: one that is
    /// absolute, hidden or missing is a 404, and one with `..` is a 403. `Cache-Control` is
    /// `private, no-cache` unless the folder or the response has its own.
    ///
    /// ```
    /// # let mut app = rondel::App::new();
    /// let reports = rondel::Files::new(std::env::temp_dir())?;
    /// app.get("/reports/{name}", move |req, res| {
    ///     let name: String = req.param("name")?;
    ///     reports.send(&name, res.attachment(&name));
    ///     Ok(())
    /// });
    /// # Ok::<(), rondel::Error>(())
    /// ```
    #[track_caller]
    pub fn send(&self, path: impl AsRef<Path>, response: Response) {
        let path = path.as_ref();
        if path.components().any(|component| component == Component::ParentDir) {
            return response.fail(Error::with_status(403, "a file's path cannot have `..`"));
        }
        if path.is_absolute() {
            hint_at_absolute_path(Location::caller());
            return response.fail(answer::not_found());
        }
        if is_hidden(path) {
            return response.fail(answer::not_found());
        }
        let root = self.0.root.clone();
        let lookup =
            Lookup { root, path: path.into(), fallback: None, codings: Codings::default() };
        let (files, default_policy) = (self.clone(), "private, no-cache");
        batch::request(
            lookup,
            Wanted { response, files, default_policy, with_slash: None, fallback: None },
        );
    }

    fn serve(&self, path: &str, req: &Request, response: Response, fallback: &Fallback) {
        let has_slash = req.path().ends_with('/');
        let wanted = Wanted {
            response,
            files: self.clone(),
            default_policy: "no-cache",
            with_slash: (!has_slash).then(|| with_slash(req)),
            fallback: fallback.prepare(req),
        };
        if is_hidden(path.as_ref()) {
            return answer::give_up(wanted);
        }
        let accepts = |coding| self.0.is_precompressed && req.accepts_encoding(coding);
        let wants_page = || req.header("accept").is_some_and(|types| types.contains("text/html"));
        let lookup = Lookup {
            root: self.0.root.clone(),
            path: if has_slash { format!("{path}index.html").into() } else { path.into() },
            fallback: if self.0.single_page.is_some() && wants_page() {
                self.0.single_page.clone()
            } else {
                None
            },
            codings: Codings { br: accepts("br"), gzip: accepts("gzip") },
        };
        batch::request(lookup, wanted);
    }
}

/// Whether a path has a dotfile or `..` in it.
fn is_hidden(path: &Path) -> bool {
    let mut names = path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    names.any(|name| name.starts_with(b".") && name != b"." && name != b".well-known")
}

/// Clients can cause this as often as they like, so it is said only once.
fn hint_at_absolute_path(site: &Location) {
    static HINT: Once = Once::new();
    HINT.call_once(|| {
        log::warn(format_args!(
            "a file with an absolute path was not sent from {site}: if that was meant, make a \
             `Files` of its folder, and give `send` the path within it"
        ));
    });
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
    /// Serves a folder under `prefix`, which may be `/`. What the folder does not have goes to the
    /// nearest [fallback](Self::fallback), if there is one.
    #[track_caller]
    pub fn files(&mut self, prefix: &str, files: Files) -> &mut Route {
        let prefix = prefix.trim_end_matches('/');
        if !prefix.is_empty() {
            self.get(prefix, |req, res| res.status(301).redirect(&with_slash(req)));
        }
        let fallback = Fallback::default();
        let link = fallback.clone();
        let route = self.get(&format!("{prefix}/{{*path}}"), move |req, res| {
            files.serve(&req.param_str("path")?, req, res, &fallback);
            Ok(())
        });
        route.fallback = Some(link);
        route
    }
}

impl Response {
    /// Responds with a file of the working folder, as [`Files::send`] does: with its type, validators,
    /// conditions and ranges, and never from outside that folder. For any other, make a [`Files`].
    #[track_caller]
    pub fn file(self, path: impl AsRef<Path>) {
        Files::at(Path::new(".")).send(path, self);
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
