//! Proofs of delivery.

use std::fs;
use std::process::Command;

use crate::support::*;

/// It writes the files `proof` and `payload`.
fn fetch(network: &Network, id: &str, payload: &str) -> String {
    let ask = || network.ask_as("shop@branch", Http::get(&format!("/messages/{id}/proof")));
    until("the proof has come", || ask().status() == 200);
    fs::write(network.path("proof"), ask().body).unwrap();
    fs::write(network.path("payload"), payload).unwrap();
    ask().text()
}

fn verify(network: &Network) -> Command {
    let mut command = waystation();
    command
        .arg("verify")
        .arg(network.path("proof"))
        .arg("--ca")
        .arg(network.path("keys/ca.pem"))
        .arg("--payload")
        .arg(network.path("payload"));
    command
}

/// Sends them, and has the first rejected and the rest acknowledged together.
async fn proved(bodies: &[String]) -> (Network, Vec<String>) {
    let network = Network::plan_chain(&protected_orders("sign-encrypt")).with_keys().started();
    let ids = Vec::from_iter(bodies.iter().map(|body| {
        network.ask_as("shop@branch", Http::post("/send/hq/orders?proof=true", body.clone())).id()
    }));
    let mut billing = network.client_as("billing@hq");
    let leases = Vec::from_iter(
        take(&mut billing, "orders", bodies.len()).await.into_iter().map(|it| it.lease),
    );
    assert_eq!(
        network.ask_as("shop@branch", Http::get(&format!("/messages/{}/proof", ids[0]))).status(),
        404
    );
    billing.reject(&leases[..1], "no").await.unwrap();
    fetch(&network, &ids[0], &bodies[0]);
    billing.acknowledge(&leases[1..]).await.unwrap();
    (network, ids)
}

#[tokio::test]
async fn a_proof_holds_for_its_own_bytes_and_result_alone() {
    let bodies = [note(0), note(1), note(2), note("x".repeat(9 << 20))];
    let (network, ids) = proved(&bodies).await;
    assert_has(succeeds(&mut verify(&network)), "NOT processed: it ended as `rejected`");
    ["hq", "branch"].iter().for_each(|node| network.restart(node));
    fetch(&network, &ids[3], &bodies[3]);
    succeeds(&mut verify(&network));
    let proof = fetch(&network, &ids[1], &bodies[1]);
    assert_has(&proof, "<Manifest");
    assert_has(succeeds(&mut verify(&network)), "processed by billing@hq");
    assert_eq!(
        network.ask_as("kiosk@branch", Http::get(&format!("/messages/{}/proof", ids[1]))).status(),
        404
    );
    assert_has(fails(verify(&network).args(["--signer", "hub"])), "not by \"hub\"");
    for forged in [
        proof.replace("shop@branch", "kiosk@branch"),
        proof.replace(&ids[1], &ids[2]),
        proof.replace("</Object>", "<Receipt/></Object>"),
    ] {
        fs::write(network.path("proof"), forged).unwrap();
        assert_has(fails(&mut verify(&network)), "does not hold");
    }
    fetch(&network, &ids[1], &bodies[2]);
    assert_has(fails(&mut verify(&network)), "other bytes");
    let other = Network::plan(&["[nodes.hq]"]).with_keys();
    fs::copy(other.path("keys/ca.pem"), network.path("keys/other.pem")).unwrap();
    assert_has(
        fails(
            waystation()
                .arg("verify")
                .arg(network.path("proof"))
                .arg("--ca")
                .arg(network.path("keys/other.pem")),
        ),
        "not from this network's CA",
    );
    let revoke = |network: &Network, node| {
        succeeds(network.keys_command().args(["--revoke", node]));
        network.path("keys/ca.crl")
    };
    fetch(&network, &ids[1], &bodies[1]);
    succeeds(verify(&network).arg("--revoked").arg(revoke(&network, "hub")));
    for (list, cause) in
        [(revoke(&network, "hq"), "is revoked"), (revoke(&other, "hq"), "has no list from the CA")]
    {
        assert_has(fails(verify(&network).arg("--revoked").arg(list)), cause);
    }
}

#[tokio::test]
#[ignore = "needs xmlsec1; .ci/run installs it"]
async fn xmlsec1_agrees() {
    let bodies = [note(0), note(1), note(2)];
    let (network, ids) = proved(&bodies).await;
    let check = |proof: String| {
        fs::write(network.path("proof"), proof).unwrap();
        let output = Command::new("xmlsec1")
            .args(["--verify", "--trusted-pem"])
            .arg(network.path("keys/ca.pem"))
            .arg(network.path("proof"))
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let [lone, shared] = [0, 1].map(|place| fetch(&network, &ids[place], &bodies[place]));
    assert!(check(lone.clone()).0 && !check(lone.replace("shop@", "spy@")).0);
    for (proof, parts) in [(shared.clone(), "1/2"), (shared.replace("shop@", "spy@"), "0/2")] {
        let (holds, report) = check(proof);
        assert!(
            holds && report.contains(&format!("Manifests References (ok/all): {parts}")),
            "{report}"
        );
    }
}

#[tokio::test]
async fn a_redelivery_leaves_the_proof_of_its_original_alone() {
    let more = crate::archive::archives(&["branch"], "") + "[nodes.hq.queues.archived]\n";
    let apps = "[nodes.branch.apps.shop]\n[nodes.hq.apps.billing]\nreceive = ['#']\n[nodes.hq.queues.orders]\n";
    let network = Network::plan_chain(&(more + apps)).with_keys().started();
    let id = network.ask_as("shop@branch", Http::post("/send/hq/orders?proof=true", note(1))).id();
    let mut billing = network.client_as("billing@hq");
    let lease = take(&mut billing, "orders", 1).await.remove(0).lease;
    billing.acknowledge(&[lease]).await.unwrap();
    fetch(&network, &id, &note(1));
    let mut redeliver = network.operate("branch", "archive");
    redeliver.args(["redeliver", &id, "--into", "archived@hq", "--yes"]);
    until("it is redelivered", || redeliver.output().unwrap().status.success());
    let lease = take(&mut billing, "archived", 1).await.remove(0).lease;
    billing.acknowledge(&[lease]).await.unwrap();
    until("the origin has heard", || {
        network.run("branch", &format!("archive show {id}")).contains("removed from archived")
    });
    fetch(&network, &id, &note(1));
    assert_has(succeeds(&mut verify(&network)), "out of orders@hq");
}

#[test]
fn it_needs_keys() {
    let network = Network::single(
        "[nodes.hq]\nqueues.orders = {}\nendpoints.in = { to = 'orders', mode = 'send', proof = true }",
    );
    assert_has(network.ask("hq", Http::post("/in", note(1))).text(), "`proof` needs keys");
}
