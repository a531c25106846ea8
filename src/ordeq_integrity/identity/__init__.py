"""Says which partition and which table a run means.

`Partition` is the only code that parses a partition's name. `StoredTable` is the only code that looks inside an IO. It
gives a `TableId`, by which later runs recognise the table.
"""
