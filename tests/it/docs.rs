//! The examples in the README and the docs load, and the recipes do what they say behind a real Envoy.

use std::fs;

use serde_json::{Value, json};
use spillway::limit::UnitLimits;
use spillway::rules::RuleSet;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::support::envoy::Bootstrap;
use crate::support::{Envoy, Server, spillway, wait_until};

/// The text of each fenced block in a language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_rule_example_loads_without_a_warning() {
    let files = WalkDir::new(".").max_depth(1).into_iter().chain(WalkDir::new("docs"));
    let pages = files.map(|entry| entry.unwrap().into_path()).filter(|path| path.extension() == Some("md".as_ref()));
    let mut loaded = 0;
    for path in pages {
        let page = fs::read_to_string(&path).unwrap();
        for example in blocks(&page, "yaml").filter(|block| block.lines().any(|line| line.starts_with("domain:"))) {
            let rules = RuleSet::from_yaml(example, UnitLimits::Window);
            let rules = rules.unwrap_or_else(|problems| panic!("{}: {problems}\n{example}", path.display()));
            assert_eq!(rules.warnings(), [], "{}:\n{example}", path.display());
            loaded += 1;
        }
    }
    assert!(loaded >= 9, "only {loaded} examples were found");
}

#[test]
fn the_reference_has_every_key_of_the_schema() {
    let page = fs::read_to_string("docs/rules.md").unwrap();
    let schema: Value = serde_json::from_str(&spillway::rules::json_schema()).unwrap();
    for mapping in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        for key in mapping["properties"].as_object().unwrap().keys() {
            assert!(page.contains(&format!("`{key}`")), "{key}");
        }
    }
}

#[test]
fn explain_prints_what_the_reference_shows() {
    let (page, folder) = (fs::read_to_string("docs/rules.md").unwrap(), TempDir::new().unwrap());
    fs::write(folder.path().join("rules.yaml"), blocks(&page, "yaml").next().unwrap()).unwrap();
    let (command, shown) = blocks(&page, "console").next().unwrap().split_once('\n').unwrap();
    let output = spillway().current_dir(folder.path()).args(command.split(' ').skip(2)).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), shown);
}

/// Runs a recipe as printed, but for a clock that no test outlasts: rates per minute become rates per day. Envoy
/// trusts `x-forwarded-for`, so that a test can come from any address, and the service reports a cost of 400.
fn cook(title: &str) -> (Server, Envoy) {
    let page = fs::read_to_string("docs/recipes.md").unwrap();
    let recipe = page.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let [rules, envoy_side] = blocks(recipe, "yaml").collect::<Vec<_>>()[..] else { panic!("{title} has two blocks") };
    let server = Server::start(&rules.replace("/min", "/day"), &[]);
    let mut bootstrap = Bootstrap::new(server.grpc_port());
    bootstrap.filter()["rate_limits"] = serde_saphyr::from_str::<Value>(envoy_side).unwrap()["rate_limits"].take();
    bootstrap.connection_manager(0)["xff_num_trusted_hops"] = json!(1);
    bootstrap.connection_manager(1)["route_config"]["response_headers_to_add"] =
        json!([{"header": {"key": "x-cost", "value": "400"}}]);
    (server, bootstrap.start())
}

/// How many of 30 requests pass.
fn passes(envoy: &Envoy, path: &str, headers: &[(&str, &str)]) -> usize {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
    let statuses = (0..30).map(|_| envoy.get(path, &headers).status().as_u16());
    statuses.inspect(|status| assert!([200, 429].contains(status), "{status}")).filter(|status| *status == 200).count()
}

const FROM: &str = "x-forwarded-for";

#[test]
#[ignore = "needs envoy"]
fn the_per_ip_recipe_limits_each_outside_address() {
    let (_server, envoy) = cook("Per IP address");
    let addresses = ["192.0.2.1", "2001:db8::1", "10.1.2.3", "fd00::1"];
    assert_eq!(addresses.map(|address| passes(&envoy, "/", &[(FROM, address)])), [10, 10, 30, 30]);
}

#[test]
#[ignore = "needs envoy"]
fn the_api_key_recipe_limits_each_key_and_requests_with_none() {
    let (_server, envoy) = cook("Per API key");
    assert_eq!(passes(&envoy, "/", &[]), 5);
    assert_eq!(["a", "b"].map(|key| passes(&envoy, "/", &[("x-api-key", key)])), [20, 20]);
}

#[test]
#[ignore = "needs envoy"]
fn the_plan_recipe_gives_unknown_plans_the_free_tier() {
    let (_server, envoy) = cook("Plan tiers");
    assert_eq!(["pro", "trial"].map(|plan| passes(&envoy, "/", &[("x-plan", plan), ("x-account", "a")])), [30, 3]);
}

#[test]
#[ignore = "needs envoy"]
fn the_login_recipe_limits_only_logins() {
    let (server, envoy) = cook("Login protection");
    assert_eq!(["/login?next=/", "/"].map(|path| passes(&envoy, path, &[(FROM, "192.0.2.1")])), [5, 30]);
    assert_eq!(passes(&envoy, "/login", &[(FROM, "192.0.2.2")]), 5);
    assert!(server.metric("spillway_decisions_total", &[r#"rule="login-total""#]) >= 10.0);
}

#[test]
#[ignore = "needs envoy"]
fn the_llm_recipe_holds_its_budget() {
    let (server, envoy) = cook("LLM token budgets");
    let statuses = [1.0, 2.0, 3.0, 4.0].map(|request| {
        let status = envoy.status(&[("x-user-id", b"u")]);
        let is_reported = || server.metric("spillway_requests_total", &[]) >= 2.0 * request;
        wait_until("Envoy reports the usage", || status != 200 || is_reported());
        status
    });
    assert_eq!(statuses, [200, 200, 200, 429]);
}

#[test]
#[ignore = "needs envoy"]
fn the_dark_launch_recipe_counts_what_it_would_deny() {
    let (server, envoy) = cook("A dark launch");
    assert_eq!([(); 10].map(|()| envoy.status(&[])), [200; 10]);
    let labels = [r#"rule="per-ip-trial""#, r#"result="shadow_denied""#];
    assert_eq!(server.metric("spillway_decisions_total", &labels), 7.0);
    assert_eq!(envoy.status(&[]), 429);
}
