"""tf.io.gfile, and the ops that read and write whole files."""

import os
import pickle

import pytest

import thalweg as tf

gfile = tf.io.gfile


def test_text_is_written_appended_and_read_by_lines(tmp_path):
    path = tmp_path / "notes.txt"
    with gfile.GFile(path, "w") as file:
        file.write("café\r\n")
    with gfile.GFile(str(path), "a") as file:
        file.write(b"two")
    with gfile.GFile(f"file://{path}") as file:
        assert file.readlines() == ["café\n", "two"]
        file.seek(-2, 2)
        assert (file.tell(), file.read(), file.size()) == (8, "wo", 10)


def test_binary_lines_keep_every_byte(tmp_path):
    with gfile.GFile(tmp_path / "data", "wb") as file:
        pickle.dump("a\r\nb", file, protocol=0)
        file.write(b"\r\n")
    with gfile.GFile(tmp_path / "data", "rb") as file:
        assert (pickle.load(file), file.readline()) == ("a\r\nb", b"\r\n")


def test_directories_are_made_listed_walked_and_removed(tmp_path):
    gfile.makedirs(tmp_path / "a" / "b")
    gfile.mkdir(tmp_path / "a")
    tf.io.write_file(tmp_path / "a" / "x.txt", "x")
    gfile.copy(tmp_path / "a" / "x.txt", tmp_path / "a" / ".y.txt")
    gfile.rename(tmp_path / "a" / "x.txt", tmp_path / "a" / "z.txt")
    assert sorted(gfile.listdir(tmp_path / "a")) == [".y.txt", "b", "z.txt"]
    assert list(map(os.path.basename, gfile.glob(f"{tmp_path}/*/*.txt"))) == [".y.txt", "z.txt"]
    assert [folders for _, folders, _ in gfile.walk(tmp_path)] == [["a"], ["b"], []]
    assert gfile.stat(tmp_path / "a" / "z.txt").length == 1
    gfile.rmtree(tmp_path / "a")
    assert not gfile.exists(tmp_path / "a")


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: gfile.GFile("absent").read(), "NotFoundError", "absent"),
        (lambda: gfile.GFile("here").write("x"), "PermissionDeniedError", "here.*writing"),
        (lambda: gfile.copy("here", "here"), "AlreadyExistsError", "overwrite=True"),
        (lambda: gfile.copy("here", "no/copy"), "NotFoundError", "no/copy"),
        (lambda: gfile.listdir("here"), "NotFoundError", "here"),
        (lambda: gfile.exists("gs://bucket/x"), "UnimplementedError", "scheme 'gs'"),
        (lambda: tf.io.read_file("."), "FailedPreconditionError", "ReadFile.*directory"),
        (lambda: tf.io.read_file(["here"]), "InvalidArgumentError", "scalar"),
    ],
)
def test_errors_have_tensorflows_classes(action, error, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tf.io.write_file("here", "")
    with pytest.raises(getattr(tf.errors, error), match=words):
        action()


def test_a_failed_copy_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(source, target):
        target.write(b"half")
        raise OSError(28, "No space left on device")

    tf.io.write_file(tmp_path / "old", "old")
    monkeypatch.setattr("shutil.copyfileobj", fail)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        gfile.copy(tmp_path / "old", tmp_path / "old", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_traced_reads_see_earlier_writes(tmp_path, tier):
    @tf.function
    def round_trip(path, text):
        tf.io.write_file(path, text)
        return tf.io.read_file(path), tf.io.matching_files(path)

    path = tf.constant(str(tmp_path / "new" / "file"))
    for text in (b"one", b"\0two\0"):
        contents, names = round_trip(path, tf.constant(text))
        assert (contents.numpy(), names.numpy().tolist()) == (text, [path.numpy()])
