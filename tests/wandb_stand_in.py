"""A loopback server that answers enough of W&B's API for the real client, agent and sync."""

import gzip
import itertools
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ruamel.yaml import YAML

_RECORDED = ("config", "displayName", "sweep", "project")


class StandIn(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.down, self.deleted, self.refused = [], False, set(), set()
        self.runs = defaultdict(lambda: {"config": "{}", "summary": "{}", "history": {}, "state": "running"})
        self.sweeps, self.queue = [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def environment(self, account=True, asked=True):
        """With an `account` there is a login, and if `asked` as well, the mode variable says to go online."""
        key = "0" * 40 if account else None
        mode = "online" if account and asked else None
        return {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": key, "WANDB_MODE": mode}

    def history(self, run_id):
        return [json.loads(line) for _, line in sorted(self.runs[run_id]["history"].items())]

    def node(self, name):
        run = self.runs[name]
        lines = [line for _, line in sorted(run["history"].items())]
        return {
            **{"id": name, "name": name, "displayName": run.get("displayName", name), "state": run["state"]},
            **{"config": run["config"], "summaryMetrics": run["summary"], "systemMetrics": "{}", "tags": []},
            **{"historyLineCount": len(lines), "historyTail": json.dumps(lines[-1:]), "eventsTail": "[]"},
            **{"logLineCount": 0, "eventsLineCount": 0, "wandbConfig": '{"t": 1}', "sweepName": None},
            "project": {"id": "p", "name": run.get("project", "vit-scaling"), "entity": {"id": "e", "name": "lab"}},
        }

    def graphql(self, operation, variables):
        if operation == "UpsertBucket":
            name = variables.get("name") or variables["id"]
            self.runs[name] |= {key: variables[key] for key in _RECORDED if variables.get(key)}
            return {"upsertBucket": {"bucket": self.node(name), "inserted": True, "serverSettings": {}}}
        if operation == "RunResumeStatus":
            bucket = self.node(variables["name"]) if variables["name"] in self.runs else None
            project = variables.get("project", "vit-scaling")
            return {"model": {"id": "p", "name": project, "entity": {"id": "e", "name": "lab"}, "bucket": bucket}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if operation == "UpsertSweep":
            self.sweeps.append(variables["config"])
            parameters = YAML(typ="safe").load(variables["config"])["parameters"]
            axes = [spec.get("values", [spec.get("value")]) for spec in parameters.values()]
            self.queue = [dict(zip(parameters, point, strict=True)) for point in itertools.product(*axes)]
            sweep = {
                "name": "sweep1",
                "project": {"id": "p", "name": "vit-scaling", "entity": {"id": "e", "name": "lab"}},
            }
            return {"upsertSweep": {"sweep": sweep, "configValidationWarnings": []}}
        if "Sweep" in operation:
            sweep = {"id": "s", "name": "sweep1", "config": self.sweeps[-1], "state": "RUNNING", "runs": {"edges": []}}
            return {"project": {"sweep": sweep}}
        if operation == "CreateAgent":
            return {"createAgent": {"agent": {"id": "agent1"}}}
        if "Heartbeat" in operation:
            commands = []
            if self.queue and not json.loads(variables["runState"]):
                arguments = {key: {"value": value} for key, value in self.queue.pop(0).items()}
                commands = [{"type": "run", "run_id": f"agent{len(self.queue)}", "args": arguments, "program": ""}]
            return {"agentHeartbeat": {"agent": {"id": "agent1"}, "commands": json.dumps(commands)}}
        if operation == "Runs":
            first, names = int(variables.get("cursor") or 0), list(self.runs)
            last = min(first + variables["perPage"], len(names))
            edges = [{"node": self.node(names[place]), "cursor": str(place + 1)} for place in range(first, last)]
            runs = {"edges": edges, "pageInfo": {"endCursor": str(last), "hasNextPage": last < len(names)}}
            return {"project": {"internalId": "p", "runCount": len(names), "readOnly": False, "runs": runs}}
        viewer = {"id": "u", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def stream(self, name, body):
        run, files = self.runs[name], body.get("files", {})
        if chunk := files.get("wandb-history.jsonl"):
            run["history"] |= dict(enumerate(chunk["content"], chunk["offset"]))
        if chunk := files.get("wandb-summary.json"):
            run["summary"] = chunk["content"][-1]
        run["preempting"] = run.get("preempting") or body.get("preempting")
        if body.get("complete"):
            run["state"] = "failed" if body.get("exitcode") else "finished"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.requests.append(self.path)
        answer = {}
        if self.server.down:
            return self.send_error(503)
        if self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])
            name = (request.get("variables") or {}).get("name")
            if operation and operation[1] == "UpsertBucket" and name in self.server.deleted | self.server.refused:
                deleted = f"run {name} was previously created and deleted; try a new run id"
                return self.answer(*(409, deleted) if name in self.server.deleted else (400, "the config is too large"))
            answer = {"data": self.server.graphql(operation[1] if operation else "", request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            self.server.stream(self.path.split("/")[-2], json.loads(body))
        self.answer(200, answer)

    def answer(self, status, body):
        content = json.dumps(body if status == 200 else {"errors": [{"message": body}]}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET = do_POST

    def log_message(self, *arguments):
        pass
