"""The rows that are owed to the totals: set aside, given the unknown key, or let through as pending.

`ledger.py` says what is owed and what has moved, `visit.py` what one evaluation makes of that, and `keeper.py` when a
run's changes count.
"""
