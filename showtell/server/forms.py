"""Photos uploaded as a form, as `curl -F image=@dog.jpg` sends them."""

from collections.abc import Mapping
from typing import Any

from captions.errors import InputError


def is_form(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


def files_in(headers: Mapping[str, str], body: bytes, most: int) -> list[bytes]:
    """Under any field names."""
    from python_multipart import create_form_parser

    files: list[bytes] = []

    def refuse_field(field: Any) -> None:
        name = field.field_name[:40].decode(errors="replace")
        raise InputError(
            f"The form's {name!r} is no file. Send a photo as -F image=@FILE, and options in "
            "the query."
        )

    def add(file: Any) -> None:
        if len(files) == most:
            raise InputError(f"This route takes at most {most:,} of a form's files.")
        files.append(file.file_object.getvalue())

    kind = {"Content-Type": headers["content-type"].encode("latin-1")}
    try:
        parser = create_form_parser(kind, refuse_field, add, {"MAX_MEMORY_FILE_SIZE": len(body)})
        parser.write(body)
        parser.finalize()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The form cannot be read: {error}") from None
    if not files:
        raise InputError("The form holds no file. Send a photo as -F image=@FILE.")
    return files
