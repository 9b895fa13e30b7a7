"""Implement `showtell review`, in which people judge captions on a page or in a spreadsheet."""
