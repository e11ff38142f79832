"""What to do about a file that was misread, in Python. The command says each in its flags."""

from enum import StrEnum


class Remedy(StrEnum):
    ENCODING = "read it with pandas, giving its encoding"
    HEADER = "read it with pandas and header=0"
    NO_HEADER = "read it with pandas and header=None"
    LAYOUT = "read it with pandas, giving sep or skiprows"
    SHEET = "read it with pandas.read_excel"
    DECIMAL = "Convert the column first, as with pandas.read_csv(decimal=',')"
    DATES = "Convert the column first, as with pandas.to_datetime"
    CATEGORY = "the dtype 'category' in a frame"
    RESULT = "put the inputs first, then the goal, and that column after it"
    DROP = "drop that column"
