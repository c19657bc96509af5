image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of a rule file: `--set-file rules=rules.yaml`, or `rules: |` here. Put `---` between domains.
# Pods take up a change without restarting.
rules: ""
# Or the name of your own ConfigMap of *.yaml rule files.
rulesConfigMap: ""

# More than one needs Redis.
replicas: 1

redis:
  # Such as redis://HOST:6379, with no login in it. Without it, buckets are in the pod's memory.
  url: ""
  username: ""
  # An existing Secret. A changed password is taken up without a restart.
  passwordSecret: {name: "", key: password}

# Without Redis: keep buckets across restarts on a volume. The old pod then stops before the new one starts,
# and Envoy limits nothing in between.
state:
  enabled: false
  size: 1Gi
  storageClass: ""

# How long a stopping pod keeps answering while Envoy learns that it has gone.
drainSeconds: 10

# More flags of `spillway serve`, such as ["--shadow", "--max-buckets=5000000"].
args: []
env: []
# Existing Secrets to mount at /etc/spillway/secrets/NAME, for flags that take certificates or passwords.
secrets: []

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may ask for decisions. Empty means anyone, because an Envoy that is left out
  # gets no answer and lets every request through.
  grpcFrom: []
  # Peers that may reach /metrics and /json. Empty means anyone.
  httpFrom: []

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# No CPU limit: a throttled pod pauses for longer than Envoy waits.
# The memory has room for the default --max-buckets; raise them together.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 512Mi}

# On OpenShift, set runAsUser and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
