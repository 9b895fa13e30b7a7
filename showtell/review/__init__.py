"""`showtell review`: people judge captions, on a page or in a spreadsheet."""
