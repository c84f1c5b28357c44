import socket

import pytest

from istd import tracking
from istd.errors import InputError
from istd.workflows.store import Store
from istd.workflows.ui import serve


@pytest.mark.parametrize("command", ["report", "ui"])
def test_a_folder_with_no_store_is_named_and_left_alone(istd, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    code, _, errors = istd(command)
    assert (code, str(tmp_path / "mlflow.db") in errors, list(tmp_path.iterdir())) == (2, True, [])


def test_a_store_with_no_study_makes_no_report(istd, tmp_path):
    tracking.open_experiment()
    code, _, errors = istd("report", "--out", tmp_path / "report")
    assert (code, "no study yet" in errors, list(tmp_path.iterdir())) == (2, True, [])


def test_a_port_that_is_taken_is_refused():
    tracking.open_experiment()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="is taken"),
        serve(Store(), taken.getsockname()[1]),
    ):
        pass
