//! The routes under `/notes`. Anyone may read, and a change needs the token.

use crate::store::{Draft, Page, Store};
use rondel::pool::Exclusive;
use rondel::{
    App, Broadcast, Error, Event, Files, Next, Request, Response, Result, Router, async_handler,
};
use subtle::ConstantTimeEq;

pub fn routes(app: &App, store: Store, token: String) -> Result<Router> {
    let files = app.state(Files::new(store.files())?);
    let store = app.state(Exclusive::new(store));
    let changes = app.state(Broadcast::new());
    let announce = move |id: i64| changes.get().send(Event::new(&id.to_string()).name("changed"));

    let mut api = Router::new();
    api.wrap(move |req, res, next| require_token(&token, req, res, next));
    api.get("/changes", move |_req, res| changes.get().subscribe(res.events()));

    api.get("/", move |req, res| {
        let page = req.query::<Page>()?.checked()?;
        store.offload(move |store| store.list(page)).on_ok(|notes| res.json(&notes));
        Ok(())
    });

    api.post("/", move |req, res| {
        let draft = req.json::<Draft>()?.checked()?;
        store.offload(move |store| store.add(draft)).on_ok(move |note| {
            announce(note.id);
            res.status(201).header("location", format!("/notes/{}", note.id)).json(&note);
        });
        Ok(())
    });

    api.get("/{id}", move |req, res| {
        let id = req.param("id")?;
        store.offload(move |store| store.note(id)).on_ok(|note| res.json(&note));
        Ok(())
    });

    api.put("/{id}", move |req, res| {
        let (id, draft) = (req.param("id")?, req.json::<Draft>()?.checked()?);
        store.offload(move |store| store.replace(id, draft)).on_ok(move |note| {
            announce(id);
            res.json(&note);
        });
        Ok(())
    });

    api.delete("/{id}", move |req, res| {
        let id = req.param("id")?;
        store.offload(move |store| store.remove(id)).on_ok(move |()| {
            announce(id);
            res.status(204).end();
        });
        Ok(())
    });

    api.get("/{id}/attachments/{name}", move |req, res| {
        let (id, name): (_, String) = (req.param("id")?, req.param("name")?);
        let found = store.offload(move |store| Ok((store.attachment_file(id, &name)?, name)));
        found.on_ok(move |(file, name)| files.get().send(file, res.attachment(&name)));
        Ok(())
    });

    let attach = async_handler(async move |req, res| {
        let (id, name) = (req.param("id")?, req.param("name")?);
        let upload = store.offload(move |store| store.begin_upload(id, name)).await?;
        let size = req.save(&upload.path).await?;
        let note = store.offload(move |store| store.attach(upload, size)).await?;
        announce(id);
        res.json(&note);
        Ok(())
    });
    api.put("/{id}/attachments/{name}", attach).stream_body(1 << 30);
    Ok(api)
}

fn require_token(token: &str, req: &Request, res: Response, next: Next) {
    let has_token =
        req.bearer_token().is_some_and(|sent| sent.as_bytes().ct_eq(token.as_bytes()).into());
    if has_token || matches!(req.method(), "GET" | "HEAD") {
        next.run(req, res);
    } else {
        let advice = Error::with_status(401, "send the token as `Authorization: Bearer …`");
        res.header("www-authenticate", "Bearer").fail(advice);
    }
}
