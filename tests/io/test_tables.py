"""CSV parsing: line numbers, raw rows and unterminated quotes."""

import pytest

from foodscan.errors import UsageError
from foodscan.io.tables import read_table


def parse_table(directory, text):
    path = directory / "table.csv"
    path.write_bytes(text.encode())
    return read_table(path, lambda column_names: "id" in column_names, "column named id.")


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_data_rows_omit_titles_and_headers_but_raw_rows_keep_them(tmp_path, ending):
    table = parse_table(tmp_path, f'Week 3\nID;note\n\'=a;"two\nlines" \nID;note\nb;c{ending}')
    assert (table.delimiter, table.header) == (";", ["ID", "note"])
    assert table.rows_by_line == {3: ["=a", "two\nlines"], 6: ["b", "c"]}
    assert list(table.raw_rows_by_line) == [1, 2, 3, 5, 6]
    assert table.raw_rows_by_line[3] == ["'=a", "two\nlines "]


def test_unterminated_quote_is_reported_with_its_line_number(tmp_path):
    with pytest.raises(UsageError, match="line 2 has an unterminated quote"):
        parse_table(tmp_path, 'id,note\na,"open\nb,c\n')
