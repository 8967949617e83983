//! Chains, lists and key files as openssl makes them for a company.

use std::fs;
use std::process::Command;

use crate::support::*;

const CA: &str = "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign,cRLSign";
const LEAF: &str = "basicConstraints=CA:FALSE\nextendedKeyUsage=clientAuth,serverAuth\nsubjectAltName=IP:127.0.0.1";
const HOLDERS: [(&str, &str); 4] =
    [("branch", "node"), ("branch", "apps/shop"), ("hq", "node"), ("hq", "apps/billing")];

struct Company(Network);

impl Company {
    /// `one` and `two` are issuing CAs with one name and two keys.
    fn new() -> Self {
        let company = Self(Network::plan(&[
            "links = [{ from = 'branch', to = 'hq' }]\nnodes.branch.apps.shop = {}\nnodes.hq.apps.billing = {}\n\
             nodes.hq.queues.orders.policy = { senders = ['shop@branch'], receivers = ['billing'], protection = 'sign-encrypt' }",
        ]));
        company.write("ca.ext", CA);
        company.write("leaf.ext", LEAF);
        company.root("root");
        for ca in ["one", "two"] {
            company.openssl(&format!(
                "req -newkey rsa:2048 -nodes -subj /CN=Issuing -keyout {ca}.key -out {ca}.csr"
            ));
            company.openssl(&format!("x509 -req -in {ca}.csr -CA root.pem -CAkey root.key -days 400 -extfile ca.ext -out {ca}.pem"));
        }
        fs::create_dir(company.0.path("keys")).unwrap();
        fs::copy(company.0.path("root.pem"), company.0.path("keys/ca.pem")).unwrap();
        company
    }

    fn root(&self, name: &str) {
        self.openssl(&format!("req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -days 900 -keyout {name}.key -out {name}.pem"));
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }

    fn openssl(&self, words: &str) {
        succeeds(Command::new("openssl").args(words.split(' ')).current_dir(self.0.path("")));
    }

    fn run(&self, words: &str) -> Command {
        let mut command = waystation();
        command.args(words.split(' ')).current_dir(self.0.path(""));
        command
    }

    /// The certificates come in DER, and the issuers' as PKCS#7.
    fn enrol(&self, node: &str, ca: &str) {
        succeeds(
            &mut self.run(&format!("enrol request topology.toml --node {node} --out keys/{node}")),
        );
        let mut files = String::new();
        for (index, (_, holder)) in HOLDERS.iter().enumerate().filter(|(_, it)| it.0 == node) {
            self.openssl(&format!("x509 -req -in keys/{node}/{holder}.csr -CA {ca}.pem -CAkey {ca}.key -days 300 -extfile leaf.ext -outform DER -out {index}.cer"));
            files += &format!(" {index}.cer");
        }
        self.openssl(&format!("crl2pkcs7 -nocrl -certfile {ca}.pem -outform DER -out chain.p7b"));
        succeeds(
            &mut self
                .run(&format!("enrol install{files} chain.p7b --keys keys/{node} --ca root.pem")),
        );
    }

    fn as_ca(&self, ca: &str, words: &str) {
        if !self.0.path(&format!("{ca}.index")).exists() {
            self.write(&format!("{ca}.index"), "");
            self.write(&format!("{ca}.number"), "01\n");
        }
        self.write("ca.cnf", &format!("[ca]\ndefault_ca=c\n[c]\ndatabase={ca}.index\ncrlnumber={ca}.number\ndefault_md=sha256\ndefault_crl_days=7\ncertificate={ca}.pem\nprivate_key={ca}.key\n"));
        self.openssl(&format!("ca -config ca.cnf {words}"));
    }

    fn send(&self, text: &str) -> u16 {
        self.0.ask_as("shop@branch", Http::post("/send/hq/orders", note(text))).status()
    }
}

#[tokio::test]
#[ignore = "needs openssl; .ci/run installs it"]
async fn renewals_under_a_new_issuing_ca_and_a_new_root_lose_nothing() {
    let company = Company::new();
    let network = &company.0;
    for node in ["hq", "branch"] {
        company.enrol(node, "one");
        network.start(node);
    }
    until("it is accepted", || company.send("one") == 202);
    company.enrol("branch", "two");
    network.restart("branch");
    assert_eq!(company.send("two"), 202);
    network.wait_until_released("branch", "hq");

    company.root("next");
    succeeds(&mut company.run("enrol install --ca next.pem --keys keys/branch"));
    company.enrol("branch", "next");
    network.reload("branch");
    until("a root has not spread", || network.audit("hq").contains("not from this network's CA"));
    succeeds(&mut company.run("enrol install --ca next.pem --keys keys/hq"));
    network.reload("hq");
    company.write("keys/ca.pem", &(company.read("root.pem") + &company.read("next.pem")));
    assert_eq!(company.send("three"), 202);
    company.enrol("hq", "two");
    network.restart("hq");
    let taken = take(&mut network.client_as("billing@hq"), "orders", 3).await;
    assert_eq!(notes(&taken), ["one", "two", "three"]);
}

#[test]
#[ignore = "needs openssl; .ci/run installs it"]
fn lists_count_by_their_key_and_their_number() {
    let company = Company::new();
    let network = &company.0;
    for (node, ca) in [("hq", "one"), ("branch", "two")] {
        company.enrol(node, ca);
        network.start(node);
    }
    company.as_ca("two", "-gencrl -out older.crl");
    for _ in 0..3 {
        company.as_ca("one", "-gencrl -crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z -out other.crl");
    }
    company.as_ca("two", "-revoke keys/branch/apps/shop.pem");
    company.as_ca("two", "-gencrl -out newer.crl");
    company.openssl("crl -in newer.crl -outform DER -out newer.der");
    let install = |files: &str| company.run(&format!("enrol install {files} --keys keys/hq"));
    assert_has(fails(&mut install("newer.der")), "give that CA's certificate");
    assert_has(succeeds(&mut install("other.crl older.crl two.pem")), "out of date");
    network.reload("hq");
    until("the branch warns too", || network.troubles("branch").contains("out of date"));
    until("nobody is revoked", || company.send("fine") == 202);

    succeeds(&mut install("newer.der"));
    network.reload("hq");
    until("the shop is revoked", || company.send("late") == 401);
    assert_has(succeeds(&mut install("older.crl")), "left out");
    company.write("keys/branch/revoked.pem", &company.read("older.crl"));
    network.restart("branch");
    assert_eq!(company.send("still"), 401);

    company.as_ca("root", "-revoke two.pem");
    company.as_ca("root", "-gencrl -out root.crl");
    succeeds(&mut install("root.crl"));
    network.reload("hq");
    until("all that it issued is revoked", || {
        network.audit("hq").contains(r#"\"branch\" is revoked"#)
    });
}

#[test]
#[ignore = "needs openssl; .ci/run installs it"]
fn exported_keys_are_installed_and_bad_files_change_nothing() {
    let company = Company::new();
    company.enrol("branch", "one");
    company.enrol("hq", "one");
    company.openssl("req -newkey rsa:2048 -nodes -subj /DC=example/CN=Users/CN=shop@branch -keyout shop.key -out shop.csr");
    company.openssl("x509 -req -in shop.csr -CA two.pem -CAkey two.key -days 300 -extfile leaf.ext -out shop.pem");
    let export =
        "pkcs12 -export -in shop.pem -inkey shop.key -certfile two.pem -passout pass:sesame";
    company.openssl(&format!("{export} -out new.pfx"));
    company.openssl(&format!(
        "{export} -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1 -out old.pfx"
    ));
    company.openssl("pkcs8 -topk8 -in shop.key -passout pass:sesame -out shop.p8");
    company.write("right", "sesame\r\n");
    company.write("wrong", "barley");
    company.write("cut.pem", &company.read("shop.pem")[..500]);
    let install = |files: &str| company.run(&format!("enrol install {files} --keys keys/branch"));
    let before = files_in(&company.0.path("keys"));
    for (files, cause) in [
        ("new.pfx", "--password-file"),
        ("old.pfx --password-file wrong", "password is wrong"),
        ("shop.pem two.pem shop.p8", "its key is encrypted"),
        ("shop.pem shop.key", "Give its issuers' certificates"),
        ("shop.pem two.pem", "holds no key of this certificate"),
        ("cut.pem", "has no end"),
    ] {
        assert_has(fails(&mut install(files)), cause);
        assert_eq!(files_in(&company.0.path("keys")), before, "{files}");
    }
    company.write("keys/ca.crl", "not a list");
    assert_has(fails(&mut company.0.keys_command()), "holds no revocation list");
    fs::remove_file(company.0.path("keys/ca.crl")).unwrap();
    assert_eq!(files_in(&company.0.path("keys")), before);

    for files in ["new.pfx", "old.pfx", "shop.pem two.pem shop.p8"] {
        assert_has(
            succeeds(&mut install(&format!("{files} --password-file right"))),
            "\"shop@branch\": installed",
        );
    }
    succeeds(&mut company.0.keys_command());
    company.0.start("branch");
    assert_eq!(company.send("from a directory"), 202);
}

#[test]
#[ignore = "needs openssl; .ci/run installs it"]
fn a_revocation_outlasts_its_entry_and_a_hold_does_not() {
    let company = Company::new();
    let network = &company.0;
    for node in ["hq", "branch"] {
        company.enrol(node, "one");
        network.start(node);
    }
    let publish = || {
        company.as_ca("one", "-gencrl -out list.crl");
        succeeds(&mut company.run("enrol install list.crl --keys keys/hq"));
        network.reload("hq");
    };
    let publish_an_empty_list = || {
        company.write("one.index", "");
        publish();
    };
    company.as_ca("one", "-revoke keys/branch/apps/shop.pem -crl_reason certificateHold");
    publish();
    until("the shop is on hold", || company.send("held") == 401);
    publish_an_empty_list();
    until("the hold is lifted", || company.send("free") == 202);

    // The branch is away for as long as the CA's current list names the shop.
    network.kill("branch");
    company.as_ca("one", "-revoke keys/branch/apps/shop.pem -crl_reason keyCompromise");
    publish();
    publish_an_empty_list();
    fs::copy(network.path("list.crl"), network.path("keys/hq/revoked.pem")).unwrap();
    network.restart("hq");
    network.start("branch");
    until("the shop is revoked", || company.send("stolen") == 401);
    network.kill("hq");
    network.restart("branch");
    assert_eq!(company.send("still"), 401);
}

#[test]
#[ignore = "needs openssl; .ci/run installs it"]
fn a_list_counts_in_whatever_file_it_comes() {
    let company = Company::new();
    company.enrol("branch", "root");
    company.as_ca("root", "-revoke keys/branch/apps/shop.pem");
    company.as_ca("root", "-gencrl -out list.crl");
    company.openssl("crl2pkcs7 -in list.crl -certfile root.pem -out pem.p7b");
    company.openssl("crl2pkcs7 -in list.crl -outform DER -out der.p7b");
    for files in ["pem.p7b", "der.p7b", "--ca pem.p7b"] {
        succeeds(&mut company.run(&format!("enrol install {files} --keys keys/branch")));
        assert_eq!(company.read("keys/branch/revoked.pem"), company.read("list.crl"), "{files}");
        fs::remove_file(company.0.path("keys/branch/revoked.pem")).unwrap();
    }
    company.write("keys/branch/ca.pem", &company.read("pem.p7b"));
    company.0.start("branch");
    assert_eq!(company.send("revoked"), 401);
}
