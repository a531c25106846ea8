"""The rule in plain Python, on lists of dicts."""

from collections import Counter
from itertools import combinations, product


def is_null(value):
    return value is None or value != value


def same(one, other):
    if isinstance(one, str) != isinstance(other, str):
        return str(one) == str(other)
    return one == other


def keys_of(row, on):
    return list(product(*(dict.fromkeys(row[name]) if isinstance(row[name], list) else [row[name]] for name in on)))


def is_valid(version, at):
    started = at is not None and (version["start"] is None or version["start"] <= at)
    return started and (version["end"] is None or at < version["end"])


def overlap(one, other):
    starts = [version["start"] for version in (one, other) if version["start"] is not None]
    ends = [version["end"] for version in (one, other) if version["end"] is not None]
    return not starts or not ends or max(starts) < min(ends)


def expected(child, parents, on, *, nulls="allow", where=None, parent_where=None, timed=False, young=None, bounds=None):
    parents = [
        [row for row in rows if (not parent_where or row[parent_where]) and not any(is_null(row[name]) for name in on)]
        for rows in parents
    ]

    def versions(key):
        return [row for rows in parents for row in rows if all(map(same, key, (row[name] for name in on)))]

    def problem(key, row):
        if blanks := sum(map(is_null, key)):
            return "null key" if nulls == "fail" or (nulls == "full" and blanks < len(key)) else None
        if not versions(key):
            return "no such key"
        return "not valid at that time" if timed and not any(is_valid(v, row["at"]) for v in versions(key)) else None

    rows = {number: row for number, row in enumerate(child, start=1) if not where or row[where]}
    reasons, missing, children = {}, set(), []
    for number, row in rows.items():
        problems = {key: why for key in keys_of(row, on) if (why := problem(key, row))}
        if not problems:
            children += keys_of(row, on)
            continue
        reasons[number] = min(problems.values(), key=["null key", "no such key", "not valid at that time"].index)
        if young and reasons[number] != "null key" and young(row["at"]):
            reasons[number] = "pending"
        else:
            missing |= {tuple(None if is_null(part) else part for part in key) for key in problems}

    duplicates, counts = 0, []
    for table in parents:
        for key in {tuple(row[name] for name in on) for row in table}:
            alike = [row for row in table if tuple(row[name] for name in on) == key]
            duplicates += any(not timed or overlap(*pair) for pair in combinations(alike, 2))
            counts.append(sum(all(map(same, key, other)) for other in children if not any(map(is_null, other))))
    pending = Counter(reasons.values())["pending"]
    return reasons, {
        "total_child_rows": len(rows),
        "null_count": sum(any(is_null(part) for key in keys_of(row, on) for part in key) for row in rows.values()),
        "orphan_count": len(reasons) - pending,
        "orphan_key_count": len(missing),
        "pending_count": pending,
        "duplicate_parent_keys": duplicates,
        "parents_below_min": bounds and sum(count < bounds[0] for count in counts),
        "parents_above_max": bounds and sum(count > bounds[1] for count in counts),
    }
