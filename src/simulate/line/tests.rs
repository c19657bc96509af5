use bytes::Bytes;
use proptest::{collection::vec, prelude::*, sample::Index, sample::select};

use super::*;
use crate::simulate::mapping::Mapping;

/// 2027-01-15T08:00:00Z
const START: u64 = 1_800_000_000_000_000;

const ENVOY: &[u8] = b"[2027-01-15T08:00:00.250Z] \"GET /a\"b?x=1 HTTP/1.1\" 200 - 0 6 3 - \"6.6.6.6,192.0.2.7\" \
    \"a\" \"b\\ \xff\" \"98d57cc3-656c-42e9-bd2e-7110f2f6430c\" \"shop\" \"10.0.0.1:80\"";
const ISTIO: &[u8] = br#"[2027-01-15T08:00:00.250Z] "POST /pay HTTP/2" 503 UF upstream_reset{x} - "TLS error: 1" 9 91 4 - "-" "curl/8" "own-id" "shop" "10.0.0.1:80" outbound|80||shop - 10.0.0.2:80 [2001:db8::1]:5000 - default"#;
const COMMON: &[u8] = br#"2001:db8::1 - ada l [15/Jan/2027:09:30:00 +0130] "GET /a b HTTP/1.0" 200 -"#;
const COMBINED: &[u8] =
    br#"192.0.2.7 - - [15/Jan/2027:03:00:00 -0500] "GET /\" 9 HTTP/1.1" 404 7 "-" "say \"hi\" \\" "6.6.6.6, 192.0.2.9""#;
const JSON: &[u8] = b"{\"time\":1,\"peer\":\"192.0.2.7:4000\",\"code\":200,\"none\":null,\"list\":[{\"code\":1}],\
    \"req\":{\"path\":\"/a\\\"?q\"},\"a.b\":true,\"raw\":\"\xff\",\"start_time\":\"2027-01-15T08:00:00.250Z\"}";

/// The time, and each descriptor that is not left out.
fn read(line: &[u8], templates: &str) -> Result<(u64, String), Unreadable> {
    let mut mapping = Mapping::new("edge", templates.split(' ').map(|template| template.parse().unwrap()).collect());
    let mut request = Request::default();
    Parser::new(mapping.fields(), None).parse(line, &mut request)?;
    let descriptors: Vec<_> =
        mapping.call(Bytes::from(request.values)).descriptors.iter().map(|d| d.to_string()).collect();
    Ok((request.time, descriptors.join(" ")))
}

#[test]
fn each_format_gives_its_fields() {
    let fields = "ip=remote_address p=path c=response_code u=user_agent h=authority";
    let envoy = r#"ip=192.0.2.7 p=/a"b?x=1 c=200 u=a" "b\\ \xff h=shop"#;
    let combined = r#"ip=192.0.2.7 p=/\\" 9 c=404 u=say \\"hi\\" \\\\"#;
    for (line, time, expected) in [
        (ENVOY, START + 250_000, envoy),
        (&[ENVOY, br#" "added" "-" 7"#].concat(), START + 250_000, envoy),
        (ISTIO, START + 250_000, "ip=2001:db8::1 p=/pay c=503 u=curl/8 h=shop"),
        (COMMON, START, "ip=2001:db8::1 p=/a b c=200"),
        (COMBINED, START, combined),
        (&[b"shop:443 ", COMBINED].concat(), START, combined),
        (br#"192.0.2.7 - - [15/Jan/2027:08:00:00 +0000] "-" 400 0 "-" "-""#, START, "ip=192.0.2.7 c=400"),
    ] {
        assert_eq!(read(line, fields), Ok((time, expected.to_owned())));
    }
    assert_eq!(read(ISTIO, "r=route_name,c=upstream_cluster").unwrap().1, "r=default,c=outbound|80||shop");
    assert_eq!(read(COMMON, "u=user").unwrap().1, "u=ada l");
    assert_eq!(read(COMBINED, "ip=x_forwarded_for:ip").unwrap().1, "ip=192.0.2.9");
}

#[test]
fn json_gives_scalars_at_any_depth_and_leaves_out_what_is_absent() {
    let templates =
        "remote_address=peer whole=peer plan==pro,c=code p=req.path:no-query d=a.b r=raw c=code,n=none l=list";
    let expected = r#"remote_address=192.0.2.7 whole=192.0.2.7:4000 plan=pro,c=200 p=/a" d=true r=ÿ"#;
    assert_eq!(read(JSON, templates), Ok((START + 250_000, expected.to_owned())));
}

#[test]
fn one_moment_reads_the_same_however_it_is_written() {
    for time in [
        r#""2027-01-15T08:00:00.25Z""#,
        r#""2027-01-15T13:30:00.250000999+05:30""#,
        r#""2027-01-15T00:00:00.250-0800""#,
        r#""2027-01-15 08:00:00.250""#,
        r#""14/Jan/2027:23:00:00.25 -0900""#,
        r#""1800000000.250""#,
        "1800000000.25",
        "1800000000250",
        "1800000000250000000",
    ] {
        let line = format!(r#"{{"timestamp": {time}}}"#);
        assert_eq!(read(line.as_bytes(), "a==b").unwrap().0, START + 250_000, "{time}");
    }
}

#[test]
fn an_unreadable_line_says_why() {
    for (line, expected) in [
        (&b"[2027-01-15 08:00:00.000][1][info][main] starting"[..], Unreadable::Format),
        (&ENVOY[..ENVOY.len() - 1], Unreadable::Format),
        (&[ENVOY, ENVOY].join(&b'\r'), Unreadable::CarriageReturn),
        (&COMBINED[..80], Unreadable::Format),
        (&JSON[..JSON.len() - 1], Unreadable::Json),
        (&b"{\"a\":".repeat(10_000), Unreadable::Json),
        (br#"{"when": 1800000000}"#, Unreadable::NoTime),
        (br#"{"time": 35}"#, Unreadable::Time),
        (br#"{"time": "01/02/2027 08:00"}"#, Unreadable::Time),
        (br#"{"time": "1969-12-31T23:59:59Z"}"#, Unreadable::Time),
        (br#"{"time": "2100-01-01T00:00:00Z"}"#, Unreadable::Time),
    ] {
        assert_eq!(read(line, "a==b"), Err(expected), "{}", line.escape_ascii());
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(4_096))]

    #[test]
    fn arbitrary_bytes_are_unreadable(opening in select(&["", "[", "{"][..]), bytes in vec(any::<u8>(), 0..200)) {
        prop_assert!(read(&[opening.as_bytes(), &bytes].concat(), "p=path").is_err());
    }

    #[test]
    fn a_mangled_line_is_unreadable_or_gives_printable_values(
        line in select(&[ENVOY, ISTIO, COMMON, COMBINED, JSON][..]),
        edits in vec((any::<Index>(), 0..4_usize, vec(prop_oneof![select(&b" \"\\[]:,-0"[..]), any::<u8>()], 0..3)), 1..5),
    ) {
        let mut line = line.to_vec();
        for (place, removed, inserted) in edits {
            let start = place.index(line.len());
            line.splice(start..line.len().min(start + removed), inserted);
        }
        if let Ok((time, descriptors)) = read(&line, "a=remote_address b=path:no-query c=user_agent d=peer:ip e=raw") {
            prop_assert!(time / 1_000_000 < u32::MAX.into());
            prop_assert!(!descriptors.contains(char::is_control));
        }
    }
}
