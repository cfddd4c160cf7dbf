from examples import coral


def test_the_coral_study(tmp_path, capsys):
    runs = coral.main(["--quick", "--output", str(tmp_path)])
    y0 = {label: float(run["posterior"]["y0"].mean()) for label, run in runs.items()}
    assert y0["both constraints"] < y0["slow start"] < y0["recovery"]
    assert "log Z = -10." in capsys.readouterr().out
    assert len(list(tmp_path.glob("coral_figure_*.png"))) == 3
