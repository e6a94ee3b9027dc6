"""colony graph"""

import json
from collections.abc import Callable, Iterator

import click

from colony.cli.client import Client, Document, with_client
from colony.cli.render import brief, dim, edge_line, edge_rule, table, whole


@click.command("graph")
@click.option("--scope", default="/", help="Only this hive and what is in it.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "mermaid", "dot"]),
    default="text",
    show_default=True,
)
@with_client
def command(client: Client, scope: str, form: str) -> None:
    """Show the cells and hives, what they offer, and the edges. A call edge is `<=>`, or bold."""
    document = client.get("/colony/graph", scope=scope)
    if not _nodes(document["graph"]):
        raise click.ClickException(f"nothing stands at {whole(scope)}")
    client.as_json |= form == "json"
    draw = {"mermaid": _mermaid, "dot": _dot}.get(form, text_lines)
    client.show(document, draw(document["graph"]))


def text_lines(graph: Document) -> Iterator[str]:
    nodes = _nodes(graph)
    yield f"Graph version {graph['graph_version']}"
    rows = [
        (
            f"  {whole(path)}",
            _kind(node),
            dim("; ".join(filter(None, (_states(node), _offers(node))))),
        )
        for path, node in nodes.items()
    ]
    yield from table(rows, "  no nodes")
    yield "Edges"
    yield from [f"  {edge_line(edge)}" for edge in graph["edges"]] or ["  none"]


def _mermaid(graph: Document) -> Iterator[str]:
    def quoted(text: str) -> str:
        return '"' + "".join(f"#{ord(c)};" if c in '"#<>&`' else c for c in whole(text)) + '"'

    def node_line(name: str, node: Document) -> str:
        label = quoted(_label(node))
        shape = f"[{label}]" if "cell_type" in node else f"([{label}])"
        return name + shape + ("" if node["active"] else ":::inactive")

    yield "flowchart LR"
    yield "  classDef inactive stroke-dasharray: 4 4, opacity: 0.6"
    names = _names(graph)
    yield from _nested(
        graph, names, lambda n, path: f"subgraph in_{n} [{quoted(path)}]", node_line, "end"
    )
    for edge in graph["edges"]:
        rule = brief(edge_rule(edge), 60)
        arrow = "<==>" if edge.get("call") else "-.->" if edge["default"] else "-->"
        arrow += f"|{quoted(rule)}|" if rule else ""
        yield f"  {names[edge['from']]} {arrow} {names[edge['to']]}"


def _dot(graph: Document) -> Iterator[str]:
    def quoted(text: str) -> str:
        return json.dumps(whole(text), ensure_ascii=False)

    def node_line(name: str, node: Document) -> str:
        shape, style = (
            "box" if "cell_type" in node else "oval",
            "solid" if node["active"] else "dashed",
        )
        return f"{name} [label={quoted(_label(node))}, shape={shape}, style={style}];"

    yield "digraph colony {"
    yield "  rankdir=LR;"
    names = _names(graph)
    yield from _nested(
        graph,
        names,
        lambda n, path: f"subgraph cluster_{n} {{ label={quoted(path)};",
        node_line,
        "}",
    )
    for edge in graph["edges"]:
        label, style = quoted(brief(edge_rule(edge), 60)), "dashed" if edge["default"] else "solid"
        style += ", penwidth=2, dir=both, arrowtail=empty" if edge.get("call") else ""
        yield f"  {names[edge['from']]} -> {names[edge['to']]} [label={label}, style={style}];"
    yield "}"


def _nested(
    graph: Document,
    names: dict[str, str],
    opening: Callable[[str, str], str],
    node_line: Callable[[str, Document], str],
    closing: str,
) -> Iterator[str]:
    """Each hive is a box around its cells, and also a node in it, where its edges end."""
    nodes, boxes = _nodes(graph), list[str]()
    for path, name in names.items():
        while boxes and not path.startswith(boxes[-1] + "/"):
            boxes.pop()
            yield "  " * (len(boxes) + 1) + closing
        node = nodes.get(path, {"path": path, "active": True})
        if "sealed" in node and path != "/":
            yield "  " * (len(boxes) + 1) + opening(name, path)
            boxes.append(path)
        yield "  " * (len(boxes) + 1) + node_line(name, node)
    yield from ("  " * depth + closing for depth in range(len(boxes), 0, -1))


def _nodes(graph: Document) -> dict[str, Document]:
    nodes = sorted(graph["nodes"] + graph["hives"], key=lambda node: node["path"].split("/"))
    return {node["path"]: node for node in nodes}


def _names(graph: Document) -> dict[str, str]:
    """An edge may also end at an empty slot or under `/colony`, where no node stands."""
    paths = {*_nodes(graph), *(edge[end] for edge in graph["edges"] for end in ("from", "to"))}
    ordered = sorted(paths, key=lambda path: path.split("/"))
    return {path: f"n{number}" for number, path in enumerate(ordered)}


def _kind(node: Document) -> str:
    return whole(node.get("cell_type", "hive"))


def _label(node: Document) -> str:
    name = node["path"].rpartition("/")[2]
    return f"{name} ({node['cell_type']})" if "cell_type" in node else str(node["path"])


def _states(node: Document) -> str:
    states = [state for state in ("sealed", "failed", "paused") if node.get(state)]
    states += [] if node["active"] or node.get("failed") else ["inactive"]
    return ", ".join(states + ([f"{node['queued']} queued"] if node.get("queued") else []))


def _offers(node: Document) -> str:
    offers = node.get("offers", {})
    parts = ["a model"] if offers.get("model") else []
    parts += ["embeddings"] if offers.get("embeddings") else []
    parts += [tool["name"] for tool in offers.get("tools", ())]
    parts += ["what it calls"] if offers.get("passes") else []
    return brief(f"offers {', '.join(parts)}") if parts else ""
