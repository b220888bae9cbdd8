import pytest

from ggml_bitstate import BitStateError
from ggml_bitstate.base.text import decoded
from ggml_bitstate.study.measure.text import read_text

TEXT = "The café opens at nine.\nЖизнь идёт дальше. 渡し船は朝早く出る。 مرحبا 🙂\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings_and_line_endings(tmp_path, encoding, ending):
    (tmp_path / "t").write_bytes((TEXT * 9).replace("\n", ending).encode(encoding))
    assert read_text(tmp_path / "t", 9999) == TEXT * 9


def test_a_windows_code_page_is_read_with_a_notice(tmp_path, capsys):
    text = "The café on the pier serves crème brûlée — “the best”, they say, for €5.\n" * 3
    (tmp_path / "t").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "t", 9999) == text and "cp1252" in capsys.readouterr().err


def test_only_the_start_is_read_even_if_that_cuts_a_character(tmp_path):
    (tmp_path / "t").write_text("船" * 9999, encoding="utf-8")
    assert read_text(tmp_path / "t", 5) == "船" * 5


@pytest.mark.parametrize(("data", "message"), [(b" \n", "too short"), (bytes(range(256)) + bytes(99), "not text")])
def test_what_is_not_text(tmp_path, data, message):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises(BitStateError, match=message):
        read_text(tmp_path / "t", 999)


@pytest.mark.parametrize("cut", range(1, 9))
@pytest.mark.parametrize("text", ["Жизнь идёт дальше", "渡し船は朝早く出る。" * 9, "🙂 é 🙂 é 🙂"])
def test_a_cut_character_spoils_nothing_else(text, cut):
    for data in (text.encode()[cut:], text.encode()[:-cut], text.encode()[cut:-1]):
        assert decoded(data, "it").strip("\ufffd") == data.decode(errors="ignore")


@pytest.mark.parametrize("text", [f"\x1b[31m{TEXT}\x1b(B\x1b[m" * 9, "a\bb\a", "a +AGE- b +ZeVnLIqe-", "\ufffd" * 99])
def test_text_that_looks_like_something_else(text, capsys):
    assert decoded(text.encode(), "it") == text and not capsys.readouterr().err
