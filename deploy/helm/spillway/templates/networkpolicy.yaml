{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "spillway.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "spillway.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # In an Istio ambient mesh, traffic for every port arrives on 15008.
  ingress:
    - ports: [{port: 8081}, {port: 15008}]
      {{- with .Values.networkPolicy.grpcFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.httpFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
