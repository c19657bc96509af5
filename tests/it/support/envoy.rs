//! A real Envoy, on the bootstrap that users are given.

use std::process::Command;

use serde_json::{Value, json};

use super::{Process, free_port, http};

pub struct Envoy {
    pub port: u16,
    pub process: Process,
    admin_port: u16,
}

/// `deploy/envoy/envoy.yaml` on free ports, for a test to adjust.
pub struct Bootstrap {
    pub config: Value,
    port: u16,
}

impl Bootstrap {
    /// With a timeout that a busy machine cannot trip, and failures that show as 500s.
    pub fn new(spillway_port: u16) -> Self {
        let (port, service_port) = (free_port(), free_port());
        let mut text = include_str!("../../../deploy/envoy/envoy.yaml").to_owned();
        for (written, actual) in [(10000, port), (10001, service_port), (8081, spillway_port)] {
            text = text.replace(&format!("port_value: {written}}}"), &format!("port_value: {actual} }}"));
        }
        let mut bootstrap = Self { config: serde_saphyr::from_str(&text).unwrap(), port };
        bootstrap.filter()["timeout"] = json!("10s");
        bootstrap.filter()["failure_mode_deny"] = json!(true);
        bootstrap
    }

    /// Listener 0 is the edge, and 1 the service behind it.
    pub fn connection_manager(&mut self, listener: usize) -> &mut Value {
        &mut self.config["static_resources"]["listeners"][listener]["filter_chains"][0]["filters"][0]["typed_config"]
    }

    /// The rate-limit filter's settings.
    pub fn filter(&mut self) -> &mut Value {
        &mut self.connection_manager(0)["http_filters"][0]["typed_config"]
    }

    pub fn spillway_cluster(&mut self) -> &mut Value {
        &mut self.config["static_resources"]["clusters"][1]
    }

    pub fn start(&self) -> Envoy {
        let (mut config, admin_port) = (self.config.clone(), free_port());
        config["admin"] = json!({"address": {"socket_address": {"address": "127.0.0.1", "port_value": admin_port}}});
        let mut command = Command::new("envoy");
        command.args(["--concurrency", "1", "--disable-hot-restart", "--config-yaml", &config.to_string()]);
        let mut process = Process::start(&mut command);
        process.wait_for_line("starting workers");
        super::wait_until("Envoy listens", || std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        Envoy { port: self.port, process, admin_port }
    }
}

impl Envoy {
    pub fn get(&self, path: &str, headers: &[(&str, &[u8])]) -> http::Response<ureq::Body> {
        let request = http().get(format!("http://127.0.0.1:{}{path}", self.port));
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).call().unwrap()
    }

    /// One of Envoy's own counters or gauges.
    pub fn stat(&self, name: &str) -> u64 {
        let (_, line) = super::get(&format!("http://127.0.0.1:{}/stats?filter={name}$", self.admin_port));
        line.trim().rsplit(' ').next().unwrap().parse().unwrap_or_else(|_| panic!("no {name}: {}", self.process.log()))
    }

    pub fn status(&self, headers: &[(&str, &[u8])]) -> u16 {
        self.get("/", headers).status().as_u16()
    }
}
