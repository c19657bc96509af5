{{- if .Values.state.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "spillway.metadata" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.state.size }}}
{{- end }}
