import os
import subprocess
import sys

import pytest
from filelock import Timeout

from tcup import files

HOLD = """
import socket, sys
from tcup import files
files._STALE_SECONDS = float(sys.argv[2])
if sys.argv[3:]:
    socket.gethostname = lambda: sys.argv[3]
with files.file_lock(sys.argv[1]):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize(("seconds", "host"), [(3600, []), (1, ["elsewhere"])])
def test_a_lock_keeps_others_out_until_its_holder_is_killed(tmp_path, monkeypatch, seconds, host):
    monkeypatch.setattr(files, "_STALE_SECONDS", float(seconds))
    command = [sys.executable, "-c", HOLD, tmp_path / "entry", str(seconds), *host]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, umask=0o002) as holder:
        assert holder.stdout.readline()
        with pytest.raises(Timeout):
            files.file_lock(tmp_path / "entry").acquire(timeout=0)
        holder.kill()
    with files.file_lock(tmp_path / "entry").acquire(timeout=60):
        assert os.listdir(tmp_path) == ["entry.lease"]
    assert os.listdir(tmp_path) == []
