"""Networks as other programs save them, and tables saved for them."""

import bz2
import gzip
import json
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import rdata
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.sparse import csc_array

from pymc_nonempirical import ecosystem as eco

COLUMNS, ROWS = {"orientation": "column-affects-row"}, {"orientation": "row-affects-column"}
SPECIES = ["Red fox", "rabbit", "grass"]
SIGNS = np.array([[-1, 1, 0], [-1, -1, 1], [0, -1, -1]])
EDGES = [(SPECIES[j], SPECIES[i], int(SIGNS[i, j])) for i, j in np.argwhere(SIGNS)]


def links(network):
    return dict(zip(network.labels, network.sign.tolist(), strict=True))


EXPECTED = links(eco.Network(SIGNS, SPECIES))


def dia(lines, title=""):
    """Each line is (start, end, its head at the start, that at the end, its style)."""
    text = '<attribute name="text"><composite><attribute><string>#{}#</string></attribute>'
    text += "</composite></attribute>"
    shapes = [("Flowchart - Box", name.replace(" ", "\n")) for name in SPECIES]
    objects = [
        f'<object type="{kind}" id="O{k}">{text.format(name)}</object>'
        for k, (kind, name) in enumerate([*shapes, ("Standard - Text", title)])
    ]
    for k, (*ends, first, last, style) in enumerate(lines):
        settings = {"start_arrow": first, "end_arrow": last, "line_style": style}
        body = "".join(
            f'<attribute name="{n}"><enum val="{v}"/></attribute>' for n, v in settings.items()
        )
        joins = [f'<connection handle="{h}" to="O{e}"/>' for h, e in enumerate(ends) if e != ""]
        body += f"<connections>{''.join(joins)}</connections>"
        objects.append(f'<object type="Standard - Arc" id="L{k}">{body}</object>')
    return f'<diagram xmlns="dia"><layer>{"".join(objects)}</layer></diagram>'.encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_drawing(pack, tmp_path):
    (path := tmp_path / "web.dia").write_bytes(pack(dia([(1, 0, 8, 1, 0), (2, 1, 8, 1, 4)], "Web")))
    network = eco.read_network(path, self_limitation=True)
    assert links(network) == EXPECTED
    assert network.links.query("group != ''").index.tolist() == [
        "grass -> rabbit",
        "rabbit -> grass",
    ]
    assert len(network.group_names) == 1


def concepts():
    related = lambda name: [{"id": b, "influence": sign} for a, b, sign in EDGES if a == name]
    return [{"id": name, "name": name, "relationships": related(name)} for name in SPECIES]


def test_mental_modeler_in_xml_and_json(tmp_path):
    def xml(name, value):
        if isinstance(value, dict):
            value = "".join(xml(*item) for item in value.items())
        elif isinstance(value, list):
            value = "".join(xml(name[:-1], each) for each in value)
        return f"<{name}>{value}</{name}>"

    model = {"concepts": concepts()}
    for text in (xml("mentalmodeler", model), json.dumps(model)):
        (path := tmp_path / "web.mmp").write_text(text)
        assert links(eco.read_network(path)) == EXPECTED


def test_graphs(tmp_path):
    graph = nx.DiGraph([(a, b, {"sign": sign}) for a, b, sign in EDGES])
    assert links(eco.Network(graph)) == EXPECTED
    food = nx.DiGraph([("grass", "rabbit"), ("rabbit", "Red fox")])
    food = nx.convert_node_labels_to_integers(food, label_attribute="name")
    nx.write_graphml(food, path := tmp_path / "web.graphml")
    with pytest.raises(ValueError, match='"prey-predator" if rabbit eats grass'):
        eco.read_network(path)
    assert links(eco.read_network(path, meaning="prey-predator", self_limitation=True)) == EXPECTED
    with pytest.raises(ValueError, match="undirected"):
        eco.Network(food.to_undirected(), meaning="eats")
    assert set(links(eco.Network(food.to_undirected(), meaning="competition")).values()) == {-1}


def test_words():
    rows = [("Red fox", "rabbit", "Predator\u2013prey"), ("rabbit", "grass", "grazing")]
    rows += [("rabbit", "Red fox", "positive"), *[(name, name, "Limiting") for name in SPECIES]]
    with pytest.raises(ValueError, match=r"meaning=\{'grazing'"):
        eco.Network(rows)
    assert links(eco.Network(rows, meaning={"Grazing": (-1, "+")})) == EXPECTED
    each_other = eco.Network([("a", "b"), ("b", "a"), ("a", "a")], meaning="eats")
    assert links(each_other) == {"a -> a": -1, "b -> a": 0, "a -> b": 0}


@pytest.mark.parametrize("form", [np.array, csc_array])
def test_matlab(form, tmp_path):
    held = {"A": form(SIGNS.astype(float)), "n": 3, "names": np.array(SPECIES, object)}
    savemat(path := tmp_path / "web.mat", held, do_compression=True)
    assert links(eco.read_network(path, **COLUMNS)) == EXPECTED
    savemat(path, held | {"B": SIGNS.T})
    with pytest.raises(ValueError, match="variable="):
        eco.read_network(path, **COLUMNS)
    assert links(eco.read_network(path, variable="B", **ROWS)) == EXPECTED


def test_r(tmp_path):
    frame = pd.DataFrame(SIGNS.astype(float), pd.Index(SPECIES, object), pd.Index(SPECIES, object))
    rdata.write_rda(path := tmp_path / "web.RData", {"A": frame}, compression="xz")
    assert links(eco.read_network(path, **COLUMNS)) == EXPECTED
    edges = pd.DataFrame(EDGES, columns=["from", "to", "sign"]).astype(
        {"from": object, "to": object}
    )
    rdata.write_rds(path := tmp_path / "web.rds", edges.astype({"sign": float}))
    assert links(eco.read_network(path)) == EXPECTED


ENTITIES = b'<!DOCTYPE a [<!ENTITY b "ha"><!ENTITY c "&b;&b;">]><graphml>&c;</graphml>'
ZEROS = bytes(21 * 10**6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.graphml", lambda: ENTITIES, "entities"),
        ("a.mmp", lambda: ENTITIES, "entities"),
        ("a.dia", lambda: gzip.compress(ZEROS, 1), "unpacks to over 20 MB"),
        ("a.rda", lambda: bz2.compress(ZEROS), "unpacks to over 20 MB"),
        ("a.rda", lambda: gzip.compress(gzip.compress(b"RDX3")), "compressed twice"),
        ("a.dia", lambda: gzip.compress(dia([]))[:-20], "damaged"),
        ("a.dia", lambda: dia([(0, "", 0, 1, 0)]), "from 'Red fox' is not attached"),
        ("a.dia", lambda: dia([(0, 1, 0, 22, 0)]), "Red fox and rabbit has no head"),
        ("a.rda", lambda: b"a,b\n", "not R data"),
        ("a.mat", lambda: b"a,b\n", "not a MATLAB file"),
        ("a.mat", lambda: b"MATLAB 7.3 MAT-file", "-v7"),
        ("a.mmp", lambda: b'{"concepts": 3}', "not a Mental Modeler file"),
        ("a.graphml", lambda: b"a,b\n", "not XML"),
    ],
)
def test_refusals(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        eco.read_network(tmp_path / name)


def test_containers_that_unpack_to_too_much(tmp_path):
    savemat(tmp_path / "a.mat", {"A": np.zeros(3 * 10**6)}, do_compression=True)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", 3 * ZEROS)
    # R's 1:1e9, in its text format.
    symbol = lambda name: f"1 262153 {len(name)} {name}"
    sequence = f"238 2 {symbol('compact_intseq')} 2 {symbol('base')} 2 13 1 13 254 14 3 1e9 1 1 254"
    (tmp_path / "a.rds").write_text(f"A 3 262400 197888 5 UTF-8 {sequence} ".replace(" ", "\n"))
    for name in ("a.mat", "a.xlsx", "a.rds"):
        with pytest.raises(ValueError, match="unpacks to over"):
            eco.read_network(tmp_path / name)


@given(st.sampled_from(["=", "+", "-", "@", "é"]), st.text("ab(),\"'", min_size=1, max_size=6))
def test_saved_names_stay_text(tmp_path_factory, start, rest):
    name, folder = f"{start}x{rest}", tmp_path_factory.mktemp("tables")
    network = eco.Network([(name, "rat", "+/-"), ("rat", name, 1), ("rat", "rat", -1)])
    for path in (folder / "a.csv", folder / "a.xlsx"):
        eco.write_tables(network.signs, path)
        assert links(eco.read_network(path)) == links(network)
    texts = pd.read_csv(folder / "a.csv", header=None, dtype=str).values.ravel()
    assert not [text for text in texts if text[0] in "=+@" or text.startswith("-x")]
    assert openpyxl.load_workbook(folder / "a.xlsx").active["A2"].data_type == "s"


def test_published_files(shared):
    folder = shared / "data" / "networks"
    read = lambda name, **options: eco.read_network(folder / "other-tools" / name, **options)
    lake = links(eco.read_network(folder / "lake_mesocosm_a.csv", **COLUMNS))
    assert links(read("qpress_Lake-a.dia")) == lake
    antarctic = read("qpress_Antarctic-a.dia")
    assert (len(antarctic.sign), (antarctic.group >= 0).sum()) == (26, 2)
    assert len(read("qpress_edges.csv").sign) == 145
    bear = links(read("BearIsland.mmp"))
    assert bear == links(read("BearIsland.csv", **ROWS))
    assert links(read("BearIsland.dia"))["Plants -> Geese"] == bear["Plants -> Geese"] == 1
    raymond = read("raymond_macquarie.csv").links
    assert raymond.loc[["Cats -> Rats", "Rats -> Cats"], "sign"].tolist() == [-1, 1]
    assert raymond.loc["Cats -> Rabbits", "probability"] == 0.5
    booderee = read("BoodereeInteractionNetwork.mat", magnitudes="bounds", **COLUMNS)
    assert booderee.species[14] == "fox"
    assert read("dingo_matrix.rda", **COLUMNS).signs.shape == (8, 8)
    assert (
        links(read("arctic.graphml", meaning="prey-predator"))[
            "smaller zooplankton -> phytoplankton"
        ]
        == -1
    )
