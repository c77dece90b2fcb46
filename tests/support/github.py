"""A loopback stand-in for the parts of GitHub's API that the watch uses, and for chat webhooks."""

import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from support.servers import Server

TOKEN = "ghs_standintoken"
PAGE = 2


class GitHub(Server):
    def __init__(self):
        super().__init__(Handler)
        self.issues, self.objects, self.branches = [], [], {}
        self.chats = {"slack": [], "teams": []}
        # Each is (method, end of the path, status, headers, whether the request takes effect).
        self.faults = []
        # The status and the body with which each webhook answers.
        self.chat_answers = {"slack": (200, "ok"), "teams": (202, "")}
        self.after_write = lambda: None

    @property
    def env(self):
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_REPOSITORY": "team/models",
            "GITHUB_TOKEN": TOKEN,
            "SLACK_WEBHOOK_URL": f"{self.url}/hooks/slack",
            "TEAMS_WEBHOOK_URL": f"{self.url}/hooks/teams",
        }

    def open_issue(self, title, body, labels):
        assert len(title) <= 256 and len(body or "") <= 65_536
        number = len(self.issues) + 1
        issue = {"number": number, "title": title, "body": body, "labels": labels, "state": "open"}
        self.issues.append({**issue, "html_url": f"{self.url}/issues/{number}"})
        return self.issues[-1]

    def file(self, branch):
        return self.objects[self.objects[self.branches[branch]]["tree"]]["tree"][0]["content"]

    def answer(self, method, path, query, body):
        match method, path:
            case "GET", ["issues"]:
                found = [issue for issue in self.issues if query["labels"] in issue["labels"]]
                end = int(query["page"]) * PAGE
                more = {"Link": f'<{self.url}/next>; rel="next"'} if end < len(found) else {}
                return 200, found[end - PAGE : end], more
            case "POST", ["issues"]:
                return 201, self.open_issue(**body), {}
            case "PATCH", ["issues", number]:
                self.issues[int(number) - 1].update(body)
                return 200, {}, {}
            case "GET", ["contents", _] if query["ref"] in self.branches:
                return 200, self.file(query["ref"]), {}
            case "GET", ["git", "ref", "heads", branch] if branch in self.branches:
                return 200, {"object": {"sha": self.branches[branch]}}, {}
            case "POST", ["git", "trees" | "commits"]:
                self.objects.append(body)
                return 201, {"sha": len(self.objects) - 1}, {}
            case "POST", ["git", "refs"]:
                self.branches[body["ref"].removeprefix("refs/heads/")] = body["sha"]
                return 201, {}, {}
            case "PATCH", ["git", "refs", "heads", branch]:
                assert self.objects[body["sha"]]["parents"] == [self.branches[branch]]
                self.branches[branch] = body["sha"]
                return 200, {}, {}
        return 404, {}, {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        faults = [f for f in github.faults if f[0] == self.command and url.path.endswith(f[1])]
        if not faults or faults[0][4]:
            status, reply, headers = self.act(github, url, body)
        if faults:
            github.faults.remove(faults[0])
            status, reply, headers = faults[0][2], {}, faults[0][3]
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PATCH = do_GET

    def act(self, github, url, body):
        if url.path.startswith("/hooks/"):
            chat = url.path.removeprefix("/hooks/")
            github.chats[chat].append(body)
            return *github.chat_answers[chat], {}
        if url.path == "/home":
            return 200, "ok", {}
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {}, {}
        answer = github.answer(
            self.command, url.path.split("/")[4:], dict(parse_qsl(url.query)), body
        )
        if self.command != "GET":
            github.after_write()
        return answer

    def log_message(self, *_):
        pass
