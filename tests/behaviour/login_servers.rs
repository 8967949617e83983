//! The node's own logins and its proxy, against real servers.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

const PASSWORD: &str = "s3cr&t+é";

/// A real server's process, with the folder that has its files.
struct Server {
    port: u16,
    folder: TempDir,
    _process: Running,
}

impl Server {
    fn start(command: impl FnOnce(&std::path::Path, u16) -> Command) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let mut command = command(folder.path(), port);
        let process = Running(command.current_dir(folder.path()).spawn().unwrap());
        until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, folder, _process: process }
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }
}

fn apache() -> Server {
    Server::start(|folder, port| {
        let at = folder.display();
        let hash = format!("printf %s 'alice:ws:{PASSWORD}' | md5sum | cut -c1-32");
        let hash = succeeds(Command::new("sh").args(["-c", &hash]));
        let modules =
            "mpm_event authn_core authn_file authz_core authz_user auth_digest auth_gssapi";
        let load =
            |name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n");
        let settings = format!(
            "{}ServerName localhost\nListen 127.0.0.1:{port}\nUser nobody\nGroup nogroup\nPidFile {at}/pid
            DefaultRuntimeDir {at}\nErrorLog {at}/errors\nDocumentRoot {at}\nCustomLog {at}/requests %>s
            <Location /digest>\nAuthType Digest\nAuthName ws\nAuthUserFile {at}/digest.users\nRequire valid-user\n</Location>
            <Location /ntlm>\nAuthType GSSAPI\nGssapiAllowedMech ntlmssp\nGssapiConnectionBound On\nRequire valid-user\n</Location>\n",
            String::from_iter(modules.split(' ').map(load))
        );
        for (name, text) in [
            ("httpd.conf", settings),
            ("digest.users", format!("alice:ws:{hash}")),
            ("ntlm.users", format!("WS:alice:{PASSWORD}\n")),
            ("digest", note("in")),
            ("ntlm", note("in")),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
        succeeds(Command::new("chmod").args(["-R", "a+rX"]).arg(folder));
        let mut command = Command::new("/usr/sbin/apache2");
        command.args(["-X", "-d", ".", "-f", "httpd.conf"]);
        command.env("NTLM_USER_FILE", folder.join("ntlm.users"));
        command
    })
}

/// Starts a chain whose queue has these keys, and this password in the file `password`.
fn chain_with(keys: &str, password: &str) -> Network {
    let network = Network::plan_chain(&format!("[nodes.hq.queues.orders]\n{keys}"));
    fs::write(network.path("password"), password).unwrap();
    network.started()
}

fn assert_delivers(network: &Network) {
    for bytes in [1, 1, 600_000, 1] {
        let answer = network.call(note("x".repeat(bytes)));
        assert!(answer.status() < 300, "{}", answer.text());
    }
}

fn assert_is_held(network: &Network, cause: &str) {
    network.send(note(1));
    until("the queue says why it waits", || network.run("hq", "queues").contains(cause));
    assert_eq!(network.metric("hq", "dead_letters"), 0);
}

#[test]
#[ignore = "needs Apache with gss-ntlmssp"]
fn apache_lets_the_node_in_by_digest_and_by_ntlm() {
    let apache = apache();
    for (scheme, user) in [("digest", "alice"), ("ntlm", r"WS\alice")] {
        let keys = format!(
            "deliver = 'http://127.0.0.1:{}/{scheme}'\n{scheme} = {{ user = '{user}', password.file = 'password' }}",
            apache.port
        );
        assert_delivers(&chain_with(&keys, PASSWORD));
        assert_is_held(&chain_with(&keys, "wrong"), "so that the account is not locked");
    }
    assert_eq!(apache.file("requests").matches("200").count(), 8);
}

#[test]
#[ignore = "needs pyspnego"]
fn ntlm_is_bound_to_its_channel_when_it_is_offered_as_negotiate() {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let service = Server::start(|folder, port| {
        fs::write(folder.join("tls.pem"), certified.cert.pem()).unwrap();
        fs::write(folder.join("tls.key"), certified.signing_key.serialize_pem()).unwrap();
        fs::write(folder.join("users"), format!("CORP:relay:{PASSWORD}")).unwrap();
        let mut command = Command::new(in_project("target/stacks/python/bin/python"));
        command.arg(in_project("tests/stacks/negotiate_service.py"));
        command.args([&port.to_string(), "tls.pem", "tls.key"]).env("NTLM_USER_FILE", "users");
        command
    });
    let keys = format!(
        "deliver = 'https://127.0.0.1:{}/'\nca.file = '{}/tls.pem'\nntlm = {{ user = 'CORP\\relay', password.file = 'password' }}",
        service.port,
        service.folder.path().display()
    );
    assert_delivers(&chain_with(&keys, PASSWORD));
    assert_is_held(&chain_with(&keys, "wrong"), "answered 401 to the login of CORP");
}

#[test]
#[ignore = "needs oidc-provider"]
fn a_real_provider_gives_the_node_a_token() {
    const SECRET: &str = "s3cr&t +%:";
    let provider = Server::start(|_, port| {
        let mut command = Command::new("node");
        command.arg(in_project("tests/stacks/provider.js")).args([&port.to_string(), SECRET]);
        command
    });
    let at = format!("http://127.0.0.1:{}", provider.port);
    let keys = format!(
        "deliver = '{at}/orders'\noauth2 = {{ token_url = '{at}/token', client_id = 'relay one', client_secret.file = 'password', scope = 'orders' }}"
    );
    assert_delivers(&chain_with(&keys, SECRET));
    assert_is_held(&chain_with(&keys, "wrong"), "invalid_client");
}

#[test]
#[ignore = "needs tinyproxy"]
fn a_proxy_tunnels_or_passes_on_and_an_outage_behind_it_leaves_nothing_in_doubt() {
    for tunnels in ["", "ConnectPort 443"] {
        let proxy = Server::start(|folder, port| {
            let settings = format!(
                "Port {port}\nListen 127.0.0.1\nBasicAuth alice secret\nLogLevel Critical\n{tunnels}\n"
            );
            fs::write(folder.join("settings"), settings).unwrap();
            let mut command = Command::new("tinyproxy");
            command.args(["-d", "-c", "settings"]);
            command
        });
        let service = Service::closed();
        let keys = format!(
            "deliver = '{}'\nproxy = 'http://127.0.0.1:{}'\nproxy_basic = {{ user = 'alice', password.file = 'password' }}",
            service.url(),
            proxy.port
        );
        assert_is_held(&chain_with(&keys, "wrong"), "`proxy_basic` is missing or wrong");
        let network = chain_with(&keys, "secret");
        assert_is_held(&network, "answered 500");
        service.open(|_| Some(Http::answer(202, "")));
        assert_delivers(&network);
        assert_eq!(service.posts().len(), 5);
        assert!(service.posts().iter().all(|push| push.header("Proxy-Authorization").is_none()));
    }
}
