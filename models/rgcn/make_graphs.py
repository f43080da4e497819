#!/usr/bin/env python3
"""Writes small graphs for the nets of this folder: make_graphs.py [--output=FOLDER]

towns/   One graph of names. People live in towns and know each other; the task is each person's region.
shapes/  A set of graphs of many sizes, in TUDataset's files. The task is to tell rings, stars and trees apart.
"""

import argparse
import random
from collections.abc import Iterable
from pathlib import Path

REGIONS = ("east", "north", "south", "west")


def write_lines(path: Path, lines: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def write_towns(folder: Path, people: int) -> None:
    """A home gives the region away, friends hint at it, and holidays say nothing."""
    chance = random.Random(1)
    towns = {region: [f"{region}_town_{i}" for i in range(3)] for region in REGIONS}
    region_of = {f"person_{i}": chance.choice(REGIONS) for i in range(people)}
    residents = {region: [person for person in region_of if region_of[person] == region] for region in REGIONS}
    edges = []
    for person, region in region_of.items():
        edges.append((person, "lives_in", chance.choice(towns[region])))
        edges.append((person, "has_visited", chance.choice(towns[chance.choice(REGIONS)])))
        for _ in range(3):
            circle = region if chance.random() < 0.8 else chance.choice(REGIONS)
            edges.append((person, "knows", chance.choice(residents[circle])))
    labels = [f"{person}\t{region}" for person, region in region_of.items()]
    write_lines(folder / "edges.tsv", ("\t".join(edge) for edge in edges))
    write_lines(folder / "train_labels.tsv", labels[: people // 2])
    write_lines(folder / "test_labels.tsv", labels[people // 2 :])


def write_shapes(folder: Path, graphs: int) -> None:
    chance = random.Random(2)
    edges: list[str] = []
    graph_of_node: list[int] = []
    kinds = [chance.randrange(3) for _ in range(graphs)]
    for graph, kind in enumerate(kinds, start=1):
        first, size = len(graph_of_node) + 1, chance.randint(8, 60)
        graph_of_node += [graph] * size
        ring = [(i, (i + 1) % size) for i in range(size)]
        star = [(i, 0) for i in range(1, size)]
        tree = [(i, chance.randrange(i)) for i in range(1, size)]
        edges += [f"{first + a}, {first + b}" for a, b in (ring, star, tree)[kind]]
    write_lines(folder / "shapes_A.txt", edges)
    write_lines(folder / "shapes_edge_labels.txt", (chance.randrange(2) for _ in edges))
    write_lines(folder / "shapes_graph_indicator.txt", graph_of_node)
    write_lines(folder / "shapes_graph_labels.txt", kinds)
    write_lines(folder / "train.txt", range(1, graphs * 4 // 5 + 1))
    write_lines(folder / "test.txt", range(graphs * 4 // 5 + 1, graphs + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("data/rgcn"))
    output = parser.parse_args().output
    write_towns(output / "towns", people=400)
    write_shapes(output / "shapes", graphs=1000)
    print(f"Wrote {output / 'towns'} and {output / 'shapes'}")


if __name__ == "__main__":
    main()
