{{- $name := include "spillway.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "spillway.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.state.enabled }}
    # The old pod writes the state file as it stops, and the new one reads it as it starts.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  # Time for Envoy to learn of a new pod before an old one goes.
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "spillway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "spillway.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The drain, five seconds for calls under way, and time to save state.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "spillway.selector" . | nindent 14 }}
      containers:
        - name: spillway
          {{- $repository := required "set image.repository to where you pushed the image built from deploy/Dockerfile" .Values.image.repository }}
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.args "serve" | toJson }}
          # Variables, so that a flag in `args` wins.
          env:
            - {name: SPILLWAY_RULES, value: /etc/spillway/rules}
            {{- if .Values.state.enabled }}
            - {name: SPILLWAY_STATE_FILE, value: /var/lib/spillway/buckets}
            # With no other pod to turn to, a drain would only lengthen the gap.
            - {name: SPILLWAY_DRAIN_DELAY, value: 0s}
            {{- else }}
            - {name: SPILLWAY_DRAIN_DELAY, value: {{ .Values.drainSeconds }}s}
            {{- end }}
            {{- with .Values.redis.url }}
            - {name: SPILLWAY_REDIS, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.redis.username }}
            - {name: SPILLWAY_REDIS_USERNAME, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.redis.passwordSecret.name }}
            - {name: SPILLWAY_REDIS_PASSWORD_FILE, value: /etc/spillway/redis/password}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 8080}
          # Health does not depend on Redis, so its outage neither restarts pods nor takes them out of service.
          startupProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          # Whole folders: Kubernetes never updates a subPath mount.
          volumeMounts:
            - {name: rules, mountPath: /etc/spillway/rules, readOnly: true}
            {{- if .Values.state.enabled }}
            - {name: state, mountPath: /var/lib/spillway}
            {{- end }}
            {{- if .Values.redis.passwordSecret.name }}
            - {name: redis, mountPath: /etc/spillway/redis, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/spillway/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: rules
          configMap: {name: {{ .Values.rulesConfigMap | default $name | quote }}}
        {{- if .Values.state.enabled }}
        - name: state
          persistentVolumeClaim: {claimName: {{ $name }}}
        {{- end }}
        {{- if .Values.redis.passwordSecret.name }}
        - name: redis
          secret:
            secretName: {{ quote .Values.redis.passwordSecret.name }}
            items: [{key: {{ quote .Values.redis.passwordSecret.key }}, path: password}]
        {{- end }}
        {{- range $index, $secret := .Values.secrets }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
