# promtool's tests of the alerts. A case with no exp_alerts expects silence.
rule_files: [../prometheus/alerts.yaml]

tests:
  - name: every replica goes
    interval: 1m
    input_series:
      - {series: 'spillway_build_info{instance="a"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: SpillwayDown, eval_time: 7m}
      - alertname: SpillwayDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Spillway replica can be scraped, so Envoy may be limiting nothing."}

  - name: denials jump or begin, beside steady and rare ones
    interval: 1m
    input_series:
      - {series: 'spillway_decisions_total{domain="d", rule="steady", result="denied"}', values: 0+6000x120}
      - {series: 'spillway_decisions_total{domain="d", rule="rare", result="denied"}', values: 0x90 0+30x30}
      - {series: 'spillway_decisions_total{domain="d", rule="jump", result="denied"}', values: 0+120x90 12000+1200x30}
      - {series: 'spillway_decisions_total{domain="d", rule="new", result="denied"}', values: _x90 0+600x30}
    alert_rule_test:
      - {alertname: SpillwayDenialsSpiking, eval_time: 90m}
      - alertname: SpillwayDenialsSpiking
        eval_time: 102m
        exp_alerts:
          - exp_labels: {severity: warning, domain: d, rule: jump}
            exp_annotations: {summary: jump in d denies over five times as much as usual.}
          - exp_labels: {severity: warning, domain: d, rule: new}
            exp_annotations: {summary: new in d denies over five times as much as usual.}

  - name: a reload fails until it is mended
    interval: 1m
    input_series:
      - {series: 'spillway_rule_last_reload_failed{instance="a"}', values: 0 1x60 0}
    alert_rule_test:
      - alertname: SpillwayReloadFailed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refused new rules, and serves the last good ones."}
      - {alertname: SpillwayReloadFailed, eval_time: 62m}

  - name: the xDS server restarts, and later stays away
    interval: 1m
    input_series:
      - {series: 'spillway_xds_connected{instance="a"}', values: 1 0 0 1 0x10}
    alert_rule_test:
      - {alertname: SpillwayXdsDisconnected, eval_time: 7m}
      - alertname: SpillwayXdsDisconnected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a hears nothing from its xDS server, so its rules may be old or missing."}

  - name: Redis misses a few calls, then a tenth, then goes
    interval: 1m
    input_series:
      - {series: spillway_store_up, values: 1x30 0x5}
      - {series: spillway_decision_duration_seconds_count, values: 0+1000x35}
      - {series: spillway_store_fallback_decisions_total, values: 0+1x15 115+100x20}
    alert_rule_test:
      - {alertname: SpillwayStoreFallback, eval_time: 15m}
      - alertname: SpillwayStoreFallback
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 10% of calls are decided without Redis.}
      - {alertname: SpillwayRedisDown, eval_time: 31m}
      - alertname: SpillwayRedisDown
        eval_time: 33m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Redis is not answering, so --on-store-failure decides calls."}

  - name: one of two replicas is slow, full, and cannot save
    interval: 1m
    input_series:
      - {series: 'spillway_decision_duration_seconds_bucket{instance="a", le="0.01"}', values: 0+980x20}
      - {series: 'spillway_decision_duration_seconds_bucket{instance="a", le="0.02"}', values: 0+1000x20}
      - {series: 'spillway_decision_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+1000x20}
      - {series: 'spillway_decision_duration_seconds_bucket{instance="b", le="0.01"}', values: 0+995x20}
      - {series: 'spillway_decision_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x20}
      - {series: 'spillway_bucket_evictions_total{instance="a"}', values: 0+10x20}
      - {series: 'spillway_bucket_evictions_total{instance="b"}', values: 7x20}
      - {series: 'spillway_state_saves_total{instance="a", result="failure"}', values: 0+1x20}
      - {series: 'spillway_state_saves_total{instance="a", result="success"}', values: 9x20}
      - {series: 'spillway_state_saves_total{instance="b", result="failure"}', values: 0x15 1x5}
      - {series: 'spillway_state_saves_total{instance="b", result="success"}', values: 0+1x20}
    alert_rule_test:
      - alertname: SpillwayLatencyNearTimeout
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Over 1% of calls on a take more than half of Envoy's 20 ms.}
      - alertname: SpillwayEvictingBuckets
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is at --max-buckets, and forgets what some clients have spent."}
      - alertname: SpillwayStateNotSaved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, result: failure}
            exp_annotations: {summary: "a cannot write its state file, so a restart would lose recent spending."}

  - name: replicas without Redis, beside a rollout and replicas with Redis
    interval: 1m
    input_series:
      - {series: 'spillway_build_info{job="scaled", instance="a"}', values: 1x10}
      - {series: 'spillway_build_info{job="scaled", instance="b"}', values: 1x10}
      - {series: 'spillway_build_info{job="rolled", instance="a"}', values: 1x10}
      - {series: 'spillway_build_info{job="rolled", instance="b"}', values: _x9 1 1}
      - {series: 'spillway_build_info{job="shared", instance="a"}', values: 1x10}
      - {series: 'spillway_build_info{job="shared", instance="b"}', values: 1x10}
      - {series: 'spillway_store_up{job="shared", instance="a"}', values: 1x10}
      - {series: 'spillway_store_up{job="shared", instance="b"}', values: 1x10}
    alert_rule_test:
      - alertname: SpillwayReplicasNotSharing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: scaled}
            exp_annotations: {summary: "2 replicas run without Redis, which multiplies every limit."}
