"""Text that a page or a spreadsheet would act on, were it not kept as text."""

MARKUP = '=<script>alert("it")</script>'
MARKUP_NAME = "=\"'><script>alert(1)<img src=x>"
