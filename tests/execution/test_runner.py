"""Which kind of failure an error is taken for."""

import errno

import pytest

import tcup
from tcup.execution.job import Worker
from tcup.execution.runner import as_failure
from tcup.storage.stores import FolderStore

OutOfMemoryError = type("OutOfMemoryError", (RuntimeError,), {})


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (TypeError("step() got an unexpected positional argument"), "error"),
        (RuntimeError("unexpected position in the sequence"), "error"),
        (RuntimeError("[enforce fail at inline_container.cc:659] . unexpected pos 704 vs 598"), "fatal"),
        (RuntimeError("Quota exceeded for the judge's API"), "error"),
        (ValueError("no space left in the buffer"), "error"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "fatal"),
        (OSError("AWS Error ACCESS_DENIED for the stage's own bucket"), "error"),
        (AttributeError("module 'torch' has no attribute 'OutOfMemoryError'"), "error"),
        (OutOfMemoryError("Tried to allocate 2 GiB"), "memory"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), "memory"),
        (
            RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
            "memory",
        ),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "memory"),
        (RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer"), "lost"),
        (RuntimeError("ProcessGroupGloo::allreduce: unsupported device type"), "error"),
        (RuntimeError("NCCL error: unhandled cuda error"), "error"),
        (ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"), "error"),
    ],
)
def test_an_error_is_not_judged_by_a_word_that_it_happens_to_hold(error, kind):
    failure = as_failure(error, Worker(world_size=2))
    assert failure.kind == kind
    assert str(error) in failure.message


def test_the_store_answers_for_its_own_errors_and_not_for_a_writers(tmp_path):
    store = FolderStore(tmp_path)
    store.write("file", b"")
    with pytest.raises(OSError) as own:
        store.write("file/below", b"")
    with pytest.raises(OSError) as writers:
        store.put_folder("checkpoint", lambda folder: folder.write_text("a folder is no file"))
    assert [as_failure(each.value, Worker()).kind for each in (own, writers)] == ["fatal", "error"]


def test_a_store_that_refuses_ends_the_run_with_its_cause_and_fails_no_stage(toy, tmp_path):
    [stage] = tcup.train(toy, out=tmp_path / "first", until="sl")["stages"]
    tcup.train(toy, out=tmp_path / "second", until="sl", overrides=["seed=1"])
    (tmp_path / "second/stages" / stage["key"]).mkdir()
    (tmp_path / "second/stages" / stage["key"] / "checkpoints").touch()
    with pytest.raises(tcup.TcupError, match=r"cannot store.*checkpoints.*\n.*same command"):
        tcup.train(toy, out=tmp_path / "second", until="sl", overrides=["seed=0"], revise=True)
    assert [each["state"] for each in tcup.status(tmp_path / "second")["stages"]] == ["complete", "pending"]
