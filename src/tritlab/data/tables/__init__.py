"""The one reader and writer of tables: delimited text, xlsx and Parquet."""

from tritlab.data.tables.reading import read_table
from tritlab.data.tables.table import Table
from tritlab.data.tables.writing import write_table

__all__ = ["Table", "read_table", "write_table"]
