# docs/operations.md says what to do about each of these.
groups:
  - name: spillway
    rules:
      - alert: SpillwayDown
        expr: absent(spillway_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Spillway replica can be scraped, so Envoy may be limiting nothing.

      # `unless` also catches a rule that has no series for the hour before.
      - alert: SpillwayDenialsSpiking
        expr: |
          sum by (namespace, job, domain, rule) (rate(spillway_decisions_total{result="denied"}[5m])) > 1
          unless
          sum by (namespace, job, domain, rule) (rate(spillway_decisions_total{result="denied"}[5m]))
            <= 5 * sum by (namespace, job, domain, rule) (rate(spillway_decisions_total{result="denied"}[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} in {{ $labels.domain }} denies over five times as much as usual."

      - alert: SpillwayReloadFailed
        expr: spillway_rule_last_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused new rules, and serves the last good ones."

      - alert: SpillwayXdsDisconnected
        expr: spillway_xds_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears nothing from its xDS server, so its rules may be old or missing."

      - alert: SpillwayRedisDown
        expr: min by (namespace, job) (spillway_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis is not answering, so --on-store-failure decides calls.

      - alert: SpillwayStoreFallback
        expr: |
          sum by (namespace, job) (rate(spillway_store_fallback_decisions_total[5m]))
            / sum by (namespace, job) (rate(spillway_decision_duration_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are decided without Redis."

      - alert: SpillwayLatencyNearTimeout
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, job, instance, le) (rate(spillway_decision_duration_seconds_bucket[5m]))) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of calls on {{ $labels.instance }} take more than half of Envoy's 20 ms."

      - alert: SpillwayEvictingBuckets
        expr: rate(spillway_bucket_evictions_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at --max-buckets, and forgets what some clients have spent."

      - alert: SpillwayReplicasNotSharing
        expr: count by (namespace, job) (spillway_build_info unless on (job, instance) spillway_store_up) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas run without Redis, which multiplies every limit."

      - alert: SpillwayStateNotSaved
        expr: |
          increase(spillway_state_saves_total{result="failure"}[10m]) > 0
          unless ignoring (result) increase(spillway_state_saves_total{result="success"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state file, so a restart would lose recent spending."
