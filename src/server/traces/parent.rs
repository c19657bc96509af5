//! The caller's trace, from W3C or B3 headers.

use http::HeaderMap;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parent {
    /// The trace, and the caller's span in it.
    pub ids: Option<(u128, u64)>,
    /// `None` if the caller left it open.
    pub sampled: Option<bool>,
}

impl Parent {
    pub fn read(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name)?.to_str().ok();
        let many_b3 = || {
            let state = text("x-b3-flags").filter(|&flags| flags == "1").or(text("x-b3-sampled"));
            Self::b3(text("x-b3-traceid"), text("x-b3-spanid"), state)
        };
        let single_b3 = |header: &str| {
            let mut parts = header.split('-');
            match (parts.next(), parts.next()) {
                (state, None) => Self::b3(None, None, state),
                (trace, span) => Self::b3(trace, span, parts.next()),
            }
        };
        text("traceparent").and_then(Self::w3c).or_else(|| text("b3").map(single_b3)).unwrap_or_else(many_b3)
    }

    fn w3c(header: &str) -> Option<Self> {
        let mut parts = header.split('-');
        let mut part = |digits| parts.next().filter(|part| part.len() == digits);
        let (_version, trace, span, flags) = (part(2)?, part(32)?, part(16)?, part(2)?);
        Some(Self { ids: Some(ids(trace, span)?), sampled: Some(u8::from_str_radix(flags, 16).ok()? & 1 == 1) })
    }

    fn b3(trace: Option<&str>, span: Option<&str>, state: Option<&str>) -> Self {
        let ids = trace.zip(span).and_then(|(trace, span)| ids(trace, span));
        Self { ids, sampled: state.map(|state| matches!(state, "1" | "d" | "true")) }
    }
}

fn ids(trace: &str, span: &str) -> Option<(u128, u64)> {
    let (trace, span) = (u128::from_str_radix(trace, 16).ok()?, u64::from_str_radix(span, 16).ok()?);
    (trace != 0 && span != 0).then_some((trace, span))
}

#[cfg(test)]
mod tests {
    use super::*;

    const W3C: &str = "00-000000000000000000000000000000ab-00000000000000cd";

    fn read(headers: &[(&'static str, &str)]) -> (Option<(u128, u64)>, Option<bool>) {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let Parent { ids, sampled } = Parent::read(&headers.collect());
        (ids, sampled)
    }

    #[test]
    fn each_form_of_header_gives_the_trace_and_the_decision() {
        let ids = Some((0xab, 0xcd));
        assert_eq!(read(&[("traceparent", &format!("{W3C}-03"))]), (ids, Some(true)));
        assert_eq!(read(&[("traceparent", &format!("{W3C}-00")), ("b3", "1")]), (ids, Some(false)));
        assert_eq!(read(&[("b3", "00000000000000ab-00000000000000cd-d-00000000000000ef")]), (ids, Some(true)));
        assert_eq!(read(&[("b3", "0")]), (None, Some(false)));
        assert_eq!(read(&[("x-b3-traceid", "ab"), ("x-b3-spanid", "cd")]), (ids, None));
        assert_eq!(read(&[("x-b3-traceid", "ab"), ("x-b3-spanid", "cd"), ("x-b3-sampled", "0")]), (ids, Some(false)));
    }

    #[test]
    fn a_malformed_header_is_no_parent() {
        for header in ["", W3C, &format!("{W3C}-zz"), &format!("{W3C}-01").replace("ab", "00"), "00-ab-cd-01"] {
            assert_eq!(read(&[("traceparent", header)]), (None, None), "{header}");
        }
    }
}
