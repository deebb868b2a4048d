"""Fill a store's cache now, instead of on first use. Or see its size, or free some of it."""

import argparse

from domino_pipe.cli.arguments import add_config, add_stores, gigabytes, stores_and_overrides, warn_of_other_sections


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stores(parser)
    parser.add_argument("--size", action="store_true", help="say what takes the room")
    parser.add_argument("--prune", action="store_true", help="remove what no case of the store needs")
    parser.add_argument("--max-gb", type=gigabytes, metavar="N", help="remove the least recently used, down to N GB")
    add_config(parser)


def run(args: argparse.Namespace, words: list[str]) -> None:
    stores, overrides = stores_and_overrides(args, words)
    warn_of_other_sections(overrides, "data", "split", "model")
    if args.size or args.prune or args.max_gb is not None:
        return _keep_up(args, stores, overrides)
    from domino_pipe.training.filling import fill_for_training
    from domino_pipe.training.settings import Request

    fill_for_training(stores, Request(args.config, overrides))


def _keep_up(args: argparse.Namespace, stores: list[str], overrides: list[str]) -> None:
    from domino_pipe.config.loading import load_config
    from domino_pipe.data.cache import upkeep
    from domino_pipe.data.cases.collection import CaseCollection
    from domino_pipe.reports.cache import cache_text, size_text

    config = load_config(args.config, overrides).data
    folders = upkeep.cache_folders(stores, config)
    items = upkeep.items_in(folders)
    cases = CaseCollection(stores, config)
    owners = upkeep.owners_of(items, cases, config) if args.size or args.prune else {}
    if args.prune:
        orphans = [item for item in items if item.path not in owners]
        upkeep.remove_items(orphans, with_shelves=True)
        items = [item for item in items if item.path in owners]
        print(f"Removed {size_text(orphans)} that no case needs; {size_text(items)} are left.")
    if args.max_gb is not None:
        oldest = set(upkeep.least_recently_used(items, args.max_gb * 1e9))
        upkeep.remove_items(oldest, with_shelves=False)
        items = [item for item in items if item not in oldest]
        print(f"Removed the {size_text(list(oldest))} that were least recently used; {size_text(items)} are left.")
    if args.size:
        print(cache_text(folders, items, owners))
