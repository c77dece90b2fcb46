"""A tiny package index on loopback. uv installs from it as from any other."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from support.servers import Server


def wheel(name, version, files, requires=(), scripts=""):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    files = {
        **files,
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {r}" for r in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def source_tree(name, version, built, prelude=""):
    """The files of a project whose build runs the prelude, and then hands over a ready wheel."""
    filename = f"{name}-{version}-py3-none-any.whl"
    backend = (
        f"{prelude}\nimport shutil\n"
        "def build_wheel(folder, *_, **__):\n"
        f"    shutil.copy({filename!r}, folder)\n    return {filename!r}\n"
    )
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    return {"pyproject.toml": project.encode(), "backend.py": backend.encode(), filename: built}


def sdist(name, version, built, prelude, sources):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in (source_tree(name, version, built, prelude) | sources).items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Index(Server):
    def __init__(self):
        super().__init__(Handler)
        self.pages, self.files = {}, {}
        self.status = 200
        self.broken = set()
        # How indexes differ: the status for an unknown package, upload times, HTML, and a login.
        self.absent, self.dated, self.html, self.login = 404, True, False, None

    def add(self, name, version, code="", date="2024-01-01", yanked=False, build=None, **options):
        files = options.pop("files", None) or {f"{name}/__init__.py": code}
        sources = options.pop("sources", {})
        filename = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
        content = wheel(name, version, files, **options)
        if build is not None:
            filename = f"{name}-{version}.tar.gz"
            content = sdist(name, version, content, build, sources)
        self.files[filename] = content
        entry = {"filename": filename, "url": f"/files/{filename}", "yanked": yanked}
        entry["hashes"] = {"sha256": hashlib.sha256(content).hexdigest()}
        time = {"upload-time": f"{date}T12:00:00Z", "size": len(content)}
        self.pages.setdefault(name, []).append(entry | time)

    def series(self, name, values, requires=()):
        """Releases 1.0, 1.1 and so on, a day apart, each with its VALUE."""
        for minor, value in enumerate(values):
            date = f"2024-02-{minor + 1:02}"
            self.add(name, f"1.{minor}", f"VALUE = {value!r}", date, requires=requires)

    def mirror_to(self, other, *names):
        for name in names:
            other.pages[name] = list(self.pages[name])
            other.files |= {e["filename"]: self.files[e["filename"]] for e in self.pages[name]}

    def page(self, name):
        """Return the content type and the text of a package's page."""
        files = [dict(file) for file in self.pages[name]]
        if not self.dated:
            for file in files:
                del file["upload-time"]
        if not self.html:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": files, "versions": []}
            return "application/vnd.pypi.simple.v1+json", json.dumps(page)
        links = []
        for file in files:
            time = f'data-upload-time="{file["upload-time"]}"' if self.dated else ""
            links.append(f'<a href="{file["url"]}" {time}>{file["filename"]}</a>')
        return "text/html", "".join(links)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, unquote(self.path).strip("/").split("/")[-1]
        status, kind, body = index.status, "text/html", b""
        login = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
        if login and self.headers["Authorization"] != login:
            status = 401
        elif name in index.broken:
            status = 502
        elif name in index.files:
            body = index.files[name]
        elif name in index.pages:
            kind, page = index.page(name)
            body = page.encode()
        elif status == 200:
            status = index.absent
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
