"""Tables as text."""

from tilewright.cli import terminal


def test_a_long_table_is_laid_out_as_a_short_one(capsys, monkeypatch):
    rows = [("层一", 1234567, None, "[bold]x"), ("b\x1b", 2.5, "-3", ""), ("", "", "+10", "a note")]
    shown = []
    for most in (len(rows), len(rows) - 1):
        monkeypatch.setattr(terminal, "MOST_FOLDED_ROWS", most)
        terminal.table(("name", "size", "change", ""), rows, numeric=("change",))
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1]
    assert "1,234,567" in shown[0]
