"""A save that is killed, or runs out of space, at any call leaves the old or the new state."""

import builtins
import errno
import io
import itertools
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import thalweg as tf

FIXTURES = Path(__file__).parent / "fixtures"
CALLS = "open mkdir link symlink replace rename unlink remove rmdir fsync sendfile".split()
GRID = np.arange(60, dtype=np.float32).reshape(6, 10)
KILLED = 9


class Faults:
    """Counts the calls that can change the disk, and strikes at one of them."""

    def __init__(self, patch, at, strike, lasts=False):
        self.calls, self.at, self.strike, self.lasts = 0, at, strike, lasts
        for name in CALLS:
            patch.setattr(os, name, self.guarded(getattr(os, name), name))
        opened = self.guarded(self.opener(io.open), "open")
        patch.setattr(io, "open", opened)
        patch.setattr(builtins, "open", opened)

    def guarded(self, function, name):
        def call(*args, **kwargs):
            self.calls += 1
            needs_space = name not in ("unlink", "remove", "rmdir")
            if self.calls == self.at or (self.lasts and self.calls > self.at and needs_space):
                self.strike()
            return function(*args, **kwargs)

        return call

    def opener(self, plain_open):
        class File(io.FileIO):
            write = self.guarded(io.FileIO.write, "write")

        def opened(path, mode="r", *args, **kwargs):
            return File(path, mode) if mode == "wb" else plain_open(path, mode, *args, **kwargs)

        return opened


def checkpoint(version=0):
    return tf.train.Checkpoint(grid=tf.Variable(GRID * version))


def version_in(grid):
    version = int(grid[0, 1])
    np.testing.assert_array_equal(grid, GRID * version)
    return version


def version_at(prefix):
    found = checkpoint()
    found.read(str(prefix)).expect_partial().assert_existing_objects_matched()
    return version_in(found.grid.numpy())


class NewCheckpoint:
    files = ("policy.data-00000-of-00001", "policy.index")

    def prepare(self, folder):
        folder.mkdir()

    def saver(self, folder, version):
        saved = checkpoint(version)
        return lambda: saved.write(folder / "policy")

    def version(self, folder):
        return version_at(folder / "policy") if (folder / "policy.index").exists() else 1


class OverAnOldOne(NewCheckpoint):
    def prepare(self, folder):
        self.saver(folder, 1)()

    def version(self, folder):
        return version_at(folder / "policy")


class OverShards(OverAnOldOne):
    def prepare(self, folder):
        folder.mkdir()
        for path in (FIXTURES / "tensorflow" / "checkpoint_slices").glob("policy.*"):
            shutil.copy(path, folder)


class Managed:
    files = ("checkpoint", "ckpt-3.data-00000-of-00001", "ckpt-3.index")

    def prepare(self, folder):
        self.saver(folder, 1)()

    def saver(self, folder, version):
        manager = tf.train.CheckpointManager(checkpoint(version), folder, max_to_keep=1)
        return lambda: manager.save(version)

    def version(self, folder):
        return version_at(tf.train.latest_checkpoint(str(folder)))


class Model:
    files = (
        "assets/number.txt",
        "saved_model.pb",
        "variables/variables.data-00000-of-00001",
        "variables/variables.index",
    )

    def prepare(self, folder):
        self.saver(folder, 1)()
        (folder / "fingerprint.pb").write_bytes(b"")

    def saver(self, folder, version):
        source = folder.parent / "number.txt"
        source.write_text(str(version))
        module = tf.Module()
        module.grid, module.file = tf.Variable(GRID * version), tf.saved_model.Asset(source)
        module.number = tf.function(lambda: tf.constant(version), [], autograph=False)
        return lambda: tf.saved_model.save(module, folder)

    def version(self, folder):
        found = tf.saved_model.load(str(folder))
        in_asset = int(Path(os.fsdecode(found.file.asset_path.numpy())).read_text())
        assert in_asset == int(found.number()) == version_in(found.grid.numpy())
        return in_asset


def killed(save, at):
    """Whether the save reached the call with this number."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            Faults(pytest.MonkeyPatch(), at, lambda: os._exit(KILLED))
            save()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, KILLED)
    return code == KILLED


def out_of_space(save, at, lasts=False):
    def strike():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        faults = Faults(patch, at, strike, lasts)
        try:
            save()
        except tf.errors.ResourceExhaustedError as error:
            assert "No space left" in error.message
    return faults.calls >= at


def out_of_space_for_good(save, at):
    return out_of_space(save, at, lasts=True)


def interrupted_states(scenario, fault, parent):
    """A folder for each call of a save from version 1 to version 2, in which that call failed."""
    scenario.prepare(parent / "start")
    scenario.saver(parent / "warm", 1)()
    for at in itertools.count(1):
        folder = parent / f"at [{at}] é"
        shutil.copytree(parent / "start", folder)
        has_struck = fault(scenario.saver(folder, 2), at)
        yield folder
        if not has_struck:
            return


def files_in(folder):
    assert not [path for path in folder.rglob("*") if path.is_symlink() or path.name[0] == "."]
    return tuple(sorted(str(x.relative_to(folder)) for x in folder.rglob("*") if x.is_file()))


SCENARIOS = [NewCheckpoint, OverAnOldOne, OverShards, Managed, Model]


@pytest.mark.parametrize("fault", [killed, out_of_space, out_of_space_for_good])
@pytest.mark.parametrize("kind", SCENARIOS)
def test_a_fault_at_any_call_leaves_a_whole_state_and_the_next_save_tidies(kind, fault, tmp_path):
    scenario, versions = kind(), []
    for folder in interrupted_states(scenario, fault, tmp_path):
        moved = folder.rename(f"{folder} moved")
        versions.append(scenario.version(moved))
        scenario.saver(moved, 3)()
        assert scenario.version(moved) == 3
        assert files_in(moved) == scenario.files
    assert len(versions) > 10
    assert set(versions) == {1, 2} and versions[-1] == 2


def test_a_save_that_tidies_after_a_killed_one_may_be_killed_too(tmp_path):
    scenario = OverAnOldOne()
    states = interrupted_states(scenario, killed, tmp_path)
    linked = [folder for folder in states if (folder / "policy.index").is_symlink()]
    for start in (linked[len(linked) // 2], linked[-1]):
        before = scenario.version(start)
        for at in itertools.count(1):
            folder = shutil.copytree(start, f"{start} {at}", symlinks=True)
            has_struck = killed(scenario.saver(Path(folder), 3), at)
            assert scenario.version(Path(folder)) in ((before, 3) if has_struck else (3,))
            if not has_struck:
                break


def test_a_manager_carries_on_after_a_full_disk(tmp_path):
    manager = tf.train.CheckpointManager(checkpoint(1), tmp_path, max_to_keep=2)
    for at in itertools.count(1):
        has_struck = out_of_space_for_good(manager.save, at)
        assert manager.save() == tf.train.latest_checkpoint(tmp_path)
        assert len(files_in(tmp_path)) == 1 + 2 * len(manager.checkpoints)
        if not has_struck:
            break


def test_a_file_system_without_links_can_still_be_saved_to(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    scenario, folder = OverShards(), tmp_path / "saved"
    scenario.prepare(folder)
    monkeypatch.setattr(os, "link", refuse)
    scenario.saver(folder, 2)()
    assert (scenario.version(folder), files_in(folder)) == (2, scenario.files)
