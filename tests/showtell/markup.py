"""Text that a page or a spreadsheet would act on, were it not kept as text."""

MARKUP = '=<iframe onload=alert("it")></iframe>'  # a tag that the readers leave in a caption
MARKUP_NAME = "=\"'><script>alert(1)<img src=x>"
