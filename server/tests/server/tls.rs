use crate::*;
use rondel::client::Client;
use rondel::net;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::path::PathBuf;

/// A self-signed certificate for 127.0.0.1, in files.
struct Identity {
    chain: PathBuf,
    key: PathBuf,
    folder: tempfile::TempDir,
}

impl Identity {
    fn new() -> Self {
        Self::named("127.0.0.1")
    }

    fn named(name: &str) -> Self {
        let (folder, made) = (
            tempfile::tempdir().unwrap(),
            rcgen::generate_simple_self_signed([name.into()]).unwrap(),
        );
        let (chain, key) = (folder.path().join("chain.pem"), folder.path().join("key.pem"));
        std::fs::write(&chain, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        Self { chain, key, folder }
    }

    fn tls(&self) -> Result<Tls> {
        Tls::from_pem_files(&self.chain, &self.key)
    }

    fn client(&self) -> Client {
        Client::new().trust_pem_file(&self.chain).unwrap()
    }

    fn roots(&self) -> rustls::RootCertStore {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.chain).unwrap()).unwrap();
        roots
    }

    fn client_config(&self) -> Result<rustls::ClientConfig> {
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?;
        Ok(builder.with_root_certificates(self.roots()).with_no_client_auth())
    }

    fn pair(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (
            vec![CertificateDer::from_pem_file(&self.chain).unwrap()],
            PrivateKeyDer::from_pem_file(&self.key).unwrap(),
        )
    }
}

fn serve(app: App, tls: Tls) -> String {
    app.listen_tls("127.0.0.1:0", tls).unwrap().local_addr().unwrap().to_string()
}

fn text(client: &Client, address: &str, path: &str) -> Result<String> {
    Ok(client.get(format!("https://{address}{path}")).send().wait()?.text()?.into())
}

#[test]
fn bodies_and_files_of_every_size_pass() -> Result<()> {
    let (identity, mut app) = (Identity::new(), basic_app());
    let (file, contents) = (
        identity.folder.path().join("file"),
        Vec::from_iter((0..20_000_000).map(|n| (n % 251) as u8)),
    );
    std::fs::write(&file, &contents)?;
    app.limits().body_size = 32 << 20;
    app.get("/scheme", |req, res| res.send(req.scheme()));
    app.get("/file", move |_, res| {
        let file = std::fs::File::open(&file)?.into();
        res.send(fs::FileRange {
            file,
            path: std::path::Path::new("file").into(),
            range: 0..20_000_000,
        });
        Ok(())
    });
    let (address, client) = (serve(app, identity.tls()?), identity.client());
    assert_eq!(text(&client, &address, "/scheme")?, "https");
    for length in [1, 16_384, 16_385, 200_000, contents.len()] {
        let request = client.post(format!("https://{address}/echo")).body(&contents[..length]);
        let answer = request.header("connection", "close").answer_limit(u64::MAX).send().wait()?;
        assert!(answer.body()[..] == contents[..length]);
    }
    let answer = client.get(format!("https://{address}/file")).open().wait()?;
    assert!(answer.into_body().collect(usize::MAX).wait()? == contents);
    Ok(())
}

#[test]
fn a_client_believes_only_a_trusted_certificate_for_that_name() -> Result<()> {
    let identity = Identity::new();
    let address = serve(basic_app(), identity.tls()?);
    let unknown = text(&Identity::new().client(), &address, "/hello").unwrap_err();
    assert!(unknown.to_string().contains("invalid peer certificate"), "{unknown}");
    let other = Identity::named("other.test");
    let misnamed = text(&other.client(), &serve(basic_app(), other.tls()?), "/hello").unwrap_err();
    assert!(misnamed.to_string().contains("not valid for name"), "{misnamed}");
    let plain = basic_app().listen("127.0.0.1:0")?.local_addr()?.to_string();
    assert!(
        text(&identity.client(), &plain, "/")
            .unwrap_err()
            .to_string()
            .contains("does not speak TLS")
    );
    Ok(())
}

#[test]
fn a_redirect_to_plain_http_is_not_followed() -> Result<()> {
    let (identity, mut app) = (Identity::new(), App::new());
    app.get("/", |_, res| res.redirect("http://127.0.0.1:1/"));
    let error = text(&identity.client(), &serve(app, identity.tls()?), "/").unwrap_err();
    assert!(error.to_string().ends_with("from https to http is not followed"));
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let (one, other) = (Identity::new(), Identity::new());
    let missing = one.folder.path().join("missing.pem");
    let cases = [
        (&missing, &one.key, &missing, "No such file"),
        (&one.key, &one.key, &one.key, "it has no certificate"),
        (&one.chain, &other.chain, &other.chain, "it has no private key"),
        (&one.chain, &other.key, &one.chain, "its first certificate is not for the key"),
    ];
    for (chain, key, culprit, cause) in cases {
        let error = Tls::from_pem_files(chain, key).err().unwrap();
        assert!(error.to_string().contains(&format!("{}: {cause}", culprit.display())), "{error}");
        assert_eq!(error.site().file(), file!());
    }
}

#[test]
fn one_file_from_a_windows_editor_will_do() -> Result<()> {
    let identity = Identity::new();
    let both = std::fs::read_to_string(&identity.chain)? + &std::fs::read_to_string(&identity.key)?;
    std::fs::write(&identity.chain, format!("\u{feff}{}", both.replace('\n', "\r\n")))?;
    let address = serve(basic_app(), Tls::from_pem_files(&identity.chain, &identity.chain)?);
    assert_eq!(text(&identity.client(), &address, "/hello")?, "hello");
    Ok(())
}

#[test]
fn a_new_pair_is_taken_up_and_half_of_one_is_not() -> Result<()> {
    let (old, new) = (Identity::new(), Identity::new());
    let tls = old.tls()?;
    let (address, kept, fresh) = (serve(basic_app(), tls.clone()), old.client(), old.client());
    text(&kept, &address, "/hello")?;
    std::fs::copy(&new.chain, &old.chain)?;
    assert!(tls.reload().wait().is_err());
    text(&fresh, &address, "/hello")?;

    std::fs::copy(&new.key, &old.key)?;
    TestClock::start().advance(seconds(10))?;
    while rondel_reactor::plumbing::outstanding() > 0 {
        reactor::run_once()?;
    }
    assert_eq!(
        [text(&new.client(), &address, "/hello")?, text(&kept, &address, "/hello")?],
        ["hello"; 2]
    );
    Ok(())
}

#[test]
fn plain_http_is_told_to_use_https() -> Result<()> {
    let address = serve(basic_app(), Identity::new().tls()?);
    let answer =
        client::post(format!("http://{address}/echo")).body(vec![0; 1 << 20]).send().wait()?;
    assert_eq!((answer.status(), &*answer.text()?), (400, "this port speaks TLS: use https://"));
    Ok(())
}

#[test]
fn a_handshake_that_trickles_ends_at_its_deadline() -> Result<()> {
    let (identity, mut app) = (Identity::new(), basic_app());
    app.on_disconnect(|_, reason| note(reason.name()));
    let stream = net::connect(&serve(app, identity.tls()?)).wait()?;
    let clock = TestClock::start();
    for byte in [22, 3, 1, 2, 0, 1, 0, 1, 252] {
        stream.writer.write(vec![byte]);
        clock.advance(seconds(1))?;
    }
    assert_eq!(notes(), "");
    clock.advance(seconds(2))?;
    assert_eq!(notes(), "timed_out");
    Ok(())
}

#[test]
fn handshakes_beyond_the_budget_wait_a_turn() -> Result<()> {
    let (identity, mut app) = (Identity::new(), basic_app());
    app.limits().handshakes_per_turn = 1;
    let (address, client) = (serve(app, identity.tls()?), identity.client());
    text(&client, &address, "/hello")?;
    let answers =
        Promise::all((0..20).map(|_| client.get(format!("https://{address}/hello")).send()))
            .wait()?;
    assert!(answers.iter().all(|answer| answer.body() == "hello"));
    assert!(!text(&client, &address, "/metrics")?.contains("\"handshakes_per_turn\"} 0"));
    Ok(())
}

#[test]
fn your_own_configuration_can_ask_for_a_client_certificate() -> Result<()> {
    let (server, user) = (Identity::new(), Identity::new());
    let provider = std::sync::Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(
        user.roots().into(),
        provider.clone(),
    );
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier.build()?)
        .with_single_cert(server.pair().0, server.pair().1)?;
    let mut app = App::new();
    app.get("/", |req, res| res.send(req.client_certificate().unwrap().to_vec()));
    let address = serve(app, Tls::from_config(config));

    assert!(
        text(&server.client(), &address, "/")
            .unwrap_err()
            .to_string()
            .contains("CertificateRequired")
    );
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(server.roots())
        .with_client_auth_cert(user.pair().0, user.pair().1)?;
    let answer =
        Client::new().tls_config(config).get(format!("https://{address}")).send().wait()?;
    assert_eq!(answer.body()[..], user.pair().0[0][..]);
    Ok(())
}

#[test]
fn an_authority_cannot_silently_replace_your_own_configuration() -> Result<()> {
    let identity = Identity::new();
    let config = identity.client_config()?;
    let error = Client::new().tls_config(config).trust_pem_file(&identity.chain).err().unwrap();
    assert!(error.to_string().contains("`tls_config`") && error.site().file() == file!());
    Ok(())
}

/// It takes less in a timeout than is encrypted at once.
#[test]
fn a_slow_reader_is_timed_out_only_once_it_stops() -> Result<()> {
    use std::io::{Read, Write};
    let (identity, mut app, clock) = (Identity::new(), App::new(), TestClock::start());
    app.get("/", |_, res| {
        res.on_close(|reason| note(reason.name()));
        res.send(vec![b'x'; 8 << 20]);
    });
    let path = identity.folder.path().join("socket");
    app.listen_on(net::Bound::unix(&path)?.tls(identity.tls()?))?;

    let mut socket = std::os::unix::net::UnixStream::connect(path)?;
    let name = std::net::Ipv4Addr::LOCALHOST.into();
    let mut session = rustls::ClientConnection::new(identity.client_config()?.into(), name)?;
    session.writer().write_all(get("/").as_bytes())?;
    socket.set_nonblocking(true)?;
    while session.is_handshaking() || session.wants_write() {
        _ = session.complete_io(&mut socket);
        clock.advance(Duration::ZERO)?;
    }
    for _ in 0..20 {
        socket.read_exact(&mut [0; 40 << 10])?;
        clock.advance(seconds(40))?;
    }
    assert_eq!(notes(), "");
    clock.advance(seconds(80))?;
    assert_eq!(notes(), "timed_out");
    Ok(())
}

#[test]
fn a_chain_is_read_whole_however_its_files_were_joined_or_else_refused() -> Result<()> {
    let [first, second] = [Identity::new(), Identity::new()];
    let address = serve(basic_app(), second.tls()?);
    let [a, b] = [&first, &second].map(|it| std::fs::read_to_string(&it.chain).unwrap());
    let utf16 = Vec::from_iter(format!("\u{feff}{b}").encode_utf16().flat_map(u16::to_le_bytes));
    let joined = [
        format!("{}{b}", a.trim_end()).into_bytes(),
        format!("\u{feff}{a}\u{feff}{b}").into_bytes(),
        format!("{a}{b}").replace('\n', "\r\n  ").into_bytes(),
        [a.as_bytes(), &utf16].concat(),
    ];
    for contents in joined {
        std::fs::write(&first.chain, contents)?;
        first.tls()?;
        // The server's chain and the client's authorities are read by the same function.
        assert_eq!(text(&first.client(), &address, "/hello")?, "hello");
    }
    for damaged in [b.replace("-----BEGIN", "----BEGIN"), b.replace("CERT", "TRUSTED CERT")] {
        std::fs::write(&first.chain, format!("{a}{damaged}"))?;
        assert!(first.tls().is_err());
    }
    Ok(())
}
