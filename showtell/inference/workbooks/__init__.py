"""Writing xlsx files.

Spreadsheet libraries save only the parts that they understand, and drop the values of formulas.
So these modules edit a sheet's XML, and copy everything else.
"""
