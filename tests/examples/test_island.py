import pytest

from examples import island


@pytest.mark.filterwarnings("ignore:The solve failed")
@pytest.mark.slow
def test_the_example_removes_the_cats(tmp_path, capsys):
    removal = island.main(["--quick", "--output", str(tmp_path)])
    outcomes = removal.outcomes()
    assert outcomes.loc["cats", "absent"] + outcomes.loc["cats", "failed"] == pytest.approx(1)
    assert outcomes.loc["rats", "increase"] > 0.8
    assert "What if we remove the cats?" in capsys.readouterr().out
    assert len(list(tmp_path.glob("island_*.png"))) == 2
