import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
from apache_beam.portability.api import beam_fn_api_pb2 as messages
from apache_beam.portability.api import beam_fn_api_pb2_grpc as services
from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc

from tests.runs import SHOWTELL


class Engine(services.BeamFnControlServicer, services.BeamFnLoggingServicer):
    """The services that Flink and Spark offer to a worker. It gives one instruction, and dies."""

    def __init__(self, address):
        self.address, self.heard = address, []

    def GetProvisionInfo(self, request, context):
        self.heard.append(dict(context.invocation_metadata())["worker_id"])
        here = {"url": self.address}
        info = {"control_endpoint": here, "logging_endpoint": here}
        return beam_provision_api_pb2.GetProvisionInfoResponse(info=info)

    def Logging(self, entries, context):
        yield from (messages.LogControl() for _ in entries if False)

    def Control(self, responses, context):
        self.heard.append(dict(context.invocation_metadata())["worker_id"])
        yield messages.InstructionRequest(instruction_id="first", harness_monitoring_infos={})
        self.heard.append(next(responses).instruction_id)
        context.abort(grpc.StatusCode.UNAVAILABLE, "killed")


def test_the_showtell_command_serves_an_engine_and_ends_with_it():
    server = grpc.server(ThreadPoolExecutor(4))
    engine = Engine(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    beam_provision_api_pb2_grpc.add_ProvisionServiceServicer_to_server(engine, server)
    services.add_BeamFnControlServicer_to_server(engine, server)
    services.add_BeamFnLoggingServicer_to_server(engine, server)
    server.start()
    try:
        command = [SHOWTELL, "--id=1-1", f"--provision_endpoint={engine.address}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    finally:
        server.stop(0)
    assert engine.heard == ["1-1", "1-1", "first"], done.stderr
    assert "FutureWarning" not in done.stderr  # which importing Beam gives on Python 3.10
