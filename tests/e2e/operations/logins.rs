//! Each way to log in, against a server that asks for it.

use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::{get, server};
use crate::harness::{Cluster, Desk, Running};

/// The server has no JetStream, which only a coordinator that has logged in can find out.
#[track_caller]
fn assert_lets_in(desk: &Desk, url: &str, right: &[&str], wrong: &[&[&str]], words: &str) {
    let run = |command, flags: &[&str]| {
        let server = ["--server", url].into_iter().filter(|_| !flags.contains(&"--server"));
        desk.batchctl(&Vec::from_iter([command].into_iter().chain(server).chain(flags.to_vec())))
    };
    run("coordinator", right).fails(1, &["--jetstream"]);
    for flags in wrong {
        let ran = run("jobs", flags);
        assert!(!ran.stderr.contains("guess"), "{ran:?}");
        ran.fails(3, &["cannot log in", words]);
    }
}

#[test]
fn a_password_or_a_token_goes_in_the_url() {
    for (config, login) in [("user: me, password: 'p@s,s'", "me:p%40s,s"), ("token: abc", "abc")] {
        let desk = Desk::new();
        let (_server, url) = server(&desk, &format!("authorization {{ {config} }}"));
        let [right, wrong] = [login, "me:guess"].map(|it| url.replace("//", &format!("//{it}@")));
        // Nobody can listen on the second.
        let right = format!("{right},nats://127.0.0.1:0");
        assert_lets_in(
            &desk,
            &url,
            &["--server", &right],
            &[&[], &["--server", &wrong]],
            "refused",
        );
    }
}

#[test]
fn an_nkey_is_read_from_a_file() {
    let (desk, [known, other]) = (Desk::new(), [(); 2].map(|()| KeyPair::new_user()));
    let users = format!("authorization {{ users: [{{ nkey: {} }}] }}", known.public_key());
    desk.write("known.nk", format!("{}\r\n{}\r\n", known.seed().unwrap(), known.public_key()));
    desk.write("other.nk", other.seed().unwrap());
    let (_server, url) = server(&desk, &users);
    assert_lets_in(&desk, &url, &["--nkey=known.nk"], &[&[], &["--nkey=other.nk"]], "refused");
    desk.batchctl(&["jobs", "--server", &url, "--nkey=missing.nk"]).fails(3, &["missing.nk"]);
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims =
        json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(text.as_bytes()).unwrap()))
}

#[test]
fn a_credentials_file_must_be_signed_by_a_known_account() {
    let (desk, operator) = (Desk::new(), KeyPair::new_operator());
    let [known, other] = [(); 2].map(|()| KeyPair::new_account());
    for (file, account) in [("known.creds", &known), ("other.creds", &other)] {
        let user = KeyPair::new_user();
        let token =
            jwt(account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
        let part = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
        desk.write(
            file,
            part("NATS USER JWT", token) + &part("USER NKEY SEED", user.seed().unwrap()),
        );
    }
    let limits = json!({ "conn": -1, "subs": -1, "data": -1, "payload": -1 });
    let config = format!(
        "operator: '{}'\nresolver: MEMORY\nresolver_preload {{ {}: '{}' }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        known.public_key(),
        jwt(&operator, &known, json!({ "type": "account", "limits": limits })),
    );
    let (_server, url) = server(&desk, &config);
    assert_lets_in(
        &desk,
        &url,
        &["--creds=known.creds"],
        &[&[], &["--creds=other.creds"]],
        "refused",
    );
}

#[test]
fn tls_checks_both_sides_and_is_never_left_out() {
    let desk = Desk::new();
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, more) in [("ca", ""), ("other", ""), ("leaf", leaf)] {
        let command = format!(
            "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        );
        Running::start(desk.program("openssl").args(command.split_whitespace())).wait().ok();
    }
    let config = "tls { cert_file: leaf.pem, key_file: leaf.key, ca_file: ca.pem, verify: true, timeout: 60 }";
    let (_server, url) = server(&desk, config);
    let right = ["--tls-ca=ca.pem", "--tls-cert=leaf.pem", "--tls-key=leaf.key"];
    assert_lets_in(
        &desk,
        &url,
        &right,
        &[&["--tls-ca=other.pem", right[1], right[2]]],
        "certificate",
    );
    desk.batchctl(&["jobs", "--server", &url, right[0]]).fails(3, &["127.0.0.1"]);
    let (_server, plain) = server(&desk, "");
    desk.batchctl(&["jobs", "--server", &plain, right[0]]).fails(3, &["cannot log in", "TLS"]);
}

#[test]
fn a_local_cluster_is_its_users_alone() {
    let cluster = Cluster::with(1, 0);
    let status = cluster.batchctl(&["cluster", "status", "--dir=c", "--json"]).json();
    let (token, address) = cluster.server.trim_start_matches("nats://").split_once('@').unwrap();
    cluster.batchctl(&["jobs", "--server", address]).fails(3, &["refused"]);
    let ui = status["ui"].as_str().unwrap();
    let (site, secret) = ui.trim_end_matches('/').rsplit_once('/').unwrap();
    assert_eq!(
        [format!("{ui}api/jobs"), format!("{site}/api/jobs")].map(|it| get(&it).0),
        [200, 404]
    );
    for node in status["nodes"].as_array().unwrap() {
        let log = cluster.path(&format!("c/logs/{}.log", node["id"].as_str().unwrap()));
        for seen in [format!("/proc/{}/cmdline", node["pid"]).into(), log] {
            let text = std::fs::read_to_string(seen).unwrap();
            assert!(!text.contains(token) && !text.contains(secret), "{text}");
        }
    }
    for entry in cluster.list("c") {
        let mode = cluster.path("c").join(&entry).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o77, 0, "{entry}");
    }
    cluster.batchctl(&["cluster", "down", "--dir=c"]).ok();
    let up =
        cluster.batchctl(&["cluster", "up", "--dir=c", "--workers=0", "--shared", "--json"]).json();
    assert!(up["server"].as_str().unwrap().starts_with("nats://127.0.0.1:"));
}
