"""Just enough of Cloud Storage's JSON API, in memory, for the real gcsfs and TensorStore."""

import http.server
import itertools
import json
import re
import threading
from collections import Counter
from urllib.parse import parse_qsl, quote, unquote, urlsplit

FAULTS = ("503", "dropped before", "dropped after", "cut short")


class Bucket(http.server.ThreadingHTTPServer):
    """The bucket gs://lab. `fault(method, name)` may stall a request, or name one of FAULTS."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.injected = {}, {}, Counter()
        self.lock, self.generations = threading.Lock(), itertools.count(1)
        self.fault = lambda method, name: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        """A client that was killed is no news."""

    def environment(self):
        """Anonymous access, with every address that a client might ask pointed here."""
        urls = dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], self.url)
        return urls | {
            **{f"GCE_METADATA_{each}": self.address for each in ("HOST", "IP", "ROOT")},
            "NO_GCE_CHECK": "true",
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It would ask over gRPC.
        }

    @property
    def url(self):
        return f"http://{self.address}"

    def put(self, name, content):
        self.objects[name] = content, str(next(self.generations))
        return self.describe(name)

    def describe(self, name):
        content, generation = self.objects[name]
        times = dict.fromkeys(["timeCreated", "updated"], "2020-01-01T00:00:00.000Z")
        return {"name": name, "size": str(len(content)), "generation": generation, **times}

    def listing(self, prefix="", delimiter="", **_):
        items, folders = [], set()
        for name in sorted(each for each in self.objects if each.startswith(prefix)):
            if delimiter and delimiter in (rest := name.removeprefix(prefix)):
                folders.add(prefix + rest.partition(delimiter)[0] + delimiter)
            else:
                items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def serve(self):
        bucket, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        route = re.fullmatch(r"(?:/\w+)?/storage/v1/b/lab(/o)?/?([^/]*)(?:/.*/o/(.*))?", url.path)
        name = query.get("name") or unquote(route[2] if route else "")
        fault = bucket.fault(self.command, name)
        bucket.injected[fault] += 1
        if fault == "dropped before" or len(body) < length:
            self.close_connection = True
            return
        with bucket.lock:
            if fault == "503" or not route:
                status, content, headers = 503 if route else 404, b"", {}
            else:
                status, content, headers = self.answer(route, name, query, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.close_connection = fault in ("dropped after", "cut short")
        if fault != "dropped after":
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut short" else content)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def answer(self, route, name, query, body):
        bucket, kind = self.server, query.get("uploadType")
        content, generation = bucket.objects.get(name, (None, "0"))
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, b"", {}
        if kind == "media":
            return 200, bucket.put(name, body), {}
        if kind == "resumable":
            name, number = json.loads(body)["name"], str(next(bucket.generations))
            bucket.uploads[number] = bytearray()
            address = f"{bucket.url}{route[0]}?upload={number}&name={quote(name)}"
            return 200, b"", {"Location": address}
        if "upload" in query:
            start, total = re.match(r"bytes (\d*).*/(.+)", self.headers["Content-Range"]).groups()
            (sent := bucket.uploads[query["upload"]])[int(start or total) :] = body
            if total == "*":
                return 308, b"", {"Range": f"bytes=0-{len(sent) - 1}"}
            return 200, bucket.put(name, bytes(sent)), {}
        if not name:
            return 200, bucket.listing(**query) if route[1] else {"name": "lab"}, {}
        if content is None or query.get("generation", generation) != generation:
            return 404, b"", {}
        if route[3]:  # A move or a copy.
            if "/moveTo/" in route[0]:
                del bucket.objects[name]
            return 200, bucket.put(unquote(route[3]), content) | {"done": True}, {}
        if self.command == "DELETE":
            del bucket.objects[name]
            return 204, b"", {}
        if query.get("ifGenerationNotMatch") == generation:
            return 304, b"", {}
        if query.get("alt") != "media":
            return 200, bucket.describe(name), {}
        headers = {"x-goog-generation": generation}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        start, end = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
        if start >= len(content):
            return 416, b"", {}
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        return 206, content[start:end], headers
