import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from istd.core.memory import restart_without_thread_cache
print(os.getpid(), flush=True)
restart_without_thread_cache()
print(os.environ["GLIBC_TUNABLES"], sys.argv[1], sep="\\n")
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the setting is glibc's")


def lines(**variables):
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"} | variables
    command = [sys.executable, "-c", PROGRAM, "a b;$c"]
    return subprocess.check_output(command, env=environment, text=True, timeout=60).splitlines()


def test_the_command_restarts_once_as_the_same_process_with_the_same_arguments():
    first, second, tunables, argument = lines()
    assert (first, argument) == (second, "a b;$c")
    assert "tcache_count=0" in tunables


def test_a_users_own_tunables_stand():
    assert lines(GLIBC_TUNABLES="glibc.malloc.perturb=0")[1:] == ["glibc.malloc.perturb=0", "a b;$c"]
