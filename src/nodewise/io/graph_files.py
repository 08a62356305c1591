"""Files that hold nodes and edges together: GraphML, GML, GEXF, node-link JSON and GraphSAGE's layout."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nodewise.errors import InputError
from nodewise.io.archives import npy_array
from nodewise.io.contents import Contents
from nodewise.io.delimited import as_utf8, read_bytes
from nodewise.io.matrices import feature_matrix
from nodewise.io.messages import listed, reading
from nodewise.io.node_table import read_tables
from nodewise.io.options import Options
from nodewise.io.tables import file_type, from_json, from_records, read_json

GRAPHSAGE_GRAPH = "-G.json"


def read_file(path: Path, options: Options) -> Contents:
    """Read a graph file, or else a node table."""
    if path.is_dir():
        graphs = list(path.glob(f"*{GRAPHSAGE_GRAPH}"))
        if len(graphs) != 1:
            raise InputError(
                f"{path} is not an OGB, Planetoid or GraphSAGE folder. Give the node table itself, and the edge table "
                f"with --edges. The folder holds {listed(sorted(file.name for file in path.iterdir()), 10)}."
            )
        path = graphs[0]
    kind = file_type(path)
    if kind in (".graphml", ".gml", ".gexf"):
        return read_networkx(_parse_graph(path, kind), str(path), options)
    if kind != ".json":
        return read_tables(path, options)
    value = read_json(path)
    if not (isinstance(value, dict) and isinstance(value.get("nodes"), list)):
        return read_tables(from_json(value, str(path)), options)
    with reading(path, "node-link JSON"):
        nodes, links = (
            [dict(node) for node in value["nodes"]],
            list(map(dict, value["links" if "links" in value else "edges"])),
        )
    if value.get("multigraph"):
        links = _without(links, {"key"})  # It only numbers the parallel edges.
    if path.name.endswith(GRAPHSAGE_GRAPH) and _beside(path, "class_map.json").is_file():
        return _read_graphsage(path, nodes, links, options)
    return _read_records(str(path), nodes, links, bool(value.get("directed")), options)


def read_networkx(graph: Any, name: str, options: Options) -> Contents:
    # The graph's own keys are the ids, so attributes that have the same names step aside.
    def record(keys: dict[str, Any], attributes: dict[Any, Any]) -> dict[Any, Any]:
        own = {key: value if isinstance(value, int) else str(value) for key, value in keys.items()}
        return own | {f"{key} attribute" if key in own else key: value for key, value in attributes.items()}

    defaults = graph.graph.get("node_default", {}), graph.graph.get("edge_default", {})
    nodes = [record({"id": node}, defaults[0] | attributes) for node, attributes in graph.nodes(data=True)]
    links = [
        record({"source": a, "target": b}, defaults[1] | attributes) for a, b, attributes in graph.edges(data=True)
    ]
    if options.directed and not graph.is_directed():
        raise InputError(f"{name} is an undirected graph, so its edges have no direction. Leave out --directed.")
    return _read_records(name, nodes, links, graph.is_directed(), options)


def _parse_graph(path: Path, kind: str) -> Any:
    import networkx as nx

    raw = read_bytes(path)
    with reading(path, f"a {kind} file"):
        if kind == ".gml":
            # NetworkX refuses repeated edges unless the file declares them, which few files do.
            return nx.parse_gml(
                re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", as_utf8(raw, path).decode(), count=1), label="id"
            )
        return (nx.read_graphml if kind == ".graphml" else nx.read_gexf)(io.BytesIO(raw))


def _read_records(name: str, nodes: list[dict], links: list[dict], directed: bool, options: Options) -> Contents:
    options.refuse({"edges", "id", "source", "target"}, f"{name} has its own ids and edges")
    edges = from_records(links, f"the edges of {name}") if links else None
    ends = {"source": "source", "target": "target"} if links else {}
    contents = read_tables(from_records(nodes, name), replace(options, edges=edges, **ends))  # type: ignore[arg-type]
    if directed and not options.directed:
        contents.notes.append(f"{name} is a directed graph, and is read as undirected. --directed keeps the direction.")
    return contents


def _without(records: list[dict], keys: set[str]) -> list[dict]:
    return [{key: value for key, value in record.items() if key not in keys} for record in records]


def _beside(graph: Path, part: str) -> Path:
    return graph.with_name(f"{graph.name.removesuffix(GRAPHSAGE_GRAPH)}-{part}")


def _read_graphsage(path: Path, nodes: list[dict], links: list[dict], options: Options) -> Contents:
    """The class map has the labels and `-feats.npy` the features; of a node's attributes only the split counts."""
    options.refuse({"label", "split", "drop", "types"}, f"{path} has its own labels and split")
    classes = read_json(_beside(path, "class_map.json"))
    with reading(path, "GraphSAGE's layout"):
        records = [_graphsage_node(node, classes) for node in nodes]
        ids = [node["id"] for node in nodes]
        # NetworkX 1, which GraphSAGE uses, wrote an edge's ends as positions in the list of nodes.
        if not {link[end] for link in links for end in ("source", "target")} <= set(ids):
            links = [link | {end: ids[link[end]] for end in ("source", "target")} for link in links]
    links = _without(links, {"train_removed", "test_removed"})  # They repeat the split.
    contents = _read_records(str(path), records, links, False, replace(options, label="label", split="split"))
    if ignored := {key for node in nodes for key in node} - {"id", "val", "test"}:
        contents.notes.append(f"{path}: not using the node attributes {listed(sorted(ignored))}.")
    if (features := _beside(path, "feats.npy")).is_file():
        matrix = npy_array(read_bytes(features), features)
        if (id_map := _beside(path, "id_map.json")).is_file():
            with reading(id_map, "a map from each id to its row of features"):
                rows = read_json(id_map)
                matrix = matrix[[rows[str(node)] for node in ids]]
        contents.add_matrix(feature_matrix(matrix, features, len(contents.ids)))
    return contents


def _graphsage_node(node: dict, classes: dict) -> dict:
    label = classes.get(str(node["id"]))
    if node.get("val") and node.get("test"):  # CS-GNN's mark for an unlabelled node.
        label = None
    if isinstance(label, list):
        label = np.flatnonzero(label).tolist()
    return {
        "id": node["id"],
        "label": label,
        "split": "valid" if node.get("val") else "test" if node.get("test") else "train",
    }
