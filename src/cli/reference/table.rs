//! Every variable of envoyproxy/ratelimit, and the flag of `serve` that it becomes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use self::Row::{Fixed, Idle, Many, One, OneOr};
use super::forms::{self, Form, duration, share, switch, text, word};
use super::variables::{Refusal, Variables};
use super::{redis, traces};

type Name = &'static str;
type Flag = &'static str;
type Why = &'static str;
/// The values of a flag. With none, the flag is left alone.
pub type Values = Result<Vec<String>, Refusal>;

pub struct Section {
    pub applies: fn(&Variables) -> Result<bool, Refusal>,
    /// Why its variables have no effect where it does not apply.
    pub otherwise: Why,
    pub rows: &'static [Row],
}

pub enum Row {
    One(Name, Flag, Form),
    /// With the flag's value for when the variable is unset.
    OneOr(Name, Flag, Form, &'static str),
    Many(&'static [Name], Flag, fn(&Variables) -> Values),
    /// A switch that Spillway always has in the given position.
    Fixed(Name, bool, Why),
    Idle(&'static [Name], Why),
}

impl Row {
    pub fn flag(&self) -> Option<Flag> {
        match self {
            One(_, flag, _) | OneOr(_, flag, ..) | Many(_, flag, _) => Some(flag),
            Fixed(..) | Idle(..) => None,
        }
    }

    pub fn variables(&self) -> &[Name] {
        match self {
            One(name, ..) | OneOr(name, ..) | Fixed(name, ..) => std::slice::from_ref(name),
            Many(names, ..) | Idle(names, _) => names,
        }
    }
}

const ROOT: &str = "/srv/runtime_data/current";
const RUNTIME: &[Name] = &["RUNTIME_ROOT", "RUNTIME_SUBDIRECTORY", "RUNTIME_APPDIRECTORY", "RUNTIME_WATCH_ROOT"];
const NO_STATSD: Why = "Spillway sends nothing to statsd; scrape /metrics, or set USE_PROMETHEUS";

#[rustfmt::skip]
pub const TABLE: &[Section] = &[
    Section { applies: |_| Ok(true), otherwise: "", rows: &[
        Many(&["HOST", "PORT"], "http-addr", |set| listener(set, ("HOST", ""), ("PORT", 8080))),
        Many(&["DEBUG_HOST", "DEBUG_PORT"], "admin-addr", |set| listener(set, ("DEBUG_HOST", "127.0.0.1"), ("DEBUG_PORT", 6070))),
        OneOr("GRPC_MAX_CONNECTION_AGE", "max-connection-age", duration, "24h"),
        Idle(&["GRPC_MAX_CONNECTION_AGE_GRACE"], "an old connection closes once its calls are answered"),
        Idle(&["GRPC_SERVER_TLS_CA_CERT"], "envoyproxy/ratelimit does not read it either; GRPC_CLIENT_TLS_CACERT requires client certificates"),
        OneOr("LOG_LEVEL", "log-level", forms::log_level, "warn"),
        One("LOG_FORMAT", "log-format", forms::log_format),
        Many(&["FORCE_START_WITHOUT_INITIAL_CONFIG", "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED"], "healthy-when", healthy_when),
        Fixed("MERGE_DOMAIN_CONFIG", true, "rules with one domain always merge"),
        One("SHADOW_MODE", "shadow", switch),
        One("QUOTA_MODE", "quota-mode", switch),
        One("RESPONSE_DYNAMIC_METADATA", "echo-call", switch),
        One("NEAR_LIMIT_RATIO", "near-limit", share),
        One("LIMIT_RESPONSE_HEADERS_ENABLED", "response-headers", switch),
        Fixed("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", true, "a denied call never takes tokens"),
        Idle(&["LOCAL_CACHE_SIZE_IN_BYTES", "EXPIRATION_JITTER_MAX_SECONDS"], "Spillway manages its cache and the expiry of keys itself"),
        Fixed("USE_STATSD", false, NO_STATSD),
        Fixed("USE_DOG_STATSD", false, NO_STATSD),
        Idle(&["STATSD_HOST", "STATSD_PORT", "USE_DOG_STATSD_MOGRIFIERS", "STATS_FLUSH_INTERVAL"], NO_STATSD),
        Idle(&["EXTRA_TAGS"], "add labels in Prometheus's scrape settings"),
        Fixed("DISABLE_STATS", false, "metrics are always kept"),
        Idle(&["MEMCACHE_HOST_PORT", "MEMCACHE_MAX_IDLE_CONNS", "MEMCACHE_SRV", "MEMCACHE_SRV_REFRESH", "MEMCACHE_TLS",
            "MEMCACHE_TLS_CLIENT_CERT", "MEMCACHE_TLS_CLIENT_KEY", "MEMCACHE_TLS_CACERT",
            "MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION"], "Spillway does not use Memcached"),
    ] },
    Section { applies: |set| Ok(!set.is_set("GRPC_UDS")), otherwise: "GRPC_UDS is set", rows: &[
        Many(&["GRPC_HOST", "GRPC_PORT"], "grpc-addr", |set| listener(set, ("GRPC_HOST", ""), ("GRPC_PORT", 8081))),
    ] },
    Section { applies: |_| Ok(true), otherwise: "", rows: &[
        One("GRPC_UDS", "grpc-addr", |path| Ok(format!("unix:{path}"))),
    ] },
    Section { applies: |set| set.is_on("LIMIT_RESPONSE_HEADERS_ENABLED"), otherwise: "LIMIT_RESPONSE_HEADERS_ENABLED is not true", rows: &[
        One("LIMIT_LIMIT_HEADER", "limit-header", text),
        One("LIMIT_REMAINING_HEADER", "remaining-header", text),
        One("LIMIT_RESET_HEADER", "reset-header", text),
    ] },
    Section { applies: serves_tls, otherwise: "GRPC_SERVER_USE_TLS is not true", rows: &[
        One("GRPC_SERVER_TLS_CERT", "tls-cert", text),
        One("GRPC_SERVER_TLS_KEY", "tls-key", text),
        One("GRPC_CLIENT_TLS_CACERT", "tls-client-ca", text),
    ] },
    Section { applies: |set| Ok(serves_tls(set)? && set.is_set("GRPC_CLIENT_TLS_CACERT")), otherwise: "it needs GRPC_SERVER_USE_TLS and GRPC_CLIENT_TLS_CACERT", rows: &[
        One("GRPC_CLIENT_TLS_SAN", "tls-client-san", text),
    ] },

    Section { applies: |set| Ok(!uses_xds(set)?), otherwise: "the rules come by xDS", rows: &[
        Many(RUNTIME, "rules", rule_paths),
        Fixed("RUNTIME_IGNOREDOTFILES", true, "dot files are always skipped"),
    ] },
    Section { applies: uses_xds, otherwise: "CONFIG_TYPE is not GRPC_XDS_SOTW", rows: &[
        Many(&["CONFIG_GRPC_XDS_SERVER_URL", "CONFIG_GRPC_XDS_SERVER_USE_TLS"], "xds-server", xds_server),
        One("CONFIG_GRPC_XDS_NODE_ID", "xds-node-id", text),
        One("CONFIG_GRPC_XDS_NODE_METADATA", "xds-node-metadata", forms::node_metadata),
        One("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "xds-headers", forms::headers),
        One("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", "xds-backoff", duration),
        One("XDS_CLIENT_BACKOFF_MAX_INTERVAL", "xds-max-backoff", duration),
        Fixed("XDS_CLIENT_BACKOFF_JITTER", true, "waits always have jitter"),
        Idle(&["XDS_CLIENT_BACKOFF_RANDOM_FACTOR", "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL"], "waits double from XDS_CLIENT_BACKOFF_INITIAL_INTERVAL"),
        Idle(&["XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES"], "responses of up to 64 MiB are accepted"),
    ] },
    Section { applies: |set| Ok(uses_xds(set)? && set.is_on("CONFIG_GRPC_XDS_SERVER_USE_TLS")?), otherwise: "xDS over TLS is not in use", rows: &[
        One("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "xds-tls-ca", text),
        One("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "xds-tls-name", text),
        One("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "xds-tls-cert", text),
        One("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "xds-tls-key", text),
    ] },

    Section { applies: redis::is_used, otherwise: "REDIS_URL is not set", rows: &[
        Many(&["REDIS_URL", "REDIS_TYPE", "REDIS_SOCKET_TYPE", "REDIS_TLS"], "redis", redis::url),
        One("REDIS_AUTH", "redis-username", redis::username),
        One("REDIS_AUTH", "redis-password", redis::password),
        One("CACHE_KEY_PREFIX", "redis-key-prefix", text),
        Fixed("REDIS_PERSECOND", false, "all buckets are in the Redis at REDIS_URL"),
        Idle(&["REDIS_PERSECOND_URL", "REDIS_PERSECOND_TYPE", "REDIS_PERSECOND_SOCKET_TYPE", "REDIS_PERSECOND_TLS",
            "REDIS_PERSECOND_AUTH", "REDIS_PERSECOND_SENTINEL_AUTH", "REDIS_PERSECOND_POOL_SIZE", "REDIS_PERSECOND_TIMEOUT",
            "REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR", "REDIS_PERSECOND_PIPELINE_WINDOW", "REDIS_PERSECOND_PIPELINE_LIMIT",
            "REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM"], "all buckets are in the Redis at REDIS_URL"),
        Idle(&["REDIS_POOL_SIZE", "REDIS_POOL_ON_EMPTY_BEHAVIOR", "REDIS_PIPELINE_WINDOW", "REDIS_PIPELINE_LIMIT",
            "REDIS_CLUSTER_PIPELINE_PARALLELISM"], "calls are batched over shared connections"),
        Idle(&["REDIS_TIMEOUT"], "the wait for Redis follows each call's deadline"),
        Idle(&["REDIS_STARTUP_INITIAL_INTERVAL", "REDIS_STARTUP_MAX_INTERVAL", "REDIS_STARTUP_MAX_ELAPSED_TIME"], "Spillway starts without Redis, and keeps trying"),
        Fixed("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", false, "Spillway stays healthy, and goes on limiting, while Redis is down"),
    ] },
    Section { applies: redis::uses_sentinels, otherwise: "REDIS_TYPE is not SENTINEL", rows: &[
        One("REDIS_SENTINEL_AUTH", "redis-sentinel-username", redis::username),
        One("REDIS_SENTINEL_AUTH", "redis-sentinel-password", redis::password),
    ] },
    Section { applies: redis::uses_tls, otherwise: "Redis over TLS is not in use", rows: &[
        One("REDIS_TLS_CACERT", "redis-tls-ca", text),
        One("REDIS_TLS_CLIENT_CERT", "redis-tls-cert", text),
        One("REDIS_TLS_CLIENT_KEY", "redis-tls-key", text),
        One("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "redis-tls-skip-hostname-check", switch),
    ] },

    Section { applies: |set| set.is_on("USE_PROMETHEUS"), otherwise: "USE_PROMETHEUS is not true", rows: &[
        OneOr("PROMETHEUS_ADDR", "reference-metrics-addr", forms::listen_address, "[::]:9090"),
        One("PROMETHEUS_PATH", "reference-metrics-path", text),
        Idle(&["PROMETHEUS_MAPPER_YAML"], "names and labels are always those of the default mapper"),
        Fixed("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", false, "response times are in seconds"),
    ] },
    Section { applies: |set| set.is_on("TRACING_ENABLED"), otherwise: "TRACING_ENABLED is not true", rows: &[
        One("TRACING_EXPORTER_PROTOCOL", "trace-protocol", word),
        One("TRACING_SAMPLING_RATE", "trace-sampling", share),
        Many(&["TRACING_SERVICE_NAME", "TRACING_SERVICE_NAMESPACE", "TRACING_SERVICE_INSTANCE_ID", "OTEL_RESOURCE_ATTRIBUTES"], "trace-resource", traces::resource),
        Many(traces::ENDPOINT_AND_INSECURE, "trace-server", traces::server),
        Many(traces::HEADERS, "trace-headers", |set| traces::either(set, traces::HEADERS)),
        Many(traces::CA, "trace-tls-ca", |set| traces::either(set, traces::CA)),
        Many(traces::CERTIFICATE, "trace-tls-cert", |set| traces::either(set, traces::CERTIFICATE)),
        Many(traces::KEY, "trace-tls-key", |set| traces::either(set, traces::KEY)),
        Idle(&["OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_COMPRESSION",
            "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"], "spans go uncompressed, with a timeout of 10s"),
    ] },
];

fn listener(set: &Variables, (host, default_host): (Name, &str), (port, default_port): (Name, u16)) -> Values {
    let port = set.read(port, forms::port)?.unwrap_or(default_port);
    Ok(vec![forms::host_and_port(set.text(host)?.unwrap_or(default_host), port)])
}

fn healthy_when(set: &Variables) -> Values {
    let started = if set.is_on("FORCE_START_WITHOUT_INITIAL_CONFIG")? { "started" } else { "loaded" };
    Ok(vec![if set.is_on("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")? { "nonempty" } else { started }.into()])
}

fn serves_tls(set: &Variables) -> Result<bool, Refusal> {
    let (variable, reason) = ("GRPC_SERVER_USE_TLS", "needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY");
    match set.is_on(variable)? {
        true if !set.is_set("GRPC_SERVER_TLS_CERT") || !set.is_set("GRPC_SERVER_TLS_KEY") => {
            Err(Refusal { variable, reason })
        }
        on => Ok(on),
    }
}

fn uses_xds(set: &Variables) -> Result<bool, Refusal> {
    match set.word("CONFIG_TYPE")?.as_deref() {
        None | Some("file") => Ok(false),
        Some("grpc_xds_sotw") => Ok(true),
        Some(_) => Err(Refusal { variable: "CONFIG_TYPE", reason: "must be FILE or GRPC_XDS_SOTW" }),
    }
}

fn xds_server(set: &Variables) -> Values {
    let target = set.text("CONFIG_GRPC_XDS_SERVER_URL")?.unwrap_or("localhost:18000");
    let address = target.trim_start_matches("dns:///").trim_start_matches("passthrough:///");
    if address.contains('/') {
        return Err(Refusal { variable: "CONFIG_GRPC_XDS_SERVER_URL", reason: "must be HOST:PORT" });
    }
    let scheme = if set.is_on("CONFIG_GRPC_XDS_SERVER_USE_TLS")? { "https" } else { "http" };
    Ok(vec![format!("{scheme}://{address}")])
}

/// False in a newcomer's shell, where the default paths would give a server that limits nothing.
pub fn names_rules(set: &Variables) -> bool {
    !matches!(uses_xds(set), Ok(false)) || RUNTIME.iter().any(|name| set.is_set(name)) || Path::new(ROOT).exists()
}

fn rule_paths(set: &Variables) -> Values {
    if !names_rules(set) {
        return Ok(Vec::new());
    }
    let root = Path::new(set.text("RUNTIME_ROOT")?.unwrap_or(ROOT));
    // Go joins even an absolute path onto another.
    let relative = |name| Ok(set.text(name)?.map(|path| path.trim_matches('/')));
    let folder = root.join(relative("RUNTIME_SUBDIRECTORY")?.unwrap_or_default());
    let app = relative("RUNTIME_APPDIRECTORY")?.unwrap_or("config");
    let mut names = BTreeSet::from([app.to_owned()]);
    if set.read("RUNTIME_WATCH_ROOT", forms::boolean)? != Some(false) {
        // It then takes whatever has a name that begins like `config.`.
        let beside = fs::read_dir(&folder).into_iter().flatten().flatten();
        let beside = beside.filter_map(|entry| entry.file_name().into_string().ok());
        names.extend(beside.filter(|name| name.starts_with(&format!("{app}."))));
        names.extend(["yaml", "yml"].map(|extension| format!("{app}.{extension}")));
    }
    Ok(names.iter().map(|name| folder.join(name).display().to_string()).collect())
}
