import pytest

from baselines.batchensemble import BatchEnsemble
from baselines.errors import UsageError
from sip17_core import flags
from sip17_tfds import Source


def method_from(*arguments):
    return flags.parse(arguments, [BatchEnsemble, Source]).build(BatchEnsemble)


def test_flags_set_their_fields_and_leave_the_rest_to_the_defaults():
    method = method_from("--ensemble_size=4", "--noflips", "--lr_decay_epochs=5,9", "--l2", "0.5")
    assert method == BatchEnsemble(ensemble_size=4, flips=False, lr_decay_epochs=(5, 9), l2=0.5)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--ensemble_sise=4", "did you mean --ensemble_size"),
        ("--ensemble_size=four", "--ensemble_size=four is not valid; give a whole number"),
        ("--ensemble_size=0", "use 1 to 64"),
        ("--ensemble_size=100000", "use 1 to 64"),
        ("--l2=nan", "not a finite number"),
        ("--l2=0,5", "give a number"),
        ("--seed=-1", "use 0 or more"),
        ("--recipe=fast", "use paper, line, ub"),
        ("--flips=maybe", "give true or false"),
        ("--lr_decay_epochs=a", "whole number between the commas"),
        ("--seed", "--name=value"),
    ],
)
def test_a_bad_flag_gets_one_line_with_the_fix(argument, message):
    with pytest.raises(UsageError, match=message) as caught:
        method_from(argument)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flag_files_work_as_windows_saves_them_and_later_flags_win(encoding, tmp_path):
    text = "--seed=3 \r\n\r\n  # mine\r\n--l2=0.5\r\n--manual_dir=D:\\Pièces usinées\r\n"
    (tmp_path / "f").write_bytes(text.encode(encoding))
    given = flags.parse([f"--flagfile={tmp_path / 'f'}", "--l2=1"], [BatchEnsemble, Source])
    assert given.values == {"seed": 3, "l2": 1, "manual_dir": "D:\\Pièces usinées"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--manual_dir=Pièces", "save it as UTF-8"),
        ("seed=3", "'seed=3'"),
        ("--flagfile={}", "itself"),
    ],
)
def test_a_flag_file_that_cannot_be_used_says_why(text, message, tmp_path):
    (tmp_path / "f").write_bytes(text.format(tmp_path / "f").encode("cp1252"))
    with pytest.raises(UsageError, match=message):
        method_from("--flagfile", str(tmp_path / "f"))


@pytest.mark.parametrize("start", ["--manual_dir ", "--seed=", "--lr_decay_epochs=", ""])
def test_an_error_does_not_echo_the_password_in_an_address(start, tmp_path):
    (tmp_path / "f").write_text(f"{start}rtsp://admin:s3cret@camera")
    with pytest.raises(UsageError, match="rtsp://") as caught:
        method_from(f"--flagfile={tmp_path / 'f'}")
    assert "s3cret" not in str(caught.value)


def test_nor_does_the_error_for_a_stray_argument(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--manual_dir=", "rtsp://admin:s3cret@camera"])
    with pytest.raises(SystemExit):
        flags.run(print, "", Source)
    assert "'rtsp://...' is not a flag" in capsys.readouterr().err
