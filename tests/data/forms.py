"""Writes a table of rows in each file format, as the usual tools would."""

import csv
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet

from dream_jax import load_questions

FORMATS = ("json", "jsonl", "csv", "tsv", "txt", "xlsx", "parquet")


def write(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in (rows[0], *(row.values() for row in rows)):
            book.active.append([str(cell) if isinstance(cell, list) else cell for cell in cells])
        book.save(path)
    elif path.suffix in (
        ".csv",
        ".tsv",
        ".txt",
    ):  # A list is printed as pandas prints it.
        buffer = io.StringIO()
        dialect = "excel" if path.suffix == ".csv" else "excel-tab"
        writer = csv.DictWriter(buffer, rows[0], dialect=dialect)
        writer.writeheader()
        writer.writerows(rows)
        path.write_bytes(buffer.getvalue().encode())
    else:
        path.write_text("\n".join(map(json.dumps, rows if path.suffix == ".jsonl" else [rows])))
    return path


def load(folder, rows, form="jsonl", options=""):
    return load_questions(f"{write(folder / f'quiz.{form}', rows)}{options}")


def labels(questions):
    return [question.label for question in questions]
