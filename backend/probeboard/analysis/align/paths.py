"""Decides which module of the golden run each module of the target is."""

from probeboard.analysis.align.by_path import common_paths, pair_by_path, renumbered
from probeboard.analysis.align.modules import Module, describe, modules_of
from probeboard.analysis.align.pins import Pins
from probeboard.analysis.align.sides import Sides


def pair_modules(sides: Sides, pins: Pins) -> dict[str, str]:
    """Golden paths by target path. Mappings decide first, then names, weights and structure."""
    ours, theirs = modules_of(sides.ours), modules_of(sides.theirs)
    if not pins.paths and ours.keys() == theirs.keys():
        return {path: path for path in ours}

    our_paths = _mapped_paths(ours, theirs, pins)
    their_paths = {module: path for path, module in theirs.items()}
    common_paths(our_paths, their_paths)
    doubted = renumbered(our_paths, their_paths)
    trusted = {module: path for module, path in our_paths.items() if module not in doubted}
    pair_by_path(sides, trusted, their_paths)

    free = [[m for m in paths if m.partner is None] for paths in (our_paths, their_paths)]
    if all(free):
        from probeboard.analysis.align.by_structure import Structure
        from probeboard.analysis.align.by_weights import pair_by_weights

        describe(sides.ours, ours)
        describe(sides.theirs, theirs)
        pair_by_weights(sides, *free)
        Structure(sides, list(our_paths), list(their_paths), doubted).pair()
    return {path: module.partner.path for path, module in ours.items() if module.partner}


def _mapped_paths(
    ours: dict[str, Module], theirs: dict[str, Module], pins: Pins
) -> dict[Module, str]:
    """Pair the modules that mappings name, and give each one's path as the golden run has it."""
    for path, golden_path in reversed(pins.paths.items()):
        if path in ours and golden_path in theirs:
            ours[path].join(theirs[golden_path])
    mapped = {module: pins.golden_path(path) for path, module in ours.items()}
    return {module: path for module, path in mapped.items() if path is not None}
