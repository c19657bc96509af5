"""An OTLP collector on OpenTelemetry's own protos. It prints each span as a line of JSON.

Usage: collector.py GRPC_PORT HTTP_PORT [CERTIFICATE KEY]

With a certificate, the HTTP port speaks TLS.
"""

import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2


def plain(attributes):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in attributes}


def show(body, headers):
    for resource_spans in trace_service_pb2.ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in resource_spans.scope_spans for span in scope.spans):
            seen = {
                "trace": span.trace_id.hex(),
                "id": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "name": span.name,
                "kind": span.SpanKind.Name(span.kind),
                "start": span.start_time_unix_nano,
                "end": span.end_time_unix_nano,
                "status": span.status.StatusCode.Name(span.status.code),
                "attributes": plain(span.attributes),
                "resource": plain(resource_spans.resource.attributes),
                "headers": headers,
            }
            sys.stdout.write(json.dumps(seen) + "\n")
            sys.stdout.flush()


def over_grpc(body, context):
    show(body, dict(context.invocation_metadata()))
    return b""


class OverHttp(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        is_otlp = (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        if is_otlp:
            show(body, dict(self.headers))
        self.send_response_only(200 if is_otlp else 404)
        self.send_header("content-length", "0")
        self.end_headers()


def main(grpc_port, http_port, *identity):
    grpc_server = grpc.server(ThreadPoolExecutor(2))
    service = trace_service_pb2.DESCRIPTOR.services_by_name["TraceService"].full_name
    methods = {"Export": grpc.unary_unary_rpc_method_handler(over_grpc)}
    grpc_server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    grpc_server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    grpc_server.start()
    http_server = HTTPServer(("127.0.0.1", int(http_port)), OverHttp)
    if identity:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*identity)
        http_server.socket = tls.wrap_socket(http_server.socket, server_side=True)
    print("listening", flush=True)
    http_server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
