"""An xDS management server on grpcio and Envoy's own protos. It shares no code with Spillway.

Usage: management_server.py PORT SNAPSHOT [CA CERTIFICATE KEY]

It serves the JSON file SNAPSHOT, {"version": ..., "resources": [...]}, and prints each request as a line of JSON.
Like go-control-plane, it answers whenever a request's version is not the snapshot's, even after a NACK, and
it does not keep to one order of resources.
"""

import itertools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from envoy.service.discovery.v3 import ads_pb2_grpc, discovery_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, struct_pb2

PACKAGE = "ratelimit.config.ratelimit.v3"
UNITS = ["UNKNOWN", "SECOND", "MINUTE", "HOUR", "DAY", "MONTH", "YEAR", "WEEK"]
# No package on PyPI has these messages. Fields are numbered from 1, and * marks a list.
MESSAGES = {
    "RateLimitConfig": "name:string domain:string descriptors:*Descriptor",
    "Descriptor": "key:string value:string rate_limit:Policy descriptors:*Descriptor shadow_mode:bool "
    "detailed_metric:bool quota_mode:bool metadata:.google.protobuf.Struct",
    "Policy": "unit:Unit requests_per_unit:uint32 unlimited:bool name:string replaces:*Replace",
    "Replace": "name:string",
}


def config_class():
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name="rules.proto", package=PACKAGE, syntax="proto3", dependency=[struct_pb2.DESCRIPTOR.name]
    )
    file.enum_type.add(name="Unit", value=[{"name": name, "number": number} for number, name in enumerate(UNITS)])
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, kind) in enumerate((field.split(":") for field in fields.split()), start=1):
            label = field_proto.LABEL_REPEATED if kind.startswith("*") else field_proto.LABEL_OPTIONAL
            kinds = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind.lstrip("*")}
            message.field.add(name=name, number=number, label=label, **kinds)
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["RateLimitConfig"])


class Discovery(ads_pb2_grpc.AggregatedDiscoveryServiceServicer):
    def __init__(self, snapshot):
        self.snapshot = snapshot
        self.config = config_class()
        self.nonces = itertools.count(1)

    def StreamAggregatedResources(self, requests, context):
        nonce = ""
        for request in requests:
            seen = json_format.MessageToDict(request, preserving_proto_field_name=True)
            seen["headers"] = dict(context.invocation_metadata())
            seen["peer"] = [name.decode() for name in context.peer_identities() or []]
            print(json.dumps(seen), flush=True)
            if request.response_nonce != nonce:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the nonce is not the last response's")
            while (snapshot := json.loads(self.snapshot.read_text()))["version"] == request.version_info:
                if not context.is_active():
                    return
                time.sleep(0.02)
            nonce = str(next(self.nonces))
            response = discovery_pb2.DiscoveryResponse(
                version_info=snapshot["version"], type_url=request.type_url, nonce=nonce
            )
            for resource in snapshot["resources"][:: 1 if int(nonce) % 2 else -1]:
                response.resources.add().Pack(json_format.ParseDict(resource, self.config()))
            yield response


def main(port, snapshot, *tls_files):
    server = grpc.server(ThreadPoolExecutor(4))
    ads_pb2_grpc.add_AggregatedDiscoveryServiceServicer_to_server(Discovery(Path(snapshot)), server)
    if tls_files:
        ca, certificate, key = (Path(path).read_bytes() for path in tls_files)
        credentials = grpc.ssl_server_credentials([(key, certificate)], ca, require_client_auth=True)
        server.add_secure_port(f"127.0.0.1:{port}", credentials)
    else:
        server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
