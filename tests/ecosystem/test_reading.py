import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_nonempirical import ecosystem as eco

COLUMNS, ROWS = {"orientation": "column-affects-row"}, {"orientation": "row-affects-column"}
CLEAN = ",Red fox,rabbit,grass\nRed fox,-1,1,0\nrabbit,-1,-1,1\ngrass,0,-1,-1\n"
SIGNS = [[-1, 1, 0], [-1, -1, 1], [0, -1, -1]]
SPECIES = ("Red fox", "rabbit", "grass")
EDGES = [(SPECIES[j], SPECIES[i], SIGNS[i][j]) for i, j in zip(*np.nonzero(SIGNS), strict=True)]
EDGE_LINES = "".join(f"{source},{affected},{sign}\n" for source, affected, sign in EDGES)

SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace("1", "1,0"),
    "comments": "# Our web, in 2024\n#draft\n" + CLEAN + "# seal,1,1,1\n",
    "tabs": CLEAN.replace(",", "\t"),
    "padding": CLEAN.replace(",", " ,  "),
    "blanks": CLEAN.replace("0", ""),
    "title, gaps and a note": "Island, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n") + "Source: us",
    "a margin": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "a corner": "effect on" + CLEAN,
    "R's names": '"Red.fox" "RABBIT" "grass"\n"Red fox" -1 1 0\nrabbit -1 -1 1\ngrass 0 -1 -1\n',
    "other order": "grass,Red fox,,rabbit\n0,-1,Red fox,1\n1,-1,rabbit,-1\n-1,0,grass,-1\n",
    "remarks": CLEAN.replace("grass\n", "grass,Remarks\n").replace(",0\n", ",0,checked\n"),
    "symbols": CLEAN.replace("-1", "\u2212").replace("1", "+"),
    "no names down the side": "Red fox,rabbit,grass\n-1,1,0\n-1,-1,1\n0,-1,-1\n",
    "no header": CLEAN.partition("\n")[2],
    "edge list": "Our links\nFrom,To,Sign\n" + EDGE_LINES,
    "full-width letters": "from,to,sign\n" + EDGE_LINES.replace("grass,grass", "grass,\uff47rass"),
    "NumPy's header": "# to,from,sign\n" + "".join(f"{b},{a},{s}\n" for a, b, s in EDGES),
    "edge list and a note": "from,to,sign\n" + EDGE_LINES + "\nSource: Lee, Kim, and others\n",
    "bare edge list": EDGE_LINES,
    "QPress": "Red fox -* Red fox\nrabbit *-> Red fox # prey\nrabbit -* rabbit\n\n"
    "rabbit <-* grass\ngrass *-* grass",
}
REFUSED = [
    (CLEAN.replace("rabbit,-1,-1", "rabbit,-1,yes"), "'yes' at row 3, column 3.*'rabbit'"),
    (CLEAN.replace("grass,0,-1,-1\n", ""), "not square.*'grass' has no row"),
    (CLEAN.replace("rabbit,-1,-1", "rabbit,-1"), "not square: row 3"),
    (CLEAN.replace("rabbit,-1,-1", "rabbit,-1,0,-1"), "not square.*row 3, column 5"),
    (CLEAN.replace("\ngrass", "\nRabbit"), "'Rabbit' appears twice"),
    (CLEAN.replace("\ngrass", "\ngras"), "'gras' has no column; 'grass' has no row"),
    (CLEAN.replace("0", "-"), "dash at row 2, column 4"),
    (CLEAN.replace("-1,1,0", "-1,2,0"), "2 at row 2, column 3.*magnitudes="),
    (CLEAN.replace("-1,1,0", '-1,"1,000",0'), "decimal mark or a thousands mark"),
    ("from,to,sign\na,b,1\nA,B,-1\n", "given twice"),
    ("from,to\na,b\n", "no column of signs"),
    ("a *-> b\nb *-> c\nc d\n", "Line 3"),
    ("a *-> b *-> c\n", "Line 1"),
    ("a *-> b #prey\n", "'#' of 'b #prey' at line 1"),
    ("a *-> b\nc *-> b #2\n", "'#' of 'b #2' at line 2"),
    ("from,to,sign\na,b,1\n#b,a,-1\n", "'#' of '#b' at row 3"),
    ("from,to,sign\na,b,1\nb,a,0\n", "sign 0 at row 3"),
    ("from,to,sign\na,b,1\n\nb,a,\n", "sign is missing at row 4"),
    ("From,To,Group,Type\na,b,0,1\nb,a,1,-1\n", "group '1' at row 3.*'Pair'"),
    ("affected,a,b\na,-1.0,0.0\nb,,-1.0\n", "blank at row 3, column 2"),
    ("from \\ to" + CLEAN, 'corner.*says "row-affects-column"'),
    ("from,to,sign\na,b,1\n\nc,d,hurts\n", "'hurts' at row 4"),
    ("", "no table"),
]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "web.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_like_the_clean_one(form, saved):
    network = eco.read_network(saved(SAME[form]), **COLUMNS)
    assert network.species == SPECIES
    assert network.signs.to_numpy().tolist() == SIGNS


@pytest.mark.parametrize(("text", "message"), REFUSED)
def test_a_faulty_file_is_refused_by_name(text, message, saved):
    with pytest.raises(ValueError, match=f"web.csv: .*{message}"):
        eco.read_network(saved(text), **COLUMNS)


def test_a_matrix_file_needs_an_orientation(saved):
    with pytest.raises(ValueError, match="which way") as caught:
        eco.read_network(saved(CLEAN))
    assert str(caught.value).splitlines()[1:] == [
        '  orientation="column-affects-row" if rabbit benefits Red fox and grass benefits rabbit',
        '  orientation="row-affects-column" if Red fox benefits rabbit and rabbit benefits grass',
    ]
    assert np.array_equal(eco.read_network(saved(CLEAN), **ROWS).signs.T, SIGNS)


@pytest.mark.parametrize(
    ("text", "signs"),
    [
        ("to \\ from" + CLEAN, SIGNS),
        ("Source\\Target" + CLEAN, np.transpose(SIGNS)),
        (eco.Network(SIGNS, SPECIES).signs.to_csv(), SIGNS),
        (eco.Network(SIGNS, SPECIES).signs.T.to_csv(), SIGNS),
        (",a,b\na,-1,1\nb,1,0\n", [[-1, 1], [1, 0]]),
    ],
    ids=["to, from", "source, target", "signs", "signs transposed", "symmetric"],
)
def test_a_matrix_that_shows_its_orientation(text, signs, saved):
    assert np.array_equal(eco.read_network(saved(text)).signs, signs)


def test_an_unknown_sign_survives_the_table_of_signs(saved, tmp_path):
    network = eco.Network("a -* a\nb -* b\na -<> b\nb -> a\nc -<> c")
    network.signs.to_excel(book := tmp_path / "web.xlsx")
    files = [saved(network.signs.to_csv()), book]
    for copy in [
        eco.Network(network.signs),
        eco.Network(network.signs.to_numpy(), network.species),
        *map(eco.read_network, files),
    ]:
        assert copy.links.equals(network.links)
    with pytest.raises(ValueError, match="NaN in row 'species 2', column 'species 1'"):
        eco.Network([[-1, 0], [np.nan, -1]])


@pytest.mark.parametrize(
    ("text", "species"),
    [
        ("seal <-* Fish #1\ngull <-* Fish #2 # in winter", ("seal", "Fish #1", "gull", "Fish #2")),
        ("# a -> b\n#1 fish *-> seal\nFish#2 *-> seal", ("#1 fish", "seal", "Fish#2")),
        ("from,to,sign\n#1,seal,1\nFish #2,seal,1\n", ("#1", "seal", "Fish #2")),
        (",#a,b\n#a,-1,1\nb,-1,-1\n", ("#a", "b")),
    ],
)
def test_a_hash_in_a_name(text, species, saved):
    network = eco.read_network(saved(text), **COLUMNS)
    assert (network.species, len(network.links)) == (species, 2 if "from" in text else 4)


@pytest.mark.parametrize("stored", ["", "0", "-1"])
def test_a_formula_needs_its_stored_value(stored, tmp_path):
    book, blank, path = openpyxl.Workbook(), tmp_path / "blank.xlsx", tmp_path / "web.xlsx"
    for row in [["", "fox", "hare"], ["fox", -1, 1], ["hare", "=-C2", -1]]:
        book.active.append(row)
    book.save(blank)
    # openpyxl cannot store a formula's value. XlsxWriter stores 0 for every one.
    with zipfile.ZipFile(blank) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            part = source.read(name).decode()
            target.writestr(name, re.sub(r"</f><v ?(/>|></v>)", f"</f><v>{stored}</v>", part))
    if stored == "-1":
        assert np.array_equal(eco.read_network(path, **COLUMNS).signs, [[-1, 1], [-1, -1]])
    else:
        with pytest.raises(ValueError, match=r"cell B3 .* no stored value"):
            eco.read_network(path, **COLUMNS)


def test_the_table_of_qpress_reads_like_its_text(saved):
    table = (
        '"","From","To","Group","Type","Pair"\n"1","a","b",1,"P",1\n"2","b","a",1,"N",1\n'
        '"3","b","c",0,"U",2\n"4","c","a",1,"P",3\n"5","a","c",2,"N",4\n'
    )
    ours, text = eco.read_network(saved(table)), eco.Network("a *--> b\nb -<> c\nc --> a\na ---* c")
    assert ours.links["probability"].tolist() == [0.5, 0.5, 0.5, 0.5, 1]
    assert ours.links.drop(columns="group").equals(text.links.drop(columns="group"))
    assert ours.group.tolist() == text.group.tolist() == [0, 1, 0, 2, -1]


def test_a_description_leaves_out_no_link_to_itself():
    words = eco.Network("a -> a\nb --* b\na *-> b").describe()
    assert "a benefits a" in words
    assert "b harms b (with probability 0.5)" in words
    assert "may limit itself" in eco.Network("a -* a\nb --* b").describe()


def test_files_of_other_programs(shared):
    folder = shared / "data" / "networks" / "other-tools"
    with pytest.raises(ValueError, match='row-affects-column" if Nitrogen benefits Bacteria'):
        eco.read_network(folder / "BearIsland.csv", magnitudes="bounds")
    signs = eco.read_network(folder / "qpress_edges.csv").sign
    assert ((signs < 0).sum(), (signs > 0).sum()) == (83, 62)


def test_another_encoding_is_named_by_the_user(saved):
    path = saved(CLEAN.replace("rabbit", "kākā"), "utf-16")
    with pytest.raises(ValueError, match="encoding="):
        eco.read_network(path)
    assert eco.read_network(path, encoding="utf-16", **COLUMNS).species[1] == "kākā"


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "web.xlsx"
    book.active.append(["Read me"])
    for title, signs in [("now", SIGNS), ("before", -np.eye(3))]:
        sheet = book.create_sheet(title)
        sheet.append([None, *SPECIES])
        for name, row in zip(SPECIES, signs, strict=True):
            sheet.append([name, *(sign or None for sign in row)])
    book.save(path)
    with pytest.raises(ValueError, match="sheet="):
        eco.read_network(path)
    assert eco.read_network(path, sheet="now", **COLUMNS).signs.to_numpy().tolist() == SIGNS


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame(SIGNS, SPECIES, SPECIES),
        pd.DataFrame(SIGNS, SPECIES, SPECIES).reset_index(),
        pd.DataFrame(SIGNS, columns=SPECIES),
        pd.DataFrame(EDGES, columns=["source", "target", "sign"]),
        pd.DataFrame(EDGES, range(10, 17), ["from", "to", "sign"]),
        EDGES,
    ],
)
def test_tables_and_lists(data):
    assert eco.Network(data).signs.equals(eco.Network(SIGNS, SPECIES).signs)


@given(
    st.integers(1, 5).flatmap(
        lambda n: st.lists(
            st.lists(st.integers(-1, 1), min_size=n, max_size=n), min_size=n, max_size=n
        )
    ),
    st.booleans(),
)
def test_any_matrix_survives_saving(tmp_path_factory, signs, numbered):
    signs[0][0] = -1
    species = [f"{i + 1}" if numbered else f"kind {i}" for i in range(len(signs))]
    path = tmp_path_factory.mktemp("webs") / "web.csv"
    pd.DataFrame(signs, species, species).iloc[:, ::-1].to_csv(path)
    assert eco.read_network(path, **COLUMNS).signs.to_numpy().tolist() == signs
    flipped = eco.Network(np.transpose(signs), orientation="row-affects-column")
    assert flipped.signs.to_numpy().tolist() == signs


def test_three_species_in_symbols_are_no_edge_list():
    symbols = [["-", "+", "+"], ["-", "-", "+"], ["+", "-", "-"]]
    assert eco.Network(symbols).signs.to_numpy().tolist() == [[-1, 1, 1], [-1, -1, 1], [1, -1, -1]]


def test_the_table_of_links_reads_back(saved):
    edges = [("a", "a", -1), ("b", "a", 0.3), ("a", "b", "+/-"), ("b", "b", -2)]
    network = eco.Network(edges, magnitudes="bounds")
    links = network.with_uncertain(["a -> b", "b -> a"], 0.2, together=True).links
    assert eco.Network(links, magnitudes="bounds").links.equals(links)
    assert eco.read_network(saved(links.to_csv()), magnitudes="bounds").links.equals(links)


def test_the_na_of_r_is_no_group(saved):
    text = "from,to,sign,probability,group\na,b,1,0.5,NA\nb,a,-1,0.5,NA\na,a,-1,NA,NA\n"
    assert eco.read_network(saved(text)).group_names == ("b -> a", "a -> b")


def test_a_file_of_numbers_alone(saved):
    network = eco.read_network(saved("1,1,0\n1,-1,1\n0,-1,-1\n"), species=SPECIES, **COLUMNS)
    assert network.signs.to_numpy().tolist() == [[1, 1, 0], [1, -1, 1], SIGNS[2]]


def test_doubts_and_unknown_signs():
    network = eco.Network("a *--> b\nb -<> c", probability=0.3, self_limitation=True)
    links = network.links
    assert links["sign"].to_dict() == {
        "a -> a": -1, "b -> a": -1, "a -> b": 1, "b -> b": -1, "b -> c": 0, "c -> c": -1,
    }  # fmt: skip
    assert links["probability"].tolist() == [1, 0.3, 0.3, 1, 1, 1]
    assert network.group.tolist() == [-1, 0, 0, -1, -1, -1]
    assert "b harms a (with probability 0.3)" in str(network)
    assert "Not self-limited: a, b" in str(eco.Network("a *-> b"))
    assert len(network.with_uncertain([("b", "c"), "a -> b"]).group_names) == 3
    with pytest.raises(ValueError, match="no effect of 'c' on 'b'"):
        network.with_uncertain("c -> b")


def test_magnitudes_mean_what_the_user_says():
    bounded, doubted = (
        eco.Network([[-1, 2], [0, -1]], magnitudes=m) for m in ("bounds", "uncertain")
    )
    assert (bounded.bound[1], bounded.links["probability"].iloc[1]) == (2, 1)
    assert (doubted.bound[1], doubted.links["probability"].iloc[1]) == (1, 0.5)


def test_published_files(shared):
    folder = shared / "data" / "networks"
    options = {"orientation": "row-affects-column", "magnitudes": "uncertain"}
    for name in [
        "semiarid.xlsx",
        "phillip_island.xlsx",
        "antarctic_benthic.csv",
        "phillip_island_2017.xlsx",
    ]:
        path = folder / "as-published" / name
        network = eco.read_network(path, **(options if "2017" in name else COLUMNS))
        expected = pd.read_csv(folder / f"{path.stem}.csv", index_col=0)
        assert network.species == tuple(expected.index)
        assert np.array_equal(network.signs, expected)
    listed = eco.read_network(folder / "phillip_island_2017_uncertain_links.csv")
    assert set(network.group_names) == set(listed.labels)
    growth = eco.read_species_table(folder / "as-published" / "antarctic_growth_rate.csv")
    assert (len(growth), growth[0].count(), growth[0]["Asterias amurensis"]) == (14, 5, 0.291)


@pytest.mark.parametrize(
    "text",
    [
        "species,low,high\nfox,,\nrabbit,0.5,1500\n",
        "Bounds\n\nname;low;high;source\nfox;NA;;a guess\nrabbit;0,5;1 500;survey\n",
        "low,high,species\n,,fox\n0.5,1500,rabbit\n",
        "Our bounds\n\nfox,,\nrabbit,0.5,1.5e3\n",
    ],
)
def test_species_tables(text, saved):
    table = eco.read_species_table(saved(text))
    assert table.index.tolist() == ["fox", "rabbit"]
    np.testing.assert_array_equal(table, [[np.nan, np.nan], [0.5, 1500]])


@pytest.mark.parametrize("spoilt", ["about 0.3", "#DIV/0!"])
def test_a_spoilt_first_number_is_no_header(spoilt, saved):
    with pytest.raises(ValueError, match=r"row 1, column 2 \('fox'\)"):
        eco.read_species_table(saved(f"fox,{spoilt}\nrabbit,2\n"))
