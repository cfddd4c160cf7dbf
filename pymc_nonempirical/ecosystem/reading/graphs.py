"""Networks that other programs hold as nodes and edges: Dia, Mental Modeler, GraphML, NetworkX."""

import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from pymc_nonempirical.ecosystem.reading import cells, limits, names
from pymc_nonempirical.ecosystem.reading.edges import columns_of_edges, edge_list
from pymc_nonempirical.ecosystem.reading.words import Meaning, vocabulary, word_key
from pymc_nonempirical.ecosystem.reading.written import MOST_SPECIES, UNKNOWN, Link, Written
from pymc_nonempirical.errors import import_extra

SUFFIXES = (".dia", ".mmp", ".graphml", ".xml")
# Dia's numbers for the heads that QPress uses: none, lines, a filled diamond, a filled ellipse.
DIA_ARROWS = {"0": 0.0, "1": 1.0, "5": UNKNOWN, "8": -1.0}
DIA_LINES = ("Line", "Arc", "ZigZagLine", "PolyLine", "BezierLine")


def read_drawing(path: Path, meaning: Meaning) -> Written:
    """Read Dia, GraphML or Mental Modeler, whichever the file holds."""
    data = limits.unpacked(path)
    if path.suffix.lower() == ".mmp" and data.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"{"):
        return _mental_modeler_json(data)
    root = _xml(data)
    match root.tag.rpartition("}")[2]:
        case "diagram":
            return _dia(root)
        case "mentalmodeler":
            return _mental_modeler(map(_concept, root.iterfind("concepts/concept")))
        case "graphml":
            return parse_graph(_graphml(data), meaning)
    raise ValueError("It is XML, but not from Dia or Mental Modeler, and not GraphML.")


def _xml(data: bytes) -> Element:
    trees = import_extra("defusedxml.ElementTree", "networks")
    try:
        return trees.fromstring(data)
    except import_extra("defusedxml", "networks").DefusedXmlException:
        raise ValueError(
            "It declares XML entities, which can expand without bound. Remove its <!DOCTYPE ...>."
        ) from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"It is not XML ({error}). Save it again from its program.") from None


def _graphml(data: bytes) -> Any:
    networkx = import_extra("networkx", "networks")
    try:
        return networkx.read_graphml(io.BytesIO(data))
    except (networkx.NetworkXError, KeyError, TypeError) as error:
        raise ValueError(f"It is not valid GraphML ({error}). Export it again.") from None


def parse_graph(graph: Any, meaning: Meaning) -> Written:
    """Read a NetworkX graph. Its edges' attributes are the columns of an edge list."""
    label = lambda node, known: known.get("name") or known.get("label") or node
    nodes = {node: label(node, known) for node, known in graph.nodes(data=True)}
    defaults = graph.graph.get("edge_default", {})
    edges = [(a, b, defaults | known) for a, b, known in graph.edges(data=True)]
    if not graph.is_directed():
        words = vocabulary(meaning)
        said = [meaning] if isinstance(meaning, str) else [v for *_, k in edges for v in k.values()]
        if any(len(set(words.get(word_key(word), [0]))) > 1 for word in said):
            raise ValueError("The graph is undirected, so it cannot say who acts on whom.")
        edges += [(b, a, known) for a, b, known in edges if a != b]
    return _from_edges(nodes, edges, meaning)


def _from_edges(nodes: Mapping[Any, Any], edges: list[tuple], meaning: Meaning) -> Written:
    """Read edges (source, affected, attributes) between nodes that have names."""
    species = _species(nodes)
    attributes = list(dict.fromkeys(name for *_, known in edges for name in known))
    columns = columns_of_edges(["from", "to", *map(str, attributes)])
    rows = []
    for source, affected, known in edges:
        if not {source, affected} <= species.keys():
            raise ValueError(f"A link joins {source!r} and {affected!r}, and one is missing.")
        ends = species[source], species[affected]
        [row] = cells.grid_of([[*ends, *map(known.get, attributes)]], "")
        rows.append([cell._replace(place="the link {} -> {}".format(*ends)) for cell in row])
    return Written(list(species.values()), edge_list(rows, columns, meaning).links if rows else [])


def _species(nodes: Mapping[Any, Any]) -> dict[Any, str]:
    if len(nodes) > MOST_SPECIES:
        raise ValueError(f"A network takes 1 to {MOST_SPECIES} species, not {len(nodes):,}.")
    species = {node: names.tidy(name) for node, name in nodes.items()}
    for node in (node for node, name in species.items() if not name):
        raise ValueError(f"The node {node!r} has no name. Give it one.")
    names.refuse_duplicates(species.values(), "the nodes")
    return species


def _concept(element: Element) -> dict[str, Any]:
    """Return a concept of Mental Modeler's XML as its JSON has it."""
    fields = lambda element: {child.tag: child.text or "" for child in element}
    relationships = map(fields, element.iterfind("relationships/relationship"))
    return fields(element) | {"relationships": list(relationships)}


def _mental_modeler_json(data: bytes) -> Written:
    try:
        return _mental_modeler(json.loads(data)["concepts"])
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"It is not a Mental Modeler file ({error!r}). Save it again.") from None


def _mental_modeler(concepts: Iterable[dict[str, Any]]) -> Written:
    nodes, edges = {}, []
    for concept in concepts:
        nodes[concept.get("id")] = concept.get("name", "")
        for link in concept.get("relationships", ()):
            # An arrow whose influence was never set is drawn with a question mark.
            sign = (
                link.get("influence") if link.get("influence") not in (None, "", 0, "0") else "+/-"
            )
            edges.append((concept.get("id"), link.get("id"), {"sign": sign}))
    return _from_edges(nodes, edges, None)


def _dia(root: Element) -> Written:
    """Read a drawing as QPress does: a line that is not solid may be absent."""
    objects = {each.get("id"): each for each in root.iterfind(".//{*}object")}
    is_line = lambda each: each.get("type", "").removeprefix("Standard - ") in DIA_LINES
    ends = {name: _dia_ends(each) for name, each in objects.items() if is_line(each)}
    joined = {end for pair in ends.values() for end in pair}
    # A title, or a frame without words, is no species.
    is_node = lambda each: each.get("type", "").startswith("Flowchart") and _dia_text(each)
    nodes = {k: _dia_text(each) for k, each in objects.items() if is_node(each) or k in joined}
    species, links = _species(nodes), list[Link]()
    for name, (start, end) in ends.items():
        heads = [_dia_setting(objects[name], f"{side}_arrow") for side in ("end", "start")]
        if start not in species or end not in species:
            if heads == ["0", "0"]:
                continue
            held = (
                f" from {species[k]!r}"
                if (k := start if start in species else end) in species
                else ""
            )
            raise ValueError(
                f"The arrow {name}{held} is not attached at both ends. In Dia, drag each end onto "
                "a shape until its handle turns red."
            )
        group = f"{species[start]} and {species[end]}"
        if heads == ["0", "0"] or not DIA_ARROWS.keys() >= set(heads):
            raise ValueError(
                f"The line between {group} has no head that gives a sign. Use a line arrow for a "
                "benefit, a filled circle for a harm, or a filled diamond for either."
            )
        group += f", {name}" * any(link.group == group for link in links)
        doubt = (1.0, "") if _dia_setting(objects[name], "line_style") == "0" else (None, group)
        # Both ends of a loop are one link.
        for a, b, head in dict.fromkeys([(start, end, heads[0]), (end, start, heads[1])]):
            if value := DIA_ARROWS[head]:
                links.append(Link(species[a], species[b], value, f"the line {name}", *doubt))
    return Written(list(species.values()), links)


def _dia_ends(line: Element) -> tuple[str | None, str | None]:
    """Return what the first handle is attached to, and what the last is."""
    handles = {c.get("handle"): c.get("to") for c in line.iterfind("{*}connections/{*}connection")}
    start = handles.pop("0", None)
    return start, next(iter(handles.values()), None)


def _dia_setting(line: Element, name: str) -> str:
    value = line.find(f"{{*}}attribute[@name='{name}']/{{*}}enum")
    return "0" if value is None else value.get("val", "0")


def _dia_text(shape: Element) -> str:
    text = shape.findtext("{*}attribute[@name='text']//{*}string", "")
    return text.removeprefix("#").removesuffix("#").strip()
