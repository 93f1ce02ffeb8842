"""Running seqtrain and Python in processes of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def start(*arguments, before=lambda: None, launcher=()):
    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
        before()

    command = [*launcher, sys.executable, "-m", "seqtrain", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, preexec_fn=prepare)


def torchrun(ranks):
    """A launcher whose ranks meet on this machine, at a port that the system gives it."""
    place = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    return sys.executable, "-m", "torch.distributed.run", *place, f"--nproc-per-node={ranks}", "--no-python"


def finish(process):
    try:
        log = process.communicate(timeout=200)[1]
    finally:
        process.terminate()
    assert "Traceback" not in log
    return process.returncode, log


def stopped(fault, *arguments, **options):
    Path("fault").write_text(fault)
    result = finish(start(*arguments, **options))
    Path("fault").unlink()
    return result


def succeed(*arguments, **options):
    status, log = finish(start(*arguments, **options))
    assert status == 0, log
    return log


def python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


_MEASURE = """
import re, sys
from seqtrain.cli import main
try:
    main(sys.argv[1:])
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_megabytes(*arguments, status=0):
    """The most memory that a command held, and what it logged."""
    done = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return int(done.stdout.split()[-1]) / 1024, done.stderr
