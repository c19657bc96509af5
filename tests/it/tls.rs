//! TLS on the gRPC listener.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, RootCertStore, StreamOwned, SupportedProtocolVersion};

use crate::support::certificates::{Authority, Identity};
use crate::support::envoy::Bootstrap;
use crate::support::{PATIENCE, Server, get, http, run};

const RULES: &str = "{domain: edge, descriptors: [{key: api_key, rate_limit: {rate: 1/day, burst: 2}}]}";

fn serve(identity: &Identity, more: &[&str]) -> Server {
    Server::start(RULES, &[&["--tls-cert", &identity.certificate, "--tls-key", &identity.key], more].concat())
}

/// The exit code of `spillway ask`, for a descriptor with no limit.
fn ask(server: &Server, trusted: &Authority, identity: Option<&Identity>) -> i32 {
    let mut args = vec!["ask", "--grpc-addr", server.address("grpc"), "--tls-ca", &trusted.ca, "edge", "a=b"];
    args.extend(identity.into_iter().flat_map(|own| ["--tls-cert", &own.certificate, "--tls-key", &own.key]));
    run(&args).0
}

fn json_status(server: &Server) -> u16 {
    let call = r#"{"domain": "edge", "descriptors": [{"entries": [{"key": "a", "value": "b"}]}]}"#;
    http().post(server.url("/json")).send(call).unwrap().status().as_u16()
}

#[test]
#[ignore = "needs envoy and openssl"]
fn envoy_is_served_over_mutual_tls_with_pkcs1_keys_with_and_without_alpn() {
    let authority = Authority::rsa();
    let (own, envoys) = (authority.issue("*.edge"), authority.issue("envoy.edge"));
    let server = serve(&own, &["--tls-client-ca", &authority.ca, "--tls-client-san", "envoy.edge"]);
    for (key, identity, alpn, expected) in [
        (b"a", Some(&envoys), &["h2"][..], [200, 200, 429]),
        (b"b", Some(&envoys), &[], [200, 200, 429]),
        (b"c", None, &["h2"], [500; 3]),
    ] {
        let mut bootstrap = Bootstrap::new(server.grpc_port());
        bootstrap.spillway_cluster()["transport_socket"] = authority.envoy_socket(identity, alpn);
        let envoy = bootstrap.start();
        assert_eq!([(); 3].map(|()| envoy.status(&[("x-api-key", key)])), expected, "{alpn:?}");
    }
}

#[test]
fn without_a_client_ca_anyone_who_speaks_tls_is_served() {
    let authority = Authority::new();
    let server = serve(&authority.issue("127.0.0.1"), &[]);
    assert_eq!([&authority, &Authority::new()].map(|trusted| ask(&server, trusted, None)), [0, 2]);
    let (code, _, error) = run(&["ask", "--grpc-addr", server.address("grpc"), "edge", "a=b"]);
    assert!(code == 2 && error.contains("add --tls-ca"), "{error}");
    assert_eq!(json_status(&server), 200);
}

#[test]
fn a_client_ca_shuts_out_strangers_and_json_and_the_log_says_so_once() {
    let authority = Authority::new();
    let server = serve(&authority.issue("127.0.0.1"), &["--tls-client-ca", &authority.ca]);
    let strangers = Authority::new();
    let (member, stranger) = (authority.issue("envoy"), strangers.issue("envoy"));
    assert_eq!([None, Some(&stranger), Some(&member)].map(|client| ask(&server, &authority, client)), [2, 2, 0]);
    assert_eq!((json_status(&server), get(&server.url("/healthcheck")).0), (403, 200));
    assert_eq!(server.process.log().matches("a TLS handshake failed").count(), 1);
}

#[test]
fn a_client_must_carry_one_of_the_allowed_names() {
    let authority = Authority::new();
    let names = "envoy.edge.local,spiffe://mesh/sa/gateway,192.0.2.1";
    let server = serve(&authority.issue("127.0.0.1"), &["--tls-client-ca", &authority.ca, "--tls-client-san", names]);
    let ask_as = |name| ask(&server, &authority, Some(&authority.issue(name)));
    assert_eq!(["Envoy.edge.local", "*.edge.local", "spiffe://mesh/sa/gateway", "192.0.2.1"].map(ask_as), [0; 4]);
    assert_eq!(["other.edge.local", "envoy.edge", "spiffe://mesh/sa/gateway2", "192.0.2.2"].map(ask_as), [2; 4]);
}

#[test]
fn a_replaced_certificate_is_served_and_a_half_replaced_one_is_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let (files, replacement) = (old.issue("127.0.0.1"), new.issue("127.0.0.1"));
    let mut server = serve(&files, &[]);
    fs::rename(&replacement.certificate, &files.certificate).unwrap();
    assert!(server.process.wait_for_line("refused new TLS files").contains("it is not the key of"));
    assert_eq!([&old, &new].map(|trusted| ask(&server, trusted, None)), [0, 2]);
    fs::rename(&replacement.key, &files.key).unwrap();
    server.process.wait_for_line("reloaded the TLS certificates");
    assert_eq!([&old, &new].map(|trusted| ask(&server, trusted, None)), [2, 0]);
}

/// A client that resumes its sessions.
fn resuming_client(
    trusted: &Authority,
    own: &Identity,
    version: &'static SupportedProtocolVersion,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&trusted.ca).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let chain = vec![CertificateDer::from_pem_file(&own.certificate).unwrap()];
    builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(&own.key).unwrap()).unwrap().into()
}

/// `None` unless the server goes on to speak HTTP/2.
fn handshake(server: &Server, client: &Arc<ClientConfig>) -> Option<ClientConnection> {
    let tcp = TcpStream::connect(server.address("grpc")).unwrap();
    tcp.set_read_timeout(Some(PATIENCE)).unwrap();
    let connection = ClientConnection::new(Arc::clone(client), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(connection, tcp);
    stream.read_exact(&mut [0; 9]).ok()?;
    Some(stream.conn)
}

#[test]
fn resuming_a_session_gets_round_neither_a_replaced_ca_nor_the_allowed_names() {
    let (servers, old, new) = (Authority::new(), Authority::new(), Authority::new());
    let mut server = serve(&servers.issue("127.0.0.1"), &["--tls-client-ca", &old.ca, "--tls-client-san", "envoy"]);
    let clients = |own: Identity| [&TLS12, &TLS13].map(|version| resuming_client(&servers, &own, version));
    let (members, misnamed) = (clients(old.issue("envoy")), clients(old.issue("other")));
    for (member, misnamed) in members.iter().zip(&misnamed) {
        let twice = |client| [(); 2].map(|()| handshake(&server, client)?.handshake_kind());
        assert_eq!(twice(member), [Some(HandshakeKind::Full), Some(HandshakeKind::Resumed)]);
        assert_eq!(twice(misnamed), [None; 2]);
    }
    fs::rename(&new.ca, &old.ca).unwrap();
    server.process.wait_for_line("reloaded the TLS certificates");
    assert_eq!(members.map(|client| handshake(&server, &client).is_some()), [false; 2]);
    assert_eq!(ask(&server, &servers, Some(&new.issue("envoy"))), 0);
}

#[test]
fn keys_are_exchanged_by_a_post_quantum_method_where_the_client_has_one() {
    let authority = Authority::new();
    let identity = authority.issue("127.0.0.1");
    let (server, client) = (serve(&identity, &[]), resuming_client(&authority, &identity, &TLS13));
    let group = handshake(&server, &client).unwrap().negotiated_key_exchange_group().unwrap();
    assert_eq!(group.name(), rustls::NamedGroup::X25519MLKEM768);
}

#[test]
fn files_saved_on_windows_load() {
    let authority = Authority::new();
    let identity = authority.issue("127.0.0.1");
    for path in [&authority.ca, &identity.certificate, &identity.key] {
        fs::write(path, format!("\u{feff}{}", fs::read_to_string(path).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    let server = serve(&identity, &["--tls-client-ca", &authority.ca]);
    assert_eq!(ask(&server, &authority, Some(&identity)), 0);
}

#[test]
fn unusable_files_stop_the_start_and_are_named() {
    let authority = Authority::new();
    let (one, other) = (authority.issue("a"), authority.issue("b"));
    for (certificate, key, blamed, cause) in [
        (&one.certificate, &other.key, &other.key, "it is not the key of"),
        (&other.key, &one.key, &other.key, "it holds no certificate"),
        (&one.certificate, &other.certificate, &other.certificate, "it holds no unencrypted private key"),
    ] {
        let (code, _, error) =
            run(&["serve", "--rules", "config/example.yaml", "--tls-cert", certificate, "--tls-key", key]);
        assert!(code == 2 && error.contains(&format!("cannot use {blamed} for TLS: {cause}")), "{error}");
    }
}
