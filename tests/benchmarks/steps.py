"""Steps that go wrong in each way, for the GPU check's runner."""

import os
import signal
import subprocess
import sys
import time


def fails(setting):
    yield "before the failure"
    print("chatter")
    raise ValueError("a wrong result")


def crashes(setting):
    yield "before the crash"
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(setting):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    yield f"child {child.pid}"
    time.sleep(300)


def imports(setting):
    import only_in_a_wheel
    import yaml

    yield f"{only_in_a_wheel.WORD}, and the node's {yaml.safe_load('own')}"
