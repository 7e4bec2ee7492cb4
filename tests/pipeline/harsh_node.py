"""As `sitecustomize`, this makes a task's Python believe in a large node that kills and forbids."""

import atexit
import concurrent.futures
import json
import os
import signal
import sys
from pathlib import Path

os.cpu_count = lambda: 64
os.sched_getaffinity = lambda _: set(range(64))
pools = {}


def forbid(event, arguments):
    # Worker processes are what would need room in /dev/shm.
    if event in ("socket.connect", "socket.getaddrinfo", "os.fork"):
        os._exit(9)
    if event == "os.rename" and os.environ["ATTEMPT"] == "1":
        draft = Path(arguments[0])
        if sys.argv[1:2] == ["qc"] and draft.suffix == ".h5":
            os.kill(os.getpid(), signal.SIGKILL)
        if sys.argv[1:2] == ["tile"] and draft.suffix == ".h5":
            raise MemoryError


def noting_size(pool, *arguments, start=concurrent.futures.ThreadPoolExecutor.__init__, **named):
    start(pool, *arguments, **named)
    pools[f"executor {len(pools)}"] = pool._max_workers


@atexit.register
def write_pools():
    import threadpoolctl

    pools.update(
        {each["filepath"]: each["num_threads"] for each in threadpoolctl.threadpool_info()}
    )
    for library, count in (("torch", "get_num_threads"), ("cv2", "getNumThreads")):
        if library in sys.modules:
            pools[library] = getattr(sys.modules[library], count)()
    Path("pools.json").write_text(json.dumps(pools))


concurrent.futures.ThreadPoolExecutor.__init__ = noting_size
sys.addaudithook(forbid)
