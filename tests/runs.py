"""Reading what a collection run left."""

from robotctl import Dataset


def stored(place):
    """Every row as it is stored, in the order of episodes."""
    rows = [row for shard in Dataset(place).shards for table in shard.tables() for row in table.to_pylist()]
    return sorted(rows, key=lambda row: row["episode"])


def indices(place):
    return sorted(index for shard in Dataset(place, allow_empty=True).shards for index in shard.header.episodes)
