"""A stand-in for Beaker's service, on loopback, for the real client to talk to: gRPC over TLS, and HTTP.

A container is a real bash in a folder of its own, with the paths of its mounts moved into that folder.
"""

import ipaddress
import json
import os
import re
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

import grpc
from beaker import beaker_pb2 as pb2
from beaker import beaker_pb2_grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.waiting import until

TOKEN, USER, WORKSPACE = "a-token", "tester", "lab/sweeps"
_MOUNTED = re.compile(r"(?<![\w./-])/(sweepflow|output)\b")


@cache
def _identity():
    """One for the process, since gRPC reads the roots that it trusts only once."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "stand-in")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, certificate.public_bytes(pem)


class Replica:
    def __init__(self, standin, id_, task, rank):
        self.standin, self.id, self.task, self.rank = standin, id_, task, rank
        self.root = standin.root / id_
        self.result, self.log = self._moved(task["result"]["path"]), self.root / "log"
        self.process, self.status = None, pb2.JobStatus()

    def _moved(self, path):
        return self.root / path.lstrip("/")

    def start(self):
        self.result.mkdir(parents=True)
        for mount in self.task.get("datasets", ()):
            if source := self.standin.replicas.get(mount["source"].get("beaker")):
                place = self._moved(mount["mountPath"])
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(source.result)
        (self.root / "image/sub").mkdir(parents=True)
        env = {"PATH": f"{self.standin.root}/bin:{os.defpath}", "HOME": "/home/image", "FROM_IMAGE": "a 'b'"}
        for each in self.task["envVars"]:
            env[each["name"]] = self._inside(each["value"]) if "value" in each else f"<{each['secret']}>"
        if self.task.get("leaderSelection"):
            env |= {"BEAKER_REPLICA_RANK": str(self.rank), "BEAKER_LEADER_REPLICA_HOSTNAME": "leader"}
        command = [*self.task["command"], *map(self._inside, self.task["arguments"])]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=self.root / "image", env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.status.started.GetCurrentTime()

    def _inside(self, text):
        # The container does not have the files of the machine that sent it.
        text = text.replace(f"-f {self.standin.root.parent}/experiments", "-f /nowhere")
        return _MOUNTED.sub(lambda found: f"{self.root}{found[0]}", text)

    def cancel(self, code):
        self.status.canceled.GetCurrentTime()
        self.status.canceled_code = code
        if self.process:
            self.process.terminate()

    def state(self):
        canceled = self.status.HasField("canceled")
        if self.process and self.process.poll() is None:
            return pb2.STATUS_STOPPING if canceled else pb2.STATUS_RUNNING
        if not self.process and not canceled:
            return pb2.STATUS_QUEUED
        if not self.status.HasField("finalized"):
            self.status.finalized.GetCurrentTime()
            self.status.exit_code = self.process.returncode if self.process else 0
        if canceled:
            return pb2.STATUS_CANCELED
        return pb2.STATUS_FAILED if self.status.exit_code else pb2.STATUS_SUCCEEDED


class Experiment:
    def __init__(self, standin, name, spec):
        self.id, self.name, self.spec = f"EX{len(standin.experiments)}", name, spec
        (self.task,) = spec["tasks"]
        self.job = spec["description"].split()[0]
        ranks = range(self.task.get("replicas", 1))
        self.replicas = [Replica(standin, f"{self.id}-{rank}", self.task, rank) for rank in ranks]

    def start(self):
        for replica in self.replicas:
            replica.start()
        return self

    def cancel(self, code=pb2.CANCELATION_CODE_MANUAL):
        for replica in self.replicas:
            replica.cancel(code)
        return self

    def await_end(self):
        for replica in self.replicas:
            replica.process.wait()
        return self

    def says(self, text):
        until(lambda: text in self.replicas[0].log.read_text(), f"{self.job} to print {text}")
        return self

    def workload(self):
        states = {replica.state() for replica in self.replicas}
        order = (pb2.STATUS_RUNNING, pb2.STATUS_STOPPING, pb2.STATUS_FAILED, pb2.STATUS_CANCELED, *states)
        tasks = [
            pb2.Task(id=each.id, system_details={"replica_group_details": {"rank": each.rank}})
            for each in reversed(self.replicas)
        ]
        experiment = pb2.Experiment(id=self.id, name=self.name, tasks=tasks)
        return pb2.Workload(experiment=experiment, status=next(each for each in order if each in states))


class StandIn(beaker_pb2_grpc.BeakerServicer, grpc.ServerInterceptor):
    def __init__(self, root):
        self.root, self.experiments, self.replicas, self.calls = root, [], {}, Counter()
        # Whether experiments start as they arrive.
        self.eager = False
        # Job -> the status to answer its creation with. With 500 it is made all the same.
        self.answers = {}
        # How many of the next calls find the service down.
        self.outages = 0
        (root / "bin").mkdir(parents=True)
        self._rpc = grpc.server(ThreadPoolExecutor(2), interceptors=[self])
        beaker_pb2_grpc.add_BeakerServicer_to_server(self, self._rpc)
        port = self._rpc.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([_identity()]))
        self._rpc.start()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.standin = self
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        config = {
            "user_token": TOKEN,
            "agent_address": f"http://127.0.0.1:{self._http.server_port}",
            "rpc_address": f"127.0.0.1:{port}",
        }
        (root / "config.yml").write_text(json.dumps(config))
        (root / "roots.pem").write_bytes(_identity()[1])
        self.env = {
            "BEAKER_CONFIG": str(root / "config.yml"),
            "BEAKER_ADDR": config["agent_address"],
            "BEAKER_TOKEN": TOKEN,
            "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(root / "roots.pem"),
            "no_proxy": "127.0.0.1",
        }

    def close(self):
        self._rpc.stop(None).wait()
        self._http.shutdown()
        self._http.server_close()
        for replica in self.replicas.values():
            if replica.process:
                replica.process.terminate()
                replica.process.wait()

    def __getitem__(self, job):
        """Its latest experiment."""
        return [each for each in self.experiments if each.job == job][-1]

    @property
    def received(self):
        return [each.job for each in self.experiments]

    def run_queue(self):
        for experiment in self.experiments:
            if experiment.workload().status == pb2.STATUS_QUEUED:
                experiment.start().await_end()

    def create(self, name, spec):
        if any(each.name == name for each in self.experiments):
            return 409, {"message": "name already in use"}
        experiment = Experiment(self, name, spec)
        status = self.answers.pop(experiment.job, 200)
        if status in (200, 500):
            self.replicas |= {replica.id: replica for replica in experiment.replicas}
            self.experiments.append(experiment.start() if self.eager else experiment)
        return status, {"id": experiment.id, "message": "over budget"}

    def intercept_service(self, continuation, details):
        self.calls[details.method.rpartition("/")[2]] += 1
        if self.outages:
            self.outages -= 1
            code = grpc.StatusCode.UNAVAILABLE
        elif ("authorization", f"bearer {TOKEN}") not in details.invocation_metadata:
            code = grpc.StatusCode.UNAUTHENTICATED
        else:
            return continuation(details)
        return grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(code, code.name))

    def _find(self, context, **wanted):
        found = (each for each in self.experiments if wanted.items() <= vars(each).items())
        return next(found, None) or context.abort(grpc.StatusCode.NOT_FOUND, "no such workload")

    def GetUser(self, request, context):
        return pb2.GetUserResponse(user={"id": "US", "name": USER})

    def ResolveOrganizationName(self, request, context):
        return pb2.ResolveOrganizationNameResponse(organization_id="ORG")

    def ResolveWorkspaceName(self, request, context):
        if f"{request.owner_name}/{request.workspace_name}" != WORKSPACE:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such workspace")
        return pb2.ResolveWorkspaceNameResponse(workspace_id="WS")

    def GetWorkspace(self, request, context):
        return pb2.GetWorkspaceResponse(workspace={"id": request.workspace_id})

    def ResolveWorkloadName(self, request, context):
        return pb2.ResolveWorkloadNameResponse(workload_id=self._find(context, name=request.workload_name).id)

    def GetWorkload(self, request, context):
        return pb2.GetWorkloadResponse(workload=self._find(context, id=request.workload_id).workload())

    def ListWorkloads(self, request, context):
        part = request.options.name_or_description_substring
        return pb2.ListWorkloadsResponse(workloads=[e.workload() for e in self.experiments if part in e.name])

    def CancelWorkloads(self, request, context):
        for id_ in request.workload_ids:
            self._find(context, id=id_).cancel()
        return pb2.CancelWorkloadsResponse(workload_ids=request.workload_ids)

    def ListJobs(self, request, context):
        replica = self.replicas[request.options.task_id]
        assignment = {"result_dataset_id": replica.id} if replica.process else {}
        job = pb2.Job(id=replica.id, status=replica.status, assignment_details=assignment)
        return pb2.ListJobsResponse(jobs=[job])

    def StreamJobLogs(self, request, context):
        for line in self.replicas[request.job_id].log.read_bytes().splitlines()[-request.tail_lines :]:
            yield pb2.JobLog(message=line)

    def ListDatasetFiles(self, request, context):
        folder, files = self.replicas[request.options.dataset_id].result, []
        for path in (path for path in folder.rglob("*") if path.is_file()):
            files.append(pb2.DatasetFile(path=str(path.relative_to(folder)), size=path.stat().st_size))
            files[-1].updated.FromNanoseconds(path.stat().st_mtime_ns)
        return pb2.ListDatasetFilesResponse(dataset_files=files)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        address = urlparse(self.path)
        assert address.path == "/api/v3/workspaces/WS/experiments"
        spec = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.server.standin.create(parse_qs(address.query)["name"][0], spec)
        self._answer(status, json.dumps(answer).encode())

    def do_GET(self):
        dataset, path = re.fullmatch("/api/v3/datasets/(.+)/files/(.+)", self.path).groups()
        self._answer(200, (self.server.standin.replicas[dataset].result / unquote(path)).read_bytes())

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
