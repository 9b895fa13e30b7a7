"""Write xlsx files.

openpyxl writes new workbooks, but would drop formula values, shapes and slicers from a user's own.
So those are copied by editing their sheets' XML, and keeping every other part byte for byte.
"""
