# Spillway rules. Edits take effect within two seconds, with no restart.
# `spillway check` validates this file, and `spillway explain` shows which rule a descriptor matches.

# The `domain` of Envoy's rate-limit filter.
domain: edge

descriptors:
  # A key with no value: each client address gets its own token bucket.
  # It allows 5 requests at once, then one every 6 seconds.
  - key: remote_address
    rate_limit: {name: per-ip, rate: 10/min, burst: 5}

  # Each API key must have room in both limits.
  - key: api_key
    rate_limits:
      - {name: per-key, rate: 10/s, burst: 20}
      - {name: per-key-daily, requests_per_unit: 10000, unit: day}  # refilled at midnight UTC

  # An exact value wins over the key alone. `cidr`, `regex` and `*` wildcards match many values.
  - key: api_key
    value: revoked-key
    rate_limit: {name: revoked, rate: 0}
