import threading
from http.server import ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """Serves on a free loopback port for the length of a `with` block."""

    # uv opens many connections at once. Each one that does not fit in the queue waits a second.
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
