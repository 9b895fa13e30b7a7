"""Photos uploaded as a form, as `curl -F image=@dog.jpg` sends them."""

from collections.abc import Mapping
from typing import Any

from captions.errors import InputError
from captions.limits import MAX_CONTEXT_COLUMNS

CONTEXT = "context."  # starts the name of a field, or of a key in the query


def is_form(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


def read(headers: Mapping[str, str], body: bytes, most: int) -> tuple[list[bytes], dict[str, str]]:
    """Its files, under any field names, and the context of them all."""
    from python_multipart import create_form_parser

    files: list[bytes] = []
    context: dict[str, str] = {}

    def add_field(field: Any) -> None:
        name = field.field_name.decode(errors="replace")
        if not name.startswith(CONTEXT):
            raise InputError(
                f"The form's {name[:40]!r} is no file. Send a photo as -F image=@FILE, context as "
                "-F context.COLUMN=VALUE, and options in the query."
            )
        if (column := name.removeprefix(CONTEXT)) in context:
            raise InputError(f"The form gives {name[:40]} more than once.")
        if len(context) == MAX_CONTEXT_COLUMNS:
            raise InputError(f"The form has more than {MAX_CONTEXT_COLUMNS} fields.")
        context[column] = (field.value or b"").decode()

    def add(file: Any) -> None:
        if len(files) == most:
            raise InputError(f"This route takes at most {most:,} of a form's files.")
        files.append(file.file_object.getvalue())

    kind = {"Content-Type": headers["content-type"].encode("latin-1")}
    try:
        parser = create_form_parser(kind, add_field, add, {"MAX_MEMORY_FILE_SIZE": len(body)})
        parser.write(body)
        parser.finalize()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The form cannot be read: {error}") from None
    if not files:
        raise InputError("The form holds no file. Send a photo as -F image=@FILE.")
    return files, context
