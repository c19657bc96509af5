{{- /* Values that would install, and then limit wrongly or leak a password. */ -}}
{{- with .Values }}
{{- if and (gt (int .replicas) 1) (not .redis.url) }}
{{- fail "several replicas need redis.url: each would keep its own buckets, which multiplies every limit" }}
{{- end }}
{{- if and .rules (not (kindIs "string" .rules)) }}
{{- fail "rules must be text, or Helm rewrites values such as 007 and 1.10: write `rules: |`, or use --set-file rules=FILE" }}
{{- end }}
{{- if eq (empty .rules) (empty .rulesConfigMap) }}
{{- fail "give exactly one of rules (--set-file rules=FILE) and rulesConfigMap; `spillway example` prints a rule file" }}
{{- end }}
{{- if contains "@" .redis.url }}
{{- fail "redis.url would show its login to anyone who can list pods: use redis.username and redis.passwordSecret" }}
{{- end }}
{{- if and .state.enabled .redis.url }}
{{- fail "state.enabled is for buckets in memory: with redis.url, Redis keeps them" }}
{{- end }}
{{- end }}
