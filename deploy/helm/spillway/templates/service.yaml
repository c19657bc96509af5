apiVersion: v1
kind: Service
metadata:
  {{- include "spillway.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "spillway.selector" . | nindent 4 }}
  # Istio speaks HTTP/2 to a port only if its name or appProtocol says so.
  ports:
    - {name: grpc, appProtocol: grpc, port: 8081, targetPort: grpc}
    - {name: http, appProtocol: http, port: 8080, targetPort: http}
