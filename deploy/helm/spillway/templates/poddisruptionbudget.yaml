apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "spillway.metadata" . | nindent 2 }}
spec:
  # Unlike minAvailable, this never blocks the drain of a node, even with one replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "spillway.selector" . | nindent 6 }}
