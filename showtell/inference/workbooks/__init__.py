"""Writing xlsx files.

openpyxl writes new workbooks. It cannot save a copy of a user's own, because it drops the values
of formulas, and parts that it does not know, such as shapes and slicers. So that copy is made by
editing the XML of its sheets, and every other part is kept byte for byte.
"""
